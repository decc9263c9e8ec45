"""A vector env, driven in the way that its declared autoreset mode asks for."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...._episodes.options import EnvOptions
from ...._gym_api.batches.sources import (
    Autoreset,
    final_observation,
    has_inherited_seed_method,
    open_source,
    space_prefix,
)
from ...._gym_api.encoded import Codecs
from ...._sources.global_random import seed_globals
from ...._sources.infos import lane_info
from ...._sources.layers import inner_time_limits
from ...._spaces import nest
from ...._spaces.describe import SpaceOptions
from ...._spaces.errors import BridgeWarning, SpaceError, show
from ...._spaces.masks import MASK_KEY, mask_array
from ..faults import Fault, Flag, from_error
from ..reproducers import ReplayTemplate
from .autoreset import AutoresetRule
from .base import Outcome, Subject
from .signals import check_reward


class VectorSubject(Subject):
    def __init__(self, env: Any, options: SpaceOptions) -> None:
        self.env = env
        self._options = options
        codecs = Codecs(env, EnvOptions(options), space_prefix(env))
        self.observations, self.actions = codecs.observations, codecs.actions
        self.reward_structure = codecs.rewards.structure
        self._source = source = open_source(env, self.observations, self.actions)
        self.outer = (source.size,)
        self.is_seedable = source.is_seedable
        self.limits = [
            n for lane in getattr(source.base, "envs", [])[:1] for n in inner_time_limits(lane)
        ]
        self.calls_between_episodes = int(source.autoreset is Autoreset.NEXT_STEP)
        self._rule = AutoresetRule(source)
        self._reset_infos: dict[int, Any] = {}

    def decode(self, arrays: Any) -> Any:
        return self._source.decode(arrays)

    def call_reset(self, seed: int) -> Any:
        if self.is_seedable:
            return self._source.reset(list(range(seed, seed + self._source.size)))
        seed_globals(seed)
        return self._source.reset()

    def call_step(self, action: Any) -> Any:
        result = self._source.call_step(action)
        try:
            step = self._source.five_values(result)
        except SpaceError as error:
            return error
        ended = step[2] | step[3]
        elements = self._elements(step[0])
        if self._source.autoreset is not Autoreset.DISABLED or not ended.any():
            return step, elements, None
        # The reset may write over what the step returned.
        step = (copy.deepcopy(step[0]), np.copy(step[1]), step[2].copy(), step[3].copy(), step[4])
        return step, elements, self._source.reset_lanes(ended)

    def read_reset(self, result: Any, flag: Flag) -> Outcome | None:
        self._reset_infos = {}
        self._rule.after_reset(self._elements(result[0]))
        return Outcome(result[0], info=result[1])

    def read_step(self, result: Any, flag: Flag) -> Outcome | None:
        if isinstance(result, SpaceError):
            flag(from_error("api-invalid" if result.path == "step" else "flag-invalid", result))
            return None
        (observations, rewards, terminated, truncated, infos), elements, lane_reset = result
        size, ended = self._source.size, terminated | truncated
        check_reward(self.reward_structure, rewards, self.outer, flag)
        if not isinstance(infos, Mapping) and not (nest.is_sequence(infos) and len(infos) == size):
            message = f"expected a dict, or one for each of the {size} lanes, found {show(infos)}"
            flag(Fault("info-invalid", "warning", "info", message, "Return {} for each lane."))
        lanes = np.flatnonzero(ended).tolist()
        finals = [final_observation(lane_info(infos, lane, size)) for lane in lanes]
        self._rule.after_step(elements, rewards, ended, finals, flag)
        self._reset_infos = {}
        if lane_reset is not None:
            self._rule.after_lane_reset(elements, self._elements(lane_reset[0]), ended, flag)
            self._reset_infos = {int(lane): lane_info(lane_reset[1], lane, size) for lane in lanes}
        extra = tuple(final for final in finals if final is not None)
        return Outcome(observations, rewards, terminated, truncated, infos, extra)

    def _elements(self, observations: Any) -> np.ndarray | None:
        """Each lane's observation as one row of numbers, cut short; None if it is malformed."""
        size = self._source.size
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", BridgeWarning)
                parts = nest.leaves(self.observations.encode_batch(observations, size))
        except SpaceError:
            return None
        rows = [part.reshape(size, -1) for part in parts]
        rows = [row[:, :: max(row.shape[1] // 256, 1)].astype(np.float64) for row in rows]
        return np.concatenate(rows, axis=1) if rows else None

    def find_mask(self, outcome: Outcome) -> tuple[str, Any] | None:
        found, size = super().find_mask(outcome), self._source.size
        if found is not None and found[0].startswith("observation"):
            return found
        if found is None and isinstance(outcome.info, Mapping):
            return None
        infos = [self._reset_infos.get(i) or lane_info(outcome.info, i, size) for i in range(size)]
        masks = [info.get(MASK_KEY) for info in infos]
        known = next((mask for mask in masks if mask is not None), None)
        if known is None:
            return None
        path = f"info/{MASK_KEY}"
        try:
            anything = np.ones_like(mask_array(known, path))
            return path, np.stack([anything if m is None else mask_array(m, path) for m in masks])
        except ValueError:
            return path, known

    def conclude(self, flag: Flag) -> None:
        self._rule.conclude(flag)

    def describe_again(self) -> tuple[Any, Any]:
        options = EnvOptions(replace(self._options, guessed_paths=[]))
        codecs = Codecs(self.env, options, space_prefix(self.env))
        return codecs.observations.structure, codecs.actions.structure

    def template(self, template: ReplayTemplate) -> ReplayTemplate:
        reset, step = template.reset, template.step
        if not self.is_seedable:
            reset = ("result = env.reset()",)
        elif not space_prefix(self.env) or has_inherited_seed_method(self._source.base):
            reset = ("env.seed({seed})", "result = env.reset()")
        if not space_prefix(self.env):
            step = ("env.step_async(action)", "result = env.step_wait()")
        if self._source.autoreset is Autoreset.DISABLED:
            again = "    env.reset(options=dict(reset_mask=result[2] | result[3]))"
            step = (*step, "if any(result[2] | result[3]):", again)
        return replace(template, reset=reset, step=step)
