"""One Gym or Gymnasium env."""

from __future__ import annotations

from typing import Any

from ...._episodes.lane import RawLane
from ...._episodes.options import EnvOptions
from ...._sources.apis.single import SingleSource
from ...._sources.global_random import seed_globals
from ...._sources.layers import find_attribute, inherits, layers
from ...._sources.results import TERMINATED, TRUNCATED, is_pair
from ...._spaces.describe import SpaceOptions
from ...._spaces.errors import show
from ..faults import Flag
from .base import Outcome, SourceSubject, api_fault
from .signals import METHOD_PATH, check_info, check_reward

_FIVE = "Return (observation, reward, terminated, truncated, info)."
_PAIR = "Return (observation, info)."


class GymSubject(SourceSubject):
    _source: SingleSource

    def __init__(self, source: SingleSource, spaces: SpaceOptions, options: EnvOptions) -> None:
        super().__init__(source, spaces, options)
        source.wants_info = True
        self._episode = RawLane(source, options, sink=self)
        self._is_gymnasium = source.is_gymnasium
        self._mask_method = find_attribute(self.env, "action_masks", None)  # sb3-contrib's
        self._step_length: int | None = None

    def call_reset(self, seed: int) -> Any:
        if not self.is_seedable:
            seed_globals(seed)
        self._episode.resume({"next_seed": seed})
        return self._episode.call_reset()

    def call_step(self, action: Any) -> Any:
        return self._source.step(action)

    def read_reset(self, result: Any, flag: Flag) -> Outcome | None:
        if self._is_gymnasium and not self._source.passes_seed:
            hint = "Declare reset(self, *, seed=None, options=None); call super().reset(seed=seed)."
            flag(api_fault("reset", "it takes no seed, which Gymnasium requires", hint, "warning"))
        if is_pair(result, self.observations):
            check_info(result[1], "reset", flag)
            return Outcome(result[0], info=result[1])
        is_tuple = isinstance(result, tuple) and result and not self.observations.fits(result)
        if result is None or (is_tuple and self.observations.fits(result[0]) and len(result) > 1):
            if result is not None and len(result) == 2:
                check_info(result[1], "reset", lambda fault: flag(fault._replace(severity="error")))
                return Outcome(result[0])
            message = f"expected (observation, info), found {show(result)}"
            flag(api_fault("reset", message, _PAIR))
            return Outcome(result[0]) if result else None
        if self._is_gymnasium:
            message = (
                "expected (observation, info) from a Gymnasium env, found the observation alone"
            )
            flag(api_fault("reset", message, _PAIR, "warning"))
        return Outcome(result)

    def read_step(self, result: Any, flag: Flag) -> Outcome | None:
        judged = self._episode.judge(result)
        self.report(flag)
        if judged is None:
            return None
        self._step_length = self._step_length or len(result)
        if len(result) != self._step_length:
            message = f"expected {self._step_length} values as before, found {len(result)}"
            flag(api_fault("step", message, "Return the same number of values on every path."))
        elif len(result) == 4 and self._is_gymnasium:
            message = "expected five values from a Gymnasium env, found old Gym's four"
            flag(api_fault("step", message, _FIVE, "warning"))
        (outcome, reward, observation), info = judged, self._episode.info
        check_reward(self.reward_structure, reward, (), flag)
        check_info(info, "step", flag)
        return Outcome(observation, reward, outcome == TERMINATED, outcome == TRUNCATED, info)

    def has_reached_inner_limit(self) -> bool:
        # Under a wrapper that skips frames, only the limit itself knows how many steps it has had.
        return any(
            (getattr(layer, "_elapsed_steps", 0) or 0) >= layer._max_episode_steps
            for layer in layers(self.env)
            if inherits(layer, "gymnasium", "TimeLimit") or inherits(layer, "gym", "TimeLimit")
        )

    def find_mask(self, outcome: Outcome) -> tuple[str, Any] | None:
        found = super().find_mask(outcome)
        if found is None and callable(self._mask_method):
            return METHOD_PATH, self._mask_method()
        return found
