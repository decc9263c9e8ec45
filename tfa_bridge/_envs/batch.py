"""Batched PyEnvironments."""

from __future__ import annotations

from typing import Any

import numpy as np

from tf_agents.trajectories.time_step import TimeStep

from .._batches.base import Lanes
from .._sources.infos import merge_infos
from .._sources.rendering import stack_frames
from .._spaces import nest
from .._spaces.codec import batch_shape_error
from .base import BridgeEnvironment, Layer
from .episodes import BatchEpisodes


class BatchEnvironment(BridgeEnvironment):
    """A batch whose lanes each go FIRST, MID..., LAST, FIRST, whatever the others do."""

    _episodes: BatchEpisodes

    def __init__(self, lanes: Lanes, discount: float) -> None:
        super().__init__(handle_auto_reset=False)
        self._open(BatchEpisodes(lanes, discount))

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return self._episodes.lanes.size


class BatchOfOne(Layer):
    """An unbatched PyEnvironment with a first axis of length 1."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._actions = nest.describe_specs(env.action_spec(), "action")
        self._time_steps = nest.describe_specs(env.time_step_spec(), "")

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
        pass

    def _reset(self) -> TimeStep:
        return self._batch(self._env.reset())

    def _step(self, action: Any) -> TimeStep:
        leaves, parts = nest.leaves(self._actions), nest.flatten(self._actions, action, "action")
        return self._batch(self._env.step(nest.pack(self._actions, map(unbatch, leaves, parts))))

    def _batch(self, time_step: TimeStep) -> TimeStep:
        parts = nest.flatten(self._time_steps, time_step, "time_step")
        return nest.pack(self._time_steps, [np.asarray(part)[None] for part in parts])

    def get_info(self) -> Any:
        return merge_infos([self._env.get_info()])

    def render(self, mode: str = "rgb_array") -> Any:
        return stack_frames([self._env.render(mode)])


def unbatch(leaf: Any, value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.shape == leaf.shape:
        return array
    if array.shape[:1] != (1,):
        raise batch_shape_error(leaf, array.shape, 1)
    return array[0, ...]
