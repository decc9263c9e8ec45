"""A PyEnvironment as a TFEnvironment, with as little as possible between the two."""

from __future__ import annotations

import threading
from collections.abc import Callable
from multiprocessing.pool import ThreadPool
from typing import Any, NoReturn

import numpy as np

import tensorflow as tf
from tf_agents.environments import tf_py_environment
from tf_agents.trajectories.time_step import TimeStep

from .._sources.layers import is_tf_agents_env, is_tf_env
from .._spaces import nest
from .._spaces.arrays import shape_error
from .._spaces.casting import cast
from .._spaces.errors import SpaceError
from .._spaces.leaf import Leaf
from .base import Forwarding, OrderCheck, inner_env, with_inner_names
from .batch import BatchOfOne, unbatch
from .on_thread import EnvThread, OnThread

_no_autograph = tf.autograph.experimental.do_not_convert


class _FlatEnv:
    """Calls the env with flat arrays and gives flat arrays. Both are copies: tensors may alias."""

    def __init__(self, batched_env: Any) -> None:
        self._is_single = type(batched_env) is BatchOfOne
        self._env = batched_env.wrapped_env() if self._is_single else batched_env
        self.size = batched_env.batch_size or 1
        self.actions = nest.describe_specs(self._env.action_spec(), "action")
        self.time_steps = nest.describe_specs(self._env.time_step_spec(), "")
        self._action_leaves = nest.leaves(self.actions)
        self.leaves = nest.leaves(self.time_steps)
        outer = () if self._is_single else (self.size,)
        self._expected = [(leaf, outer + leaf.shape, leaf.dtype) for leaf in self.leaves]
        self.is_flat = len(self.leaves) == 4 and list(self.time_steps) == self.leaves
        self.pack = TimeStep._make if self.is_flat else nest.packer(self.time_steps)
        self._pack_action = nest.packer(self.actions)
        self.has_started = False
        self._order = OrderCheck(self._env)
        self._lock = threading.Lock()

    def reset(self) -> list[np.ndarray]:
        return self._call(self._env.reset)

    def current(self) -> list[np.ndarray]:
        return self._call(self._env.current_time_step if self.has_started else self._env.reset)

    def step(self, *parts: Any) -> list[np.ndarray]:
        arrays = list(map(np.array, parts))
        if self._is_single:
            arrays = list(map(unbatch, self._action_leaves, arrays))
        action = self._pack_action(arrays)
        return self._call(self._order.step if self._order.is_needed else self._env.step, action)

    def _call(self, method: Callable[..., TimeStep], *arguments: Any) -> list[np.ndarray]:
        if not self._lock.acquire(blocking=False):
            raise RuntimeError("Two calls reached one env at once. Give each thread its own env.")
        try:
            time_step = method(*arguments)
        finally:
            self._lock.release()
        self.has_started = True
        parts = time_step if self.is_flat else nest.flatten(self.time_steps, time_step, "")
        arrays = []
        for part, (leaf, shape, dtype) in zip(parts, self._expected, strict=True):
            array = np.array(part)
            if array.shape != shape:
                raise shape_error(leaf, shape, array.shape)
            if array.dtype != dtype and leaf.is_numeric:
                array = _in_spec_dtype(leaf, part, array)
            arrays.append(array[None] if self._is_single else array)
        return arrays


def _in_spec_dtype(leaf: Leaf, value: object, array: np.ndarray) -> np.ndarray:
    """Casts a time step's field to its spec's dtype, or raises if that would hide a fault.

    TF-Agents' own wrappers give Python numbers, and float64 rewards and discounts.
    """
    is_observed = leaf.path.startswith("observation") and type(value) not in (int, float)
    if not is_observed and array.dtype.kind in "fiub":
        result, changed = cast(array, leaf.dtype)
        if changed is None:
            return result
    fix = "Return the spec's dtype; validate_py_environment finds all such faults."
    raise SpaceError("dtype", leaf.path, str(leaf.dtype), str(array.dtype), fix)


def _require_observation(env: Any) -> None:
    if not nest.leaves(env.observation_spec()):
        fix = "TF-Agents reads the batch size from it. Give it a part, such as Discrete(1)."
        raise SpaceError("space", "observation", "something to observe", "an empty space", fix)


class BridgeTFEnvironment(Forwarding, tf_py_environment.TFPyEnvironment):
    """What `to_tf_env` returns. It also has the PyEnvironment's `seed`, `get_info` and
    `set_reset_options`.
    """

    def __init__(self, env: Any) -> None:
        _require_observation(env)
        batched = env if env.batched else BatchOfOne(env)
        super().__init__(batched, False, False)
        self._flat_env = _FlatEnv(batched)
        with tf.init_scope(), tf.device("CPU"):
            self._turn = tf.Variable(False, trainable=False, name="env_turn")
        self._is_built = True

    def set_state(self, state: Any) -> None:
        """Puts the PyEnvironment into a state from `get_state`."""
        self._env.set_state(state)
        self._flat_env.has_started = self._env.current_time_step() is not None

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "copy: a TF env cannot be copied, since traced functions call the original. Copy the "
            "PyEnvironment that it was made from, and pass the copy to to_tf_env."
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(inner_env(self, "_env", name), name)

    def __dir__(self) -> list[str]:
        return with_inner_names(super().__dir__(), self._env)

    @_no_autograph
    def _current_time_step(self) -> TimeStep:
        return self._run(self._flat_env.current, [])

    @_no_autograph
    def _reset(self) -> TimeStep:
        return self._run(self._flat_env.reset, [])

    @_no_autograph
    def _step(self, actions: Any) -> TimeStep:
        flat_env = self._flat_env
        return self._run(flat_env.step, nest.flatten(flat_env.actions, actions, "action"))

    def _run(self, function: Callable[..., list[np.ndarray]], inputs: list[Any]) -> TimeStep:
        flat_env = self._flat_env
        if tf.executing_eagerly():
            return flat_env.pack([tf.constant(array) for array in function(*inputs)])
        inputs = [tf.convert_to_tensor(part) for part in inputs]
        # tf.function orders a loop or a nested function only by the variables that it touches.
        # Without these writes, a driver's first step can run before the reset that precedes it.
        with tf.control_dependencies([self._turn.assign(True, read_value=False)]):
            tensors = tf.numpy_function(function, inputs, self._time_step_dtypes, name="env")
        with tf.control_dependencies(tensors[:1]):
            self._turn.assign(False, read_value=False)
        for tensor, leaf in zip(tensors, flat_env.leaves, strict=True):
            tensor.set_shape((flat_env.size, *leaf.shape))
        return flat_env.pack(tensors)


def as_tf_env(
    env: Any, wrap: Callable[[Any], Any], isolation: bool | ThreadPool
) -> BridgeTFEnvironment:
    """Does the work of `to_tf_env`. `wrap` makes a PyEnvironment of a Gym env."""

    def make() -> Any:
        is_factory = isinstance(env, type) or (callable(env) and not hasattr(env, "step"))
        made = env() if is_factory else env
        if isolation and is_tf_env(made):
            raise TypeError(
                f"isolation: expected a Gym env or a PyEnvironment, found {type(made).__name__}, "
                "which has its threads already. Pass a function that makes the env under it."
            )
        return made if is_tf_agents_env(made) else wrap(made)

    if isolation:
        thread = EnvThread(isolation)
        return BridgeTFEnvironment(OnThread(thread.run(make), thread))
    result: BridgeTFEnvironment = make()
    return result if is_tf_env(result) else BridgeTFEnvironment(result)
