"""One Gym or Gymnasium env."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...._episodes.options import EnvOptions
from ...._gym_api.calls import TRUNCATED_KEY, Resets, looks_like_pair, wrong_step_result
from ...._gym_api.encoded import Codecs
from ...._sources.global_random import seed_globals
from ...._sources.layers import find_attribute, inherits, inner_time_limits
from ...._spaces.describe import SpaceOptions
from ...._spaces.errors import BridgeWarning, show
from ..faults import Flag, from_error
from ..reproducers import ReplayTemplate
from .base import SEED_GLOBALS, Outcome, Subject, api_fault
from .signals import check_info, check_reward, read_flag

_FIVE = "Return (observation, reward, terminated, truncated, info)."
_PAIR = "Return (observation, info)."


class GymSubject(Subject):
    def __init__(self, env: Any, options: SpaceOptions, limit: int) -> None:
        self.env = env
        self._options = EnvOptions(options)
        codecs = Codecs(env, self._options)
        self.observations, self.actions = codecs.observations, codecs.actions
        self.reward_structure = codecs.rewards.structure
        self.limits = [limit] * bool(limit) + inner_time_limits(env)
        self._resets = Resets(env, self.observations, want_info=True)
        self.is_seedable = self._resets.is_seedable
        self._is_gymnasium = inherits(env, "gymnasium", "Env")
        self._mask_method = find_attribute(env, "action_masks", None)  # sb3-contrib's convention
        self._limit = limit
        self._steps = 0
        self._step_length: int | None = None

    def call_reset(self, seed: int) -> Any:
        if self.is_seedable:
            self._resets.seed(seed, between_episodes=False)
        else:
            seed_globals(seed)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", BridgeWarning)
                self._resets.seed(seed, between_episodes=False)
        self._steps = 0
        return self._resets.call()

    def call_step(self, action: Any) -> Any:
        self._steps += 1
        return self.env.step(action)

    def read_reset(self, result: Any, flag: Flag) -> Outcome | None:
        if self._is_gymnasium and "seed" not in self._resets.keywords(0):
            hint = "Declare reset(self, *, seed=None, options=None); call super().reset(seed=seed)."
            flag(api_fault("reset", "it takes no seed, which Gymnasium requires", hint, "warning"))
        if looks_like_pair(result, self.observations):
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
        if not isinstance(result, (tuple, list)) or len(result) not in (4, 5):
            flag(from_error("api-invalid", wrong_step_result(result)))
            return None
        self._step_length = self._step_length or len(result)
        if len(result) != self._step_length:
            message = f"expected {self._step_length} values as before, found {len(result)}"
            flag(api_fault("step", message, "Return the same number of values on every path."))
        elif len(result) == 4 and self._is_gymnasium:
            message = "expected five values from a Gymnasium env, found old Gym's four"
            flag(api_fault("step", message, _FIVE, "warning"))
        observation, reward, *flags, info = result
        check_reward(self.reward_structure, reward, (), flag)
        check_info(info, "step", flag)
        if len(flags) == 2:
            terminated = read_flag("terminated", flags[0], flag)
            truncated = read_flag("truncated", flags[1], flag)
        else:
            done = read_flag("done", flags[0], flag)
            truncated = done and isinstance(info, Mapping) and bool(info.get(TRUNCATED_KEY))
            terminated = done and not truncated
        return Outcome(
            observation, reward, terminated, truncated or self._steps == self._limit, info
        )

    def find_mask(self, outcome: Outcome) -> tuple[str, Any] | None:
        found = super().find_mask(outcome)
        if found is None and callable(self._mask_method):
            return "action_masks()", self._mask_method()
        return found

    def describe_again(self) -> tuple[Any, Any]:
        codecs = Codecs(self.env, EnvOptions(replace(self._options.spaces, guessed_paths=[])))
        return codecs.observations.structure, codecs.actions.structure

    def template(self, template: ReplayTemplate) -> ReplayTemplate:
        lines = [] if self.is_seedable else list(SEED_GLOBALS)
        if self._resets.uses_seed_method():
            lines.append("env.seed({seed})")
        seed = "seed={seed}" if "seed" in self._resets.keywords(0) else ""
        return replace(template, reset=(*lines, f"result = env.reset({seed})"))
