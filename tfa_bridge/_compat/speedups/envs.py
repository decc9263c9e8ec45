"""Stock's `BatchedPyEnvironment` and `TFPyEnvironment`, whose own work dwarfs a quick env's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from time import perf_counter
from typing import Any

import numpy as np

import tensorflow as tf
from tf_agents.environments import BatchedPyEnvironment, TFPyEnvironment, tf_py_environment

from ..changes import Change
from .nests import as_tensor, packer_for_spec
from .repeats import Cache, cache_of, skip_autograph

_QUICK_SECONDS = 1e-4  # about what it costs to hand one env's call to a thread
_MOST_CREDIT = 8


def serial_batches() -> Iterator[Change]:
    """Calls a batch's envs in turn while they are too quick to gain from its threads."""
    stock = BatchedPyEnvironment._execute

    @wraps(stock)
    def execute(self: Any, fn: Callable[[Any], Any], iterable: Iterable[Any]) -> list[Any]:
        if not self._parallel_execution or not hasattr(fn, "__code__"):
            return stock(self, fn, iterable)  # type: ignore[no-any-return]
        # Steps, resets and frames each have their own credit, which a quick call raises.
        credits = vars(self).setdefault("_tfa_bridge_credits", {})
        credit, items = credits.get(fn.__code__, 0), list(iterable)
        if credit > _MOST_CREDIT // 2 and self._pool._state == "RUN":
            start = perf_counter()
            results = _in_turn(fn, items)
            seconds = perf_counter() - start
        else:
            timed = stock(self, lambda item: (perf_counter(), fn(item), perf_counter()), items)
            results = [result for _, result, _ in timed]
            seconds = sum(end - start for start, _, end in timed)
        credit += 1 if seconds < _QUICK_SECONDS * len(items) else -1
        credits[fn.__code__] = min(max(credit, 0), _MOST_CREDIT)
        return results

    yield "environments.batched_py_environment", "BatchedPyEnvironment._execute", execute


def _in_turn(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    """Calls the function on every item even if one raises, as a pool does."""
    results, errors = [], []
    for item in items:
        try:
            results.append(function(item))
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return results


class _Packers(Cache):
    """Builds an env's actions and time steps from their leaves."""

    def __init__(self, env: TFPyEnvironment) -> None:
        super().__init__(env)
        self.action = packer_for_spec(env.action_spec())
        self.time_step = packer_for_spec(env.time_step_spec())


def eager_steps() -> Iterator[Change]:
    """Steps a `TFPyEnvironment` in eager code without the ops that only a graph needs."""
    stock_step, stock_current = TFPyEnvironment._step, TFPyEnvironment._current_time_step

    def is_direct(env: Any) -> bool:
        is_plain = type(env) is TFPyEnvironment and not env._pool and not env._check_dims
        return is_plain and tf.executing_eagerly()

    def as_tensors(env: Any, time_step: Any) -> Any:
        return cache_of(env, _Packers).time_step(list(map(as_tensor, tf.nest.flatten(time_step))))

    @skip_autograph
    @wraps(stock_step)
    def step(self: Any, actions: Any) -> Any:
        if not is_direct(self):
            return stock_step(self, actions)
        arrays = [np.array(as_tensor(part).numpy()) for part in tf.nest.flatten(actions)]
        with tf_py_environment._check_not_called_concurrently(self._lock):
            self._time_step = time_step = self._env.step(cache_of(self, _Packers).action(arrays))
        return as_tensors(self, time_step)

    @skip_autograph
    @wraps(stock_current)
    def current_time_step(self: Any) -> Any:
        if not is_direct(self) or self._time_step is None or self._lock.locked():
            return stock_current(self)
        return as_tensors(self, self._time_step)

    yield "environments.tf_py_environment", "TFPyEnvironment._step", step
    yield "environments.tf_py_environment", "TFPyEnvironment._current_time_step", current_time_step
