"""What an adapted env remembers from one observation to the next."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .normalizing import Moments, Totals
from .observations import ObservationPlan
from .ops import NUMPY, Nest

_FIRST, _LAST = 0, 2


class Past(NamedTuple):
    """No array in it is ever changed in place, or handed out."""

    kept: list[np.ndarray]
    was_last: np.ndarray


class Stream:
    """Converts the observations of one env or batch, in the order in which they come."""

    def __init__(self, plan: ObservationPlan, moments: dict[int, Moments], learns: bool) -> None:
        self.plan = plan
        self.moments = moments
        self.learns = learns
        self.is_paused = False  # while a policy is judged
        self.has_memory = bool(moments or plan.stacks)
        self.past: Past | None = None

    @property
    def totals(self) -> list[Totals]:
        return [moments.totals for moments in self.moments.values()]

    def set_totals(self, totals: list[Totals]) -> None:
        for moments, values in zip(self.moments.values(), totals, strict=True):
            moments.set(values)

    def convert(self, step_type: np.ndarray, observation: Nest, *, learn: bool = True) -> Nest:
        plan, past = self.plan, self.past
        encoded = plan.encode(observation)
        if not self.has_memory:
            return plan.finish(plan.arrange(encoded, self.moments), observation)
        is_last, starts = np.asarray(step_type == _LAST), np.asarray(step_type == _FIRST)
        silent = None  # the lanes that only repeat their LAST
        if past is not None and np.count_nonzero(past.was_last):
            starts = np.asarray(starts | (past.was_last & ~is_last))
            if np.count_nonzero(repeats := np.asarray(past.was_last & is_last)):
                silent = repeats
        elif past is None and np.count_nonzero(is_last):  # agents that have yet to join
            silent = is_last
        if learn and self.learns and not self.is_paused:
            live = ... if silent is None else ~silent
            self.set_totals([m.with_rows(encoded[i][live]) for i, m in self.moments.items()])
        arrays = plan.arrange(encoded, self.moments)
        kept = []
        for i, stack in enumerate(plan.stacks):
            if past is None:
                values = stack.start(arrays[i])
            else:
                restarts = starts if np.count_nonzero(starts) else None
                values = stack.push(past.kept[i], arrays[i], restarts)
                if silent is not None:
                    values = NUMPY.by_lane(silent, stack.renew(past.kept[i], arrays[i]), values)
            kept.append(values)
            arrays[i] = stack.show(values)
        self.past = Past(kept, is_last)
        return plan.finish(arrays, observation)
