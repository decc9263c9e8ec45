"""Spending the budget of steps: random actions, then each notable one, then each one held."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from .context import Context
from .memory import MemoryAlarm, MemoryMeter
from .rollouts import Driver, Trace

_MOST_BROKEN_IN_A_ROW = 20
_FEWEST_CALLS = 10  # however slow the env is


class Endings:
    """How the episodes ended."""

    def __init__(self) -> None:
        self.terminated: Counter[int] = Counter()  # by episode length
        self.truncated: Counter[int] = Counter()
        self.longest = 0  # also of the episodes that did not end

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
            self.random_traces.append(trace)
            broken = broken + 1 if trace.is_broken else 0
            if broken >= _MOST_BROKEN_IN_A_ROW:
                break
        swept, held = space.notable()
        sweep, left = iter(swept), len(swept)
        while left > 0 and self._has_time(0.4):
            left -= self._play(sweep, left, 0.4).step or len(swept)
        for done, action in enumerate(held):
            room = max((budget - self.steps) // (len(held) - done), budget // (4 * len(held)), 1)
            if self._has_time(0.6):
                self._play(itertools.repeat(action), room, 0.4 + 0.2 * (done + 1) / len(held))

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

    def _play(self, actions: Iterator[Any], most: int, time_share: float) -> Trace:
        trace = Trace(self._next_seed(), self.runs)
        outer = self.driver.subject.outer
        began: Any = np.zeros(outer, np.int64)
        stop = False

        def limited() -> Iterator[Any]:
            while trace.step < most and not stop:
                yield next(actions, None)

        for outcome in self.driver.play(trace, limited()):
            if not trace.step:
                self._check_memory()
            else:
                self.steps += 1
            ended = outcome.terminated | outcome.truncated
            if outer and trace.step and ended.any():
                for lane in np.flatnonzero(ended):
                    self.endings.add(int(trace.step - began[lane]), bool(outcome.terminated[lane]))
                began[ended] = trace.step + self.driver.subject.calls_between_episodes
            elif not outer and ended:
                self.endings.add(trace.step, bool(outcome.terminated))
                began = np.array(trace.step + 1)
            stop = self.memory.is_alarming() or not self._has_time(time_share)
            if not self.steps % 256:
                self._context.monitor.send("progress", 0.7 * min(self.steps / self._budget, 1))
        self.endings.longest = max(self.endings.longest, int(trace.step - began.min()))
        self.has_broken_runs |= trace.is_broken
        self.runs += 1
        self._context.collector.remember(trace)
        return trace
