"""Converting the observations of one env or batch, in the order in which they come."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._sources.results import FIRST, LAST
from .._spaces.rewards import FLOAT32_MAX
from .memory import Moments, Totals
from .observations import ObservationPlan
from .ops import Nest

# A step changes the statistics of the second encoding so little that it may wait for others.
_MOST_WAITING, _WAITING_SHARE = 32, 1 / 64  # in calls, and of the count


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
        self._waiting: list[list[np.ndarray]] = []

    @property
    def totals(self) -> list[Totals]:
        """The totals of each normalised leaf."""
        return [moments.totals for moments in self.moments.values()]

    def set_totals(self, totals: list[Totals]) -> None:
        """Replaces the totals of each normalised leaf."""
        for moments, values in zip(self.moments.values(), totals, strict=True):
            moments.set(values)
        self._waiting = []

    def _learn(self, arrays: list[np.ndarray]) -> None:
        """Adds an array for each normalised leaf to its statistics, now or with the next few."""
        moments, waiting = self.moments.values(), self._waiting
        if self.plan.options.encoding > 1 and all(np.vdot(x, x) < FLOAT32_MAX for x in arrays):
            first = next(iter(moments))
            waiting.append(arrays)
            rows = len(waiting) * arrays[0].size / first.leaf.size
            if len(waiting) < _MOST_WAITING and rows < _WAITING_SHARE * first.totals[0]:
                return
            arrays = [np.concatenate(column, axis=None) for column in zip(*waiting, strict=True)]
        self.set_totals([each.with_rows(x) for each, x in zip(moments, arrays, strict=True)])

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
        if learn and self.learns and self.moments and not self.is_paused:
            live = ... if idle is None else ~idle
            self._learn([encoded[i][live] for i in self.moments])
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
