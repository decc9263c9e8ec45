"""Batched PyEnvironments."""

from __future__ import annotations

from typing import Any

import numpy as np

from tf_agents.trajectories.time_step import TimeStep

from .._gym_api.batches.base import Lanes, lane_seeds, stack_frames
from .._sources.infos import merge_infos
from .._spaces import nest
from .._spaces.codec import batch_shape_error
from .base import CodecEnvironment, Layer, checked_discount, new_tuple

_STEP_TYPES = np.array([0, 1, 2, 2], np.int32)  # by outcome: FIRST, MID, TRUNCATED, TERMINATED


class BatchEnvironment(CodecEnvironment):
    """Lanes that each go FIRST, MID..., LAST, FIRST, whatever the others do."""

    def __init__(self, lanes: Lanes, discount: Any) -> None:
        super().__init__(handle_auto_reset=False)
        self._lanes = lanes
        discount = checked_discount(discount)
        self._discounts = np.array([1, discount, discount, 0], np.float32)
        self._describe(lanes.gym, lanes.codecs)

    @property
    def batched(self) -> bool:
        return True

    @property
    def batch_size(self) -> int:
        return self._lanes.size

    def should_reset(self, current_time_step: TimeStep) -> bool:
        return False

    def _reset(self) -> TimeStep:
        size, observations = self._lanes.size, self._lanes.reset()
        rewards = self._lanes.codecs.rewards.zero((size,))
        return TimeStep(np.zeros(size, np.int32), rewards, np.ones(size, np.float32), observations)

    def _step(self, action: Any) -> TimeStep:
        outcomes, rewards, observations = self._lanes.step(action)
        step_types, discounts = _STEP_TYPES.take(outcomes), self._discounts.take(outcomes)
        return new_tuple(TimeStep, (step_types, rewards, discounts, observations))

    def seed(self, seed: Any) -> list[int] | None:
        """Seeds the next reset of lane i with `seed + i`, or with `seed[i]`."""
        seeds = lane_seeds(seed, self._lanes.size)
        self._lanes.seed(seeds)
        return seeds

    def set_reset_options(self, options: Any) -> None:
        """Sets the `options` of every later reset; None stops passing them."""
        self._lanes.set_reset_options(options)

    def get_info(self) -> Any:
        return None if self._current_time_step is None else self._lanes.info()

    def render(self, mode: str = "rgb_array") -> Any:
        return self._lanes.render(mode)

    def close(self) -> None:
        self._lanes.close()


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

    def should_reset(self, current_time_step: TimeStep) -> bool:
        return False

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
