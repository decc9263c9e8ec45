"""Holding a lane still, in a vector env that steps its `envs` in this process.

Such a vector env resets a lane within the step that ends its episode. That reset is put off until
the next step, whose place it takes. So LAST shows the final observation, and no step is lost.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from .._episodes.codecs import Codecs
from .._episodes.lane import wrapper_skipping
from .._sources import UnfitEnvError, options_keyword
from .._sources.apis.single import SingleSource
from .._sources.apis.vector import LaneGuard, VectorSource
from .._sources.results import FLAGS, RAISING, Step, final_key, is_pair, read_step, write_step


class HeldLanes:
    """Resets and steps such a vector env as if it were in NEXT_STEP mode."""

    def __init__(self, source: VectorSource, codecs: Codecs) -> None:
        self._source, self._own = source, source.abilities
        source.guards = self._lanes = [_HeldLane(codecs) for _ in range(source.size)]
        # What the vector env cannot pass on goes straight to the lanes.
        able = [SingleSource(env).abilities for env in source.base.envs]
        source.abilities = replace(
            self._own,
            takes_seed=self._own.takes_seed or all(each.takes_seed for each in able),
            takes_options=all(each.takes_options for each in able),
        )

    def set_options(self, options: object) -> None:
        """Sets the options of every later reset."""
        for lane in self._lanes:
            lane.options = options

    def reset(self, seeds: list[int] | None) -> tuple[Any, list[Any]]:
        """Resets all lanes. Gives what the vector env returned, and the lanes' own infos."""
        own_seeds = seeds if self._own.takes_seed else None
        for index, lane in enumerate(self._lanes):
            lane.seed = None if seeds is None or own_seeds else seeds[index]
            lane.last, lane.is_due = None, False
        options = self._lanes[0].options if self._own.takes_options else None
        with self._source.guarded_lanes():
            result = self._source.reset(own_seeds, options)
        return result, [lane.first_info for lane in self._lanes]

    def step(self, actions: Any, starting: np.ndarray | None) -> Step:
        """Steps the lanes, but resets those whose indices are in `starting`."""
        for index in () if starting is None else starting.tolist():
            self._lanes[index].is_due = True
        step: Any = read_step(self._source.step(actions), RAISING, self._source.outer)
        observations, rewards, terminated, truncated, infos = step
        for index in np.flatnonzero(terminated | truncated).tolist():
            lane = self._lanes[index]
            # An ending of the vector env's own may come from a count that includes the held call.
            if not (lane.is_due and any(lane.last[FLAGS])):
                raise UnfitEnvError(
                    f"{self._source.name} ended an episode that envs[{index}].step did not end, or "
                    "did not reset that env, so the next episode's first step cannot be kept",
                    "Use tfa_bridge.load_batch, or accept that loss with late_start=True.",
                )
            if read_step(lane.last, RAISING)[2:4] == (False, True):  # type: ignore[index]
                terminated, truncated = terminated.copy(), truncated.copy()
                terminated[index], truncated[index] = False, True  # one `done` hides a time-out
        return observations, rewards, terminated, truncated, infos


class _HeldLane(LaneGuard):
    """Puts a lane's reset off until its next step."""

    def __init__(self, codecs: Codecs) -> None:
        self._codecs = codecs
        self._gives_pair = True  # whether the env's `reset` returns an info too
        self.options: object = None
        self.seed: int | None = None
        self.first_info: Any = None
        self.last: Any = None  # what the latest step returned; None while all lanes are reset
        self.is_due = False

    def step(self, env: Any, *arguments: Any, **keywords: Any) -> Any:
        if self.is_due:
            observation = self._start(super().reset(env, **options_keyword(self.options)))
            first = observation, 0.0, False, False, dict(self.first_info or {})
            self.last = write_step(first, len(self.last))
            return self.last
        self.last = result = super().step(env, *arguments, **keywords)
        # An env may reset itself too. A PyEnvironment's time step has its final observation.
        may_have_reset = any(result[FLAGS]) and not self._codecs.gives_discount
        if may_have_reset and (key := final_key(result[-1])):
            if (wrapper := wrapper_skipping(env, key)) is not None:
                raise UnfitEnvError(
                    f"info/{key}: this final observation has not been through "
                    f"{type(wrapper).__name__}",
                    "Take the reset out of the env's step, and leave it to the vector env.",
                )
            self.last = result[-1][key], *result[1:]
        return self.last

    def reset(self, env: Any, *arguments: Any, **keywords: Any) -> Any:
        if self.last is not None:
            self.is_due = True
            return (self.last[0], dict(self.last[-1] or {})) if self._gives_pair else self.last[0]
        if self.seed is None:
            result = super().reset(env, *arguments, **keywords | options_keyword(self.options))
        else:
            result = SingleSource(env).reset(self.seed, self.options)
        self._start(result)
        return result

    def _start(self, result: Any) -> Any:
        """Notes what a reset returned, and gives its observation."""
        self._gives_pair, self.is_due = is_pair(result, self._codecs.observations), False
        observation, self.first_info = result if self._gives_pair else (result, None)
        return observation
