"""Batched PyEnvironments."""

from __future__ import annotations

from typing import Any

import numpy as np

from tf_agents.trajectories.time_step import TimeStep

from .._batches import Lanes
from .._episodes.opponents import Opponent
from .._sources.layers import call_attribute
from .._sources.rendering import stack_frames
from .._sources.results import merge_infos
from .._spaces import nest
from .._spaces.codec import batch_shape_error
from .._spaces.errors import show
from .base import BridgeEnvironment, Layer
from .stepping import BatchStepper


class BatchEnvironment(BridgeEnvironment):
    """A batch whose lanes each go FIRST, MID..., LAST, FIRST, whatever the others do."""

    _stepper: BatchStepper

    def __init__(
        self,
        lanes: Lanes,
        discount: float,
        gym_env: object = None,
        opponent: Opponent | None = None,
    ) -> None:
        """`gym_env` stands as `gym` in place of the lanes' own list."""
        super().__init__(handle_auto_reset=False)
        self._open(BatchStepper(lanes, discount, opponent))
        self._gym_env = lanes.gym if gym_env is None else gym_env
        self._has_idle_lanes = lanes.has_idle_lanes
        self._is_built = True

    def __getattr__(self, name: str) -> Any:
        own = vars(self)
        if "_gym_env" in own and isinstance(own["_gym_env"], (list, type(None))):
            fix = f"For an attribute of its envs, use get_attr({name!r})."
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}. {fix}")
        return super().__getattr__(name)

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return self._stepper.lanes.size

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Calls a method of each env or its wrappers. Any other attribute gives its value."""
        if name in ("reset", "step", "close"):
            raise ValueError(
                f"call: {name} would leave the batch behind. Use the batch's {name}()."
            )
        lanes = self._stepper.lanes
        return tuple(lanes.visit(call_attribute, [(name, args, kwargs)] * lanes.env_count))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """An attribute of each env. As in Gymnasium, a method is called."""
        return self.call(name)

    def set_attr(self, name: str, values: object) -> None:
        """Sets an attribute of each env: a list or a tuple has a value for each."""
        lanes = self._stepper.lanes
        each = values if isinstance(values, (list, tuple)) else [values] * lanes.env_count
        if len(each) != lanes.env_count:
            raise ValueError(
                f"set_attr: expected one value, or a list of {lanes.env_count}, found "
                f"{show(values)}. To give every env one list, pass [value] * {lanes.env_count}."
            )
        lanes.set_attr(name, each)
        self._note(name, values)

    def _set_inside(self, name: str, value: object) -> None:
        self._stepper.lanes.set_everywhere(name, value)


class BatchOfOne(Layer):
    """Gives an unbatched PyEnvironment a first axis of length 1."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._actions = nest.describe_specs(env.action_spec(), "action")
        self._time_steps = nest.describe_specs(env.time_step_spec(), "")
        self._is_built = True

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return 1

    @property
    def envs(self) -> list[Any]:
        return [self._env]

    # Derived and not stored, since the TF env steps the inner env directly.
    @property
    def _current_time_step(self) -> TimeStep | None:
        inner = getattr(self.__dict__.get("_env"), "_current_time_step", None)
        return None if inner is None else self._batch(inner)

    @_current_time_step.setter
    def _current_time_step(self, value: TimeStep | None) -> None:
        """Ignores the value, since the inner env keeps its own."""

    def _reset(self) -> TimeStep:
        return self._batch(self._env.reset())

    def _step(self, action: Any) -> TimeStep:
        return self._batch(self._env.step(nest.map_parts(unbatch, self._actions, action, "action")))

    def _batch(self, time_step: TimeStep) -> TimeStep:
        parts = nest.flatten(self._time_steps, time_step, "time_step")
        return nest.pack(self._time_steps, [np.asarray(part)[None] for part in parts])

    def get_info(self) -> Any:
        return merge_infos([self._env.get_info()])

    def render(self, mode: str = "rgb_array") -> Any:
        return stack_frames([self._env.render(mode)])


def unbatch(leaf: Any, value: Any) -> np.ndarray:
    """Takes the first axis, of length 1, off one leaf of an action."""
    array = np.asarray(value)
    if array.shape == leaf.shape:
        return array
    if array.shape[:1] != (1,):
        raise batch_shape_error(leaf, array.shape, 1)
    return array[0, ...]
