"""Stock's `TFPyEnvironment`, whose own work in eager code dwarfs a quick env's."""

from __future__ import annotations

from collections.abc import Iterator
from functools import wraps

import numpy as np

import tensorflow as tf
from tf_agents.environments import TFPyEnvironment, tf_py_environment
from tf_agents.trajectories import TimeStep
from tf_agents.typing.types import NestedTensor

from .._patches.changes import Change
from .nests import as_tensor, packer_for_spec
from .repeats import Cache, cache_of, skip_autograph


class _Packers(Cache):
    """Builds an env's actions and time steps from their leaves."""

    def __init__(self, env: TFPyEnvironment) -> None:
        super().__init__(env)
        self.action = packer_for_spec(env.action_spec())
        self.time_step = packer_for_spec(env.time_step_spec())


def eager_steps() -> Iterator[Change]:
    """Steps a `TFPyEnvironment` in eager code without the ops that only a graph needs."""
    stock_step, stock_current = TFPyEnvironment._step, TFPyEnvironment._current_time_step

    def is_direct(env: TFPyEnvironment) -> bool:
        is_plain = type(env) is TFPyEnvironment and not env._pool and not env._check_dims
        return is_plain and tf.executing_eagerly()

    def as_tensors(env: TFPyEnvironment, time_step: TimeStep) -> TimeStep:
        return cache_of(env, _Packers).time_step(list(map(as_tensor, tf.nest.flatten(time_step))))

    @skip_autograph
    @wraps(stock_step)
    def step(self: TFPyEnvironment, actions: NestedTensor) -> TimeStep:
        if not is_direct(self):
            return stock_step(self, actions)
        arrays = [np.array(as_tensor(part).numpy()) for part in tf.nest.flatten(actions)]
        with tf_py_environment._check_not_called_concurrently(self._lock):
            self._time_step = time_step = self._env.step(cache_of(self, _Packers).action(arrays))
        return as_tensors(self, time_step)

    @skip_autograph
    @wraps(stock_current)
    def current_time_step(self: TFPyEnvironment) -> TimeStep:
        if not is_direct(self) or self._time_step is None or self._lock.locked():
            return stock_current(self)
        return as_tensors(self, self._time_step)

    yield "environments.tf_py_environment", "TFPyEnvironment._step", step
    yield "environments.tf_py_environment", "TFPyEnvironment._current_time_step", current_time_step
