"""Final observations under SAME_STEP, where the source shows the next episode's first instead."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._episodes.codecs import Codecs
from .._episodes.outcomes import TERMINATED
from .._sources.infos import final_observation, lane_info
from .._sources.protocol import VectorSource
from .._spaces import nest
from .._spaces.errors import SpaceError, warn
from .._spaces.leaf import Leaf

LOST_FINAL = (
    "the final observation is lost: LAST repeats the observation before it, and has discount 0 "
    "even after a time-out"
)


class FinalObservations:
    def __init__(self, source: VectorSource, codecs: Codecs, has_warned_of_loss: bool) -> None:
        self._source = source
        self._codec = codecs.observations
        self._has_warned_of_loss = has_warned_of_loss
        self._previous: list[np.ndarray] = []
        self._leaves: list[Leaf] = nest.leaves(self._codec.structure)
        # What a reset could write over: each array, or a whole dict of numbers.
        self._suspects = [[i] for i, leaf in enumerate(self._leaves) if leaf.shape]
        if not self._suspects and not isinstance(self._codec.structure, Leaf):
            self._suspects = [list(range(len(self._leaves)))]
        if not source.abilities.may_spoil_final_observation:
            self._suspects = []

    def remember(self, observations: Any) -> None:
        self._previous = [array.copy() for array in nest.leaves(observations)]

    def recover(self, observations: Any, outcomes: Any, lanes: np.ndarray, infos: Any) -> None:
        """Writes the final observations of `lanes` into `observations`."""
        arrays = nest.leaves(observations)
        for lane in np.flatnonzero(lanes).tolist():
            final = final_observation(lane_info(infos, lane, len(lanes)))
            if final is None:
                values = [array[lane] for array in self._previous]
                outcomes[lane] = TERMINATED  # so that nothing is learnt from the stand-in
                if not self._has_warned_of_loss:
                    self._has_warned_of_loss = True
                    warn(f"{self._source.name}: its info has no final_obs, so {LOST_FINAL}.")
            else:
                try:
                    values = nest.leaves(self._codec.encode(final))
                except SpaceError as error:
                    raise error.in_lane(lane) from None
                self._look_for_spoiling(values, arrays, lane)
            for array, value in zip(arrays, values, strict=True):
                array[lane] = value

    def _look_for_spoiling(self, finals: list[Any], firsts: list[Any], lane: int) -> None:
        """One final observation that differs from the next first one clears a suspect."""

        def equals(batch: list[Any], places: list[int]) -> bool:
            return all(np.array_equal(finals[i], batch[i][lane]) for i in places)

        self._suspects = [places for places in self._suspects if equals(firsts, places)]
        if spoilt := [places for places in self._suspects if not equals(self._previous, places)]:
            self._suspects = []
            warn(
                f"{self._leaves[spoilt[0][0]].path}: the final observation from "
                f"{self._source.name} equals the next episode's first. If the env reuses its "
                "buffer, the reset has written over it and LAST is wrong: return a copy from "
                "step, or use NEXT_STEP or tfa_bridge.load_batch."
            )
