"""Whether a vector env resets its lanes in the mode that it declares."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...._sources import Autoreset, VectorSource
from ..faults import Fault, Flag

_ENOUGH_ENDS = 5
_ENOUGH_STARTS = 6


class AutoresetRule:
    """Observations come as one row of numbers for each lane, or as None when malformed."""

    def __init__(self, source: VectorSource) -> None:
        self._mode = source.abilities.autoreset
        self._is_bare = source.is_bare  # a wrapper may change rewards and observations
        self._must_give_final = source.abilities.promises_final_observation
        self._ended = np.zeros(source.outer, bool)
        # The range of each element: after a reset, on the call that ends an episode, and one later.
        self._starts, self._at_end, self._after_end = _Range(), _Range(), _Range()

    def after_reset(self, rows: np.ndarray | None) -> None:
        self._ended[:] = False
        self._starts.add(rows)

    def after_step(
        self,
        rows: np.ndarray | None,
        rewards: Any,
        ended: np.ndarray,
        finals: list[Any],
        flag: Flag,
    ) -> None:
        before, self._ended = self._ended, ended.copy()
        has_final = [final is not None for final in finals]
        if self._mode is not Autoreset.SAME_STEP and any(has_final):
            flag(self._fault("its info has a final observation, as in SAME_STEP mode"))
        elif self._mode is Autoreset.SAME_STEP and not all(has_final):
            if self._must_give_final:
                flag(self._fault("an episode ended and the info has no final_obs"))
            else:
                hint = "Put the last observation into infos[i]['terminal_observation']."
                message = "an episode ended and its final observation was lost"
                flag(Fault("api-invalid", "warning", "autoreset_mode", message, hint))
        if self._mode is Autoreset.NEXT_STEP and before.any():
            if (before & ended).any():
                flag(self._fault("a lane ended again on the call that should only reset it"))
            elif (
                self._is_bare
                and np.shape(rewards) == before.shape
                and np.any(np.asarray(rewards)[before])
            ):
                flag(self._fault("a lane got a reward on the call that should only reset it"))
        if rows is not None:
            self._at_end.add(rows[ended & ~before])
            self._after_end.add(rows[before & ~ended])

    def after_lane_reset(self, old: Any, new: Any, lanes: np.ndarray, flag: Flag) -> None:
        is_comparable = self._is_bare and old is not None and new is not None
        if is_comparable and not np.array_equal(old[~lanes], new[~lanes], equal_nan=True):
            flag(self._fault("reset(options={'reset_mask': ...}) changed the other lanes too"))

    def conclude(self, flag: Flag) -> None:
        """An element with one value at every start, such as a clock, shows where the reset was."""
        starts, at_end, after_end = self._starts, self._at_end, self._after_end
        if starts.count < _ENOUGH_STARTS or min(at_end.count, after_end.count) < _ENOUGH_ENDS:
            return
        fixed = starts.low == starts.high
        if self._mode is Autoreset.SAME_STEP:
            if (fixed & after_end.always(starts.low) & at_end.never(starts.low)).any():
                flag(self._fault("lanes show a first observation one call after they end"))
        elif (fixed & at_end.always(starts.low) & after_end.never(starts.low)).any():
            flag(self._fault("lanes show a first observation on the very call that ends them"))

    def _fault(self, evidence: str) -> Fault:
        message = f"expected resets in {self._mode.name} mode, but {evidence}"
        hint = "Set metadata['autoreset_mode'] to the mode that the env really has."
        return Fault("api-invalid", "error", "autoreset_mode", message, hint)


class _Range:
    def __init__(self) -> None:
        self.count = 0
        self.low: Any = np.inf
        self.high: Any = -np.inf

    def add(self, rows: np.ndarray | None) -> None:
        if rows is not None and len(rows):
            self.count += len(rows)
            self.low = np.minimum(self.low, rows.min(axis=0))
            self.high = np.maximum(self.high, rows.max(axis=0))

    def always(self, value: Any) -> Any:
        return (self.low == value) & (self.high == value)

    def never(self, value: Any) -> Any:
        return (value < self.low) | (value > self.high)
