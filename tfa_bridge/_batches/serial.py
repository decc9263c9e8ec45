"""Lanes stepped one after another, in this process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from .._episodes.codecs import replace_ignored
from .._episodes.lane import Lane
from .._episodes.options import warn_of_inner_limit
from .._sources.infos import merge_infos
from .._sources.layers import innermost
from .._sources.rendering import stack_frames
from .._spaces import nest
from .._spaces.errors import SpaceError
from .base import Batch, Lanes
from .plan import LanePlan, require_distinct, require_same_spaces


class SerialLanes(Lanes):
    def __init__(self, plan: LanePlan, size: int) -> None:
        self.size = size
        self.reset_options = plan.options.reset_options
        self._lanes: list[Lane] = []
        by_base: dict[int, Lane] = {}
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            for index in range(size):
                lane = plan.make_lane()
                if twin := by_base.get(id(innermost(lane.gym))):
                    require_distinct(twin.gym, lane.gym)
                by_base[id(innermost(lane.gym))] = lane
                self._lanes.append(lane)
                require_same_spaces(self._lanes[0].codecs, lane.codecs, index)
                lane.use(self._lanes[0].codecs)  # so that each warning comes once
            on_failure.pop_all()
        self.codecs = self._lanes[0].codecs
        self.gym = [lane.gym for lane in self._lanes]
        warn_of_inner_limit(self._lanes[0].source, plan.options.max_episode_steps)

    def reset(self) -> Any:
        observations = self._each(lambda lane, _: lane.reset(), self._lanes)
        return nest.stack(self.codecs.observation_structure, observations)

    def decode(self, actions: Any) -> list[Any]:
        codec, ended = self.codecs.actions, [lane.done for lane in self._lanes]
        if True in ended:
            actions = replace_ignored(codec.structure, actions, np.frombuffer(bytes(ended), bool))
        return codec.decode_each(actions, self.size)

    def step(self, decoded: list[Any]) -> Batch:
        # One flat list: a tuple kept for each lane would wake the garbage collector.
        flat: list[Any] = []
        try:
            for lane, action in zip(self._lanes, decoded, strict=True):
                flat += lane.advance(action)
        except Exception as error:
            _blame(error, len(flat) // 3)
            raise
        outcomes, rewards, observations = flat[::3], flat[1::3], flat[2::3]
        stacked = nest.stack(self.codecs.observation_structure, observations)
        return np.array(outcomes), self.codecs.rewards.stack(rewards), stacked

    def seed(self, seeds: list[int] | None) -> None:
        self._each(Lane.seed, [None] * self.size if seeds is None else seeds)

    def set_reset_options(self, options: Any) -> None:
        for lane in self._lanes:
            lane.set_reset_options(options)
        self.reset_options = options

    def get_info(self) -> Any:
        return merge_infos([lane.info for lane in self._lanes])

    def render(self, mode: str) -> Any:
        return stack_frames(self._each(Lane.render, [mode] * self.size))

    def close(self) -> None:
        with ExitStack() as closing:  # closes all, even if one raises
            for lane in self._lanes:
                closing.callback(lane.close)

    def _each(self, method: Callable[[Lane, Any], Any], arguments: Sequence[Any]) -> list[Any]:
        results: list[Any] = []
        try:
            for lane, argument in zip(self._lanes, arguments, strict=True):
                results.append(method(lane, argument))
        except Exception as error:
            _blame(error, len(results))
            raise
        return results


def _blame(error: Exception, lane: int) -> None:
    if isinstance(error, SpaceError):
        raise error.in_lane(lane) from None
    if hasattr(error, "add_note"):  # Python 3.11
        error.add_note(f"Raised in lane {lane} of the batch.")
