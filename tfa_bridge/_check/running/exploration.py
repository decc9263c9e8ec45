"""Spending the budget of steps: random actions, then each notable one, then each one held."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._spaces import nest
from ..._spaces.errors import show
from ..report.model import Spread
from .context import Context
from .memory import MemoryAlarm, MemoryMeter
from .rollouts import MOST_RECORDED, Driver, Ranges, Trace
from .tallies import Scores

_MOST_BROKEN_IN_A_ROW = 20
_MOST_TRACES = 500
_FEWEST_CALLS = 10  # however slow the env is


class Endings:
    """How the episodes ended."""

    def __init__(self) -> None:
        self.terminated: Counter[int] = Counter()  # by episode length
        self.truncated: Counter[int] = Counter()
        self.longest = 0  # also of the episodes that did not end
        self.by_inner_limit = 0  # truncations by a time limit among the env's wrappers

    @property
    def count(self) -> int:
        return self.terminated.total() + self.truncated.total()

    def add(self, length: int, terminated: bool) -> None:
        (self.terminated if terminated else self.truncated)[length] += 1
        self.longest = max(self.longest, length)


class Exploration:
    """Plays the main env, and keeps what the rules judge afterwards."""

    def __init__(self, context: Context, driver: Driver) -> None:
        self.driver = driver
        self.endings = Endings()
        self.memory = MemoryMeter(driver.subject.env)
        self.random_traces: list[Trace] = []
        self.scores = Scores(driver.subject.reward_structure, driver.subject.outer)
        self.seen_at_random: Ranges = {}  # before any action was held
        self.rewards_at_random: Spread | None = None
        self.steps = self.runs = 0
        self.has_broken_runs = False
        self._context = context
        self._first_seed = context.settings.seed * 100_003 % 2**30
        self._budget = 1

    def run(self, budget: int) -> None:
        space, outer = self.driver.space, self.driver.subject.outer
        self._budget = budget = max(budget // 4, 1) if outer else budget
        share, broken = max(budget // 2, 1), 0
        longest = max(share // 2, 1) if outer else share  # a batch has no end of its own
        while self.steps < share and self.runs < max(budget // 80, 3) and self._has_time(0.3):
            # An episode that has begun may pass the share, so that its last step is seen.
            trace = self._play(space.random(self._next_seed()), longest, 0.3)
            self._keep(trace)
            broken = broken + 1 if trace.is_broken else 0
            if broken >= _MOST_BROKEN_IN_A_ROW:
                break
        self.seen_at_random = dict(self.driver.seen)
        self.rewards_at_random = self.scores.rewards.spread()
        swept, held = space.notable()
        sweep, left = iter(swept), len(swept)
        while left > 0 and self._has_time(0.4):
            left -= self._play(sweep, left, 0.4).step or len(swept)
        for done, action in enumerate(held):
            room = max((budget - self.steps) // (len(held) - done), budget // (4 * len(held)), 1)
            if self._has_time(0.6):
                self._play(itertools.repeat(action), room, 0.4 + 0.2 * (done + 1) / len(held))

    def replay(self, episodes: Sequence[tuple[int, Sequence[Any]]]) -> None:
        """Plays these episodes in place of exploring, each as far as its actions fit the spec."""
        for episode in episodes:
            if not (nest.is_sequence(episode) and len(episode) == 2):
                raise ValueError(f"replay: expected (seed, actions), found {show(episode)}.")
            actions = map(self.driver.space.from_plain, episode[1])
            self._play(actions, len(episode[1]), np.inf, episode[0])

    def _keep(self, trace: Trace) -> None:
        """The first, the longest and the latest, so that memory does not grow with the budget."""
        traces = self.random_traces
        traces.append(trace)
        if self.steps <= MOST_RECORDED // 2 and len(traces) <= _MOST_TRACES:
            return
        longest = max(traces, key=lambda kept: kept.step)
        while len(traces) > 3 and (
            len(traces) > _MOST_TRACES or sum(kept.step for kept in traces) > MOST_RECORDED
        ):
            del traces[2 if traces[1] is longest else 1]

    def sample_memory(self) -> None:
        for _ in self.driver.play(Trace(self._first_seed), iter(()), judge=False):
            self._check_memory(force=True)

    def _next_seed(self) -> int:
        return self._first_seed + self.runs

    def _has_time(self, share: float) -> bool:
        return self.steps + self.runs < _FEWEST_CALLS or self._context.has_time(share)

    def _check_memory(self, *, force: bool = False) -> None:
        if fault := self.memory.after_reset(force=force):
            self._context.collector.add(fault)
            raise MemoryAlarm

    def _play(
        self, actions: Iterator[Any], most: int, time_share: float, seed: int | None = None
    ) -> Trace:
        trace = Trace(self._next_seed() if seed is None else seed, self.runs)
        subject, scores = self.driver.subject, self.scores
        outer, has_ended = subject.outer, False
        scores.start()
        began: Any = np.zeros(outer, np.int64)
        stop = False

        def limited() -> Iterator[Any]:
            while trace.step < most and not stop:
                yield next(actions, None)

        for outcome in self.driver.play(trace, limited()):
            if outcome.starting is not None:
                began[outcome.starting] = trace.step
            if not trace.step:
                self._check_memory()
            else:
                self.steps += 1
                if outer:
                    scores.add(outcome.reward, began < trace.step)
                elif not has_ended:
                    scores.add(outcome.reward)
            ended = outcome.terminated | outcome.truncated
            if outer and trace.step and ended.any():
                for lane in np.flatnonzero(ended).tolist():
                    self._end(int(trace.step - began[lane]), outcome.terminated[lane], lane)
                began[ended] = trace.step + subject.calls_between_episodes
            elif not outer and ended:
                self._end(trace.step - int(began), outcome.terminated)
                has_ended = subject.calls_between_episodes > 0
                began = np.array(trace.step + subject.calls_between_episodes)
            stop = self.memory.is_alarming() or not self._has_time(time_share)
            if not self.steps % 256:
                self._context.monitor.send("progress", 0.7 * min(self.steps / self._budget, 1))
        self.endings.longest = max(self.endings.longest, int(trace.step - began.min()))
        self.has_broken_runs |= trace.is_broken
        self.runs += 1
        self._context.collector.remember(trace)
        return trace

    def _end(self, length: int, terminated: Any, lane: int = 0) -> None:
        self.endings.add(length, bool(terminated))
        self.scores.end(length, lane)
        if not terminated:
            self.endings.by_inner_limit += bool(self.driver.subject.has_reached_inner_limit())
