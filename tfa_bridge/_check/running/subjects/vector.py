"""A vector env, driven in the way that its declared autoreset mode asks for."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...._batches.autoreset import clear_pending_resets, decode_for
from ...._episodes.options import EnvOptions
from ...._sources import Autoreset, VectorSource
from ...._sources.global_random import seed_globals
from ...._sources.results import final_observation, lane_info, read_reset, read_step
from ...._spaces import nest
from ...._spaces.describe import SpaceOptions
from ...._spaces.errors import BridgeWarning, SpaceError, show
from ...._spaces.masks import MASK_KEY, find_mask
from ..faults import Fault, Flag
from .autoreset import AutoresetRule
from .base import Outcome, SourceSubject
from .signals import MaskMethod, check_reward, mask_in_infos


class VectorSubject(SourceSubject):
    _source: VectorSource

    def __init__(self, source: VectorSource, spaces: SpaceOptions, options: EnvOptions) -> None:
        super().__init__(source, spaces, options)
        self._size, self._mode = source.outer[0], source.abilities.autoreset
        self.calls_between_episodes = int(self._mode is Autoreset.NEXT_STEP)
        self._rule = AutoresetRule(source)
        self._reset_infos: dict[int, Any] = {}
        self._after_reset: Any = None  # the observations, where we reset the lanes that ended
        self._method = MaskMethod(source.lane_masks, self.mask, self.outer)

    def decode(self, arrays: Any) -> Any:
        return decode_for(self._source, self.codecs, arrays)

    def call_reset(self, seed: int) -> Any:
        clear_pending_resets(self._source, self._spaces, None)
        if self.is_seedable:
            return self._source.reset(list(range(seed, seed + self._size)), None)
        seed_globals(seed)
        return self._source.reset(None, None)

    def call_step(self, action: Any) -> Any:
        step = read_step(self._source.step(action), self, self.outer)
        if step is None or self._faults:
            return None
        ended = step[2] | step[3]
        elements = self._elements(step[0])
        if self._mode is not Autoreset.DISABLED or not ended.any():
            return step, elements, None
        # The reset may write over what the step returned.
        step = (copy.deepcopy(step[0]), np.copy(step[1]), step[2].copy(), step[3].copy(), step[4])
        return step, elements, self._source.reset_lanes(ended, None)

    def read_reset(self, result: Any, flag: Flag) -> Outcome | None:
        self._reset_infos, self._after_reset = {}, None
        observations, infos = read_reset(result, self.observations, self.outer)
        self._rule.after_reset(self._elements(observations))
        return Outcome(observations, info=self._source.reset_infos() if infos is None else infos)

    def read_step(self, result: Any, flag: Flag) -> Outcome | None:
        self.report(flag)
        if result is None:
            return None
        (observations, rewards, terminated, truncated, infos), elements, lane_reset = result
        size, ended = self._size, terminated | truncated
        check_reward(self.reward_structure, rewards, self.outer, flag)
        if not isinstance(infos, Mapping) and not (nest.is_sequence(infos) and len(infos) == size):
            message = f"expected a dict, or one for each of the {size} lanes, found {show(infos)}"
            flag(Fault("info-invalid", "warning", "info", message, "Return {} for each lane."))
        lanes = np.flatnonzero(ended).tolist()
        finals = [final_observation(lane_info(infos, lane, size)) for lane in lanes]
        self._rule.after_step(elements, rewards, ended, finals, flag)
        self._reset_infos, self._after_reset = {}, None
        if lane_reset is not None:
            self._after_reset = lane_reset[0]
            self._rule.after_lane_reset(elements, self._elements(lane_reset[0]), ended, flag)
            self._reset_infos = {int(lane): lane_info(lane_reset[1], lane, size) for lane in lanes}
        elif (kept_apart := self._source.reset_infos()) is not None:
            self._reset_infos = {lane: lane_info(kept_apart, lane, size) for lane in lanes}
        extra = tuple(final for final in finals if final is not None)
        return Outcome(observations, rewards, terminated, truncated, infos, extra)

    def _elements(self, observations: Any) -> np.ndarray | None:
        """Each lane's observation as one row of numbers, cut short; None if it is malformed."""
        size = self._size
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
        observations = outcome.observation if self._after_reset is None else self._after_reset
        if (found := find_mask(observations, None)) is not None:
            return found
        if not isinstance(outcome.info, Mapping) or MASK_KEY in outcome.info or self._reset_infos:
            size, resets = self._size, self._reset_infos
            infos = [resets.get(i) or lane_info(outcome.info, i, size) for i in range(size)]
            found = mask_in_infos(self.mask, infos)
        return found or self._method.find()

    def conclude(self, flag: Flag) -> None:
        self._rule.conclude(flag)
