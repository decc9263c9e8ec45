"""One env of Gym, Gymnasium or dm_env."""

from dataclasses import replace
from typing import Any

from ..._episodes.lane import RawLane, wrapper_skipping
from ..._episodes.options import EnvOptions
from ..._sources.apis.single import SingleSource
from ..._sources.layers import mask_method
from ..._sources.results import TERMINATED, TRUNCATED, final_key, is_pair, read_discount
from ..._spaces.describe import SpaceOptions
from ..._spaces.errors import show
from ..._spaces.masks import FoundMask, find_mask
from ..faults import Fault
from ..reproducers import ReplayTemplate
from . import Outcome, SourceSubject


class SingleSubject(SourceSubject):
    """Runs the same lane as `wrap_env` does, but sees the values before they are cast."""

    _source: SingleSource

    def __init__(self, source: SingleSource, spaces: SpaceOptions, options: EnvOptions) -> None:
        super().__init__(source, spaces, options)
        source.wants_info = True
        self._lane = RawLane(source, options, sink=self)
        self._mask_method = mask_method(self.env)
        self._is_gymnasium, self._step_length = source.abilities.api == "gymnasium", 0
        self._reset_gives_info = True

    def reset(self, seed: int) -> Outcome | None:
        self._lane.resume({"next_seed": seed})
        result, is_gymnasium = self._lane.call_reset(), self._is_gymnasium
        if is_gymnasium and not self._source.passes_seed:
            message = "it takes no seed, which Gymnasium requires"
            self.flag(Fault("api-invalid/seed", "reset", message, "warning"))
        if is_pair(result, self.observations):
            self.check_info(result[1], "reset")
            return Outcome(result[0], info=result[1])
        fits = self.observations.fits
        has_more = isinstance(result, tuple) and len(result) > 1 and not fits(result)
        if (has_more := has_more and fits(result[0])) and len(result) == 2:
            self.check_info(result[1], "reset", "error")
        elif has_more or result is None:
            expected = "(observation, info)" if is_gymnasium else "an observation"
            message = f"expected {expected}, found {show(result)}"
            self.flag(Fault("api-invalid/reset", "reset", message))
        elif is_gymnasium:
            message = "expected (observation, info) from a Gymnasium env, found the observation"
            self.flag(Fault("api-invalid/reset", "reset", f"{message} alone", "warning"))
        self._reset_gives_info = has_more
        return None if result is None else Outcome(result[0] if has_more else result)

    def step(self, action: Any) -> Outcome | None:
        if (judged := self._lane.read_result(result := self._source.step(action))) is None:
            return None
        self._step_length = self._step_length or len(result)
        if self._step_length == 5 and self.api == "gym":  # as from gym 0.26
            self.api = "gymnasium"
        if len(result) != self._step_length:
            message = f"expected {self._step_length} values as before, found {len(result)}"
            self.flag(Fault("api-invalid/step", "step", message))
        elif len(result) == 4 and self._is_gymnasium:
            message = "expected five values from a Gymnasium env, found old Gym's four"
            self.flag(Fault("api-invalid/step", "step", message, "warning"))
        (outcome, reward, observation), info = judged, self._lane.info
        self.faults += self.reward_faults(reward, ())
        self.check_info(info, "step")
        if self.codecs.gives_discount:
            read_discount(info)
        return Outcome(
            observation,
            reward,
            outcome == TERMINATED,
            outcome == TRUNCATED,
            info,
            extra_observations=self._final_observations(info) if self._lane.done else (),
        )

    def _final_observations(self, info: Any) -> tuple[Any, ...]:
        """Gives the observation that LAST takes from the info, if the env has reset itself."""
        key = final_key(info)
        if key is None or self.codecs.gives_discount or wrapper_skipping(self.env, key) is not None:
            return ()
        return (info[key],)

    def template(self, template: ReplayTemplate) -> ReplayTemplate:
        if self._source.abilities.api == "dm_env":  # its results are time steps, with no info
            return replace(super().template(template), seen="result")
        seen = "result[0]" if self._reset_gives_info else "result"
        return replace(super().template(template), seen_at_reset=seen)

    def find_mask(self, outcome: Outcome) -> FoundMask | None:
        return find_mask(outcome.observation, outcome.info, self._mask_method)
