"""A vector env, driven in its declared autoreset mode, and held to that mode."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._batches.autoreset import decode_for, reset_all
from ..._episodes.options import EnvOptions
from ..._sources import Autoreset
from ..._sources.apis.vector import VectorSource
from ..._sources.results import final_observation, lane_info, read_step
from ..._spaces import nest
from ..._spaces.describe import SpaceOptions
from ..._spaces.errors import SpaceError, show, without_warnings
from ..._spaces.masks import MASK_KEY, METHOD_PATH, FoundMask, find_mask
from ..faults import Fault
from ..measures import Range, widen
from . import Outcome, SourceSubject

_ENOUGH = {"start": 6, "end": 5, "after": 5}  # observations of each kind, to compare their ranges


class VectorSubject(SourceSubject):
    """Resets the lanes that end where the env does not, and checks when it does so itself."""

    _source: VectorSource

    def __init__(self, source: VectorSource, spaces: SpaceOptions, options: EnvOptions) -> None:
        super().__init__(source, spaces, options)
        self._size, self._mode = source.outer[0], source.abilities.autoreset
        self._may_have_method = True
        # Of the observations after a reset, on the call that ends an episode, and one call later.
        self._ranges: dict[str, Range] = {}
        self._counts = dict.fromkeys(_ENOUGH, 0)
        self._mode_case = ""

    def decode(self, arrays: Any) -> Any:
        return decode_for(self._source, self.codecs, arrays)

    def reset(self, seed: int) -> Outcome:
        seeds = list(range(seed, seed + self._size)) if self.is_seedable else None
        self._shown, infos = reset_all(self._source, self.codecs, seeds, None)
        self._ended, self._reset_infos = np.zeros(self.outer, bool), dict[int, Any]()
        self._note("start", self._rows(self._shown), ~self._ended)
        return Outcome(self._shown, info=infos)

    def step(self, action: Any) -> Outcome | None:
        step = read_step(self._source.step(action), self, self.outer)
        if step is None or self.faults:
            return None
        observations, rewards, terminated, truncated, infos = step
        size, before, ended = self._size, self._ended, terminated | truncated
        self.faults += self.reward_faults(rewards, self.outer)
        if not isinstance(infos, Mapping) and not (nest.is_sequence(infos) and len(infos) == size):
            message = f"expected a dict, or one for each of the {size} lanes, found {show(infos)}"
            self.flag(Fault("info-invalid", "info", message, "warning"))
        lanes, rows = np.flatnonzero(ended).tolist(), self._rows(observations)
        finals = [final_observation(lane_info(infos, lane, size)) for lane in lanes]
        finals = [final for final in finals if final is not None]
        self._check_mode(rewards, before, ended, len(finals))
        self._note("end", rows, ended & ~before)
        self._note("after", rows, before & ~ended)
        self._ended, self._shown, reset_infos = ended, observations, self._source.reset_infos()
        if self._mode is Autoreset.DISABLED and lanes:
            # The reset may write over what the step returned.
            observations, rewards, terminated, truncated = copy.deepcopy(step[:4])
            self._shown, reset_infos = self._source.reset_lanes(ended, None)
            self._check_other_lanes(rows, self._rows(self._shown))
        self._reset_infos = {
            lane: lane_info(reset_infos, lane, size) for lane in lanes if reset_infos is not None
        }
        playing = ~before | (self._mode is not Autoreset.NEXT_STEP)
        return Outcome(observations, rewards, terminated, truncated, infos, playing, (*finals,))

    def find_mask(self, outcome: Outcome) -> FoundMask | None:
        found, size, resets = find_mask(self._shown, None), self._size, self._reset_infos
        may_be_in_info = not isinstance(outcome.info, Mapping) or MASK_KEY in outcome.info or resets
        if found is None and may_be_in_info:
            infos = [resets.get(i) or lane_info(outcome.info, i, size) for i in range(size)]
            found = self._stack_masks([find_mask(None, info) for info in infos])
        if found is None and self._may_have_method:  # asking may be a call to each worker
            masks = self._source.lane_masks()
            found = self._stack_masks([(METHOD_PATH, x) for x in (() if masks is None else masks)])
            self._may_have_method = found is not None
        return found

    def conclude(self) -> None:
        """Flags resets that come one call earlier or later than the declared mode says.

        An element that has the same value at every start, such as a clock, shows where a reset was.
        """
        if any(self._counts[moment] < enough for moment, enough in _ENOUGH.items()):
            return
        is_same_step = self._mode is Autoreset.SAME_STEP
        wrong, right = ("after", "end") if is_same_step else ("end", "after")
        (first, other), (low, high) = self._ranges["start"], self._ranges[right]
        is_shown = (first == other) & np.equal(self._ranges[wrong], first).all(axis=0)
        if (is_shown & ((first < low) | (first > high))).any():
            when = "one call after they end" if is_same_step else "on the very call that ends them"
            self._flag_mode(f"lanes show a first observation {when}")

    def _check_mode(self, rewards: Any, before: np.ndarray, ended: np.ndarray, finals: int) -> None:
        if self._mode is not Autoreset.SAME_STEP and finals:
            self._flag_mode("its info has a final observation, as in SAME_STEP mode")
        elif self._mode is Autoreset.SAME_STEP and finals < ended.sum():
            if self._source.abilities.promises_final_observation:
                self._flag_mode("an episode ended and the info has no final_obs", "final-obs")
            else:
                message = "an episode ended and its final observation was lost"
                kind = "api-invalid/final-observation"
                self.flag(Fault(kind, "autoreset_mode", message, "warning"))
        if self._mode is Autoreset.NEXT_STEP and before.any():
            # A wrapper may change rewards.
            is_comparable = self._source.is_bare and np.shape(rewards) == before.shape
            if (before & ended).any():
                self._flag_mode("a lane ended again on the call that should only reset it")
            elif is_comparable and np.any(np.asarray(rewards)[before]):
                self._flag_mode("a lane got a reward on the call that should only reset it")

    def _check_other_lanes(self, old: np.ndarray | None, new: np.ndarray | None) -> None:
        if old is not None and new is not None and self._source.is_bare:
            others = ~self._ended
            if not np.array_equal(old[others], new[others], equal_nan=True):
                self._flag_mode("reset(options={'reset_mask': ...}) changed the other lanes too")

    def _flag_mode(self, evidence: str, case: str = "autoreset") -> None:
        self._mode_case = self._mode_case or case  # all the evidence counts towards one finding
        message = f"expected resets in {self._mode.name} mode, but {evidence}"
        self.flag(Fault(f"api-invalid/{self._mode_case}", "autoreset_mode", message))

    def _note(self, moment: str, rows: np.ndarray | None, lanes: np.ndarray) -> None:
        if rows is not None and lanes.any():
            self._counts[moment] += int(lanes.sum())
            self._ranges[moment] = widen(self._ranges.get(moment), rows[lanes], is_batch=True)

    def _rows(self, observations: Any) -> np.ndarray | None:
        """Each lane's observation as one row of numbers, cut short; None if it is malformed."""
        try:
            with without_warnings():
                parts = nest.leaves(self.observations.encode_batch(observations, self._size))
        except SpaceError:
            return None
        rows = [part.reshape(self._size, -1) for part in parts]
        rows = [row[:, :: max(row.shape[1] // 256, 1)].astype(np.float64) for row in rows]
        return np.concatenate(rows, axis=1) if rows else None
