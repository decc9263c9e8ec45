"""Converting the observations of one env or batch, in the order in which they come."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._sources.results import FIRST, LAST
from .memory import Moments, Totals
from .observations import ObservationPlan
from .ops import Nest


class Past(NamedTuple):
    """The stacks and which lanes were LAST. No array is changed in place or handed out."""

    kept: list[np.ndarray]
    was_last: np.ndarray


class Stream:
    """Converts the observations of one env or batch, in the order in which they come."""

    def __init__(self, plan: ObservationPlan, moments: dict[int, Moments], learns: bool) -> None:
        self.plan = plan
        self.moments = moments
        self.learns = learns
        self.is_paused = False  # during `evaluate`
        self.has_memory = bool(moments or plan.stacks)
        self.past: Past | None = None

    @property
    def totals(self) -> list[Totals]:
        """The totals of each normalised leaf."""
        return [moments.totals for moments in self.moments.values()]

    def set_totals(self, totals: list[Totals]) -> None:
        """Replaces the totals of each normalised leaf."""
        for moments, values in zip(self.moments.values(), totals, strict=True):
            moments.set(values)

    def convert(self, step_type: np.ndarray, observation: Nest, *, learn: bool = True) -> Nest:
        """Returns the agent's observation, and with `learn` adds the env's to the statistics."""
        plan, past = self.plan, self.past
        encoded = plan.encode(observation)
        if not self.has_memory:
            return plan.finish(plan.arrange(encoded, self.moments), observation)
        is_last, starts = np.asarray(step_type == LAST), np.asarray(step_type == FIRST)
        idle = None  # the lanes that only repeat their LAST
        if past is not None and np.count_nonzero(past.was_last):
            starts = np.asarray(starts | (past.was_last & ~is_last))
            if np.count_nonzero(repeats := np.asarray(past.was_last & is_last)):
                idle = repeats
        elif past is None and np.count_nonzero(is_last):  # agents that have yet to join
            idle = is_last
        if learn and self.learns and not self.is_paused:
            live = ... if idle is None else ~idle
            self.set_totals([m.with_rows(encoded[i][live]) for i, m in self.moments.items()])
        arrays = plan.arrange(encoded, self.moments)
        kept = []
        for i, stack in enumerate(plan.stacks):
            if past is None:
                values = stack.start(arrays[i])
            else:
                restarts = starts if np.count_nonzero(starts) else None
                values = stack.push(past.kept[i], arrays[i], restarts)
                if idle is not None:
                    values[idle] = stack.renew(past.kept[i], arrays[i])[idle]
            kept.append(values)
            arrays[i] = stack.show(values)
        self.past = Past(kept, is_last)
        return plan.finish(arrays, observation)
