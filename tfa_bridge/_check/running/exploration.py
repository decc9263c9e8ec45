"""Spending the budget of steps: random actions, then each notable one, then each one held."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..._sources.layers import has_timed_out
from ..._spaces import nest
from ..faults import Fault
from ..measures import Histogram, Range
from ..report import Spread
from ..subjects import Outcome, Subject
from .context import Context
from .driver import MOST_RECORDED, Trace
from .memory import MemoryAlarm, MemoryMeter

_MOST_BROKEN_IN_A_ROW = 20
_MOST_TRACES = 500
_MOST_STORED = 12_000  # actions: about what the default budget plays at random
_PLAIN = frozenset({float, int, np.float64, np.float32})
_FEWEST_CALLS = 10  # however slow the env is


class Statistics:
    """The rewards, returns, lengths and endings of the episodes, over all lanes.

    The parts of a vector reward are tallied together, and so are those of its return.
    """

    def __init__(self, subject: Subject) -> None:
        self.rewards, self.returns, self.lengths = Histogram(), Histogram(), Histogram()
        self.terminated, self.truncated = Counter[int](), Counter[int]()  # by episode length
        self.steps = self.episodes = 0
        self.longest = 0  # also of the episodes that did not end
        self.by_inner_limit = 0  # truncations by a time limit among the env's wrappers
        self.returns_differ = False
        self._subject, self._lanes = subject, math.prod(subject.outer)
        self._parts = sum(leaf.size for leaf in nest.leaves(subject.reward_structure))
        self._first_return: list[float] = []
        self._lengths = np.zeros(self._lanes, int)
        self.restart()

    def restart(self) -> None:
        """Drops the episodes that have not ended."""
        self.longest = max(self.longest, int(self._lengths.max()))
        self._sums, self._lengths[:] = np.zeros((self._lanes, self._parts)), 0

    def add(self, outcome: Outcome) -> None:
        """Counts one step, in the lanes for which it belongs to an episode."""
        reward, is_running = outcome.reward, not self._subject.outer and outcome.playing
        is_plain = is_running and self._parts == 1 and type(reward) in _PLAIN and abs(reward) < 1e38
        if is_plain and not (outcome.terminated or outcome.truncated):  # most steps, made quick
            self.steps += 1
            self._lengths[0] += 1
            self._sums[0, 0] += reward
            self.rewards.add([reward])
            return
        playing = np.reshape(outcome.playing, -1)
        self.steps += int(np.count_nonzero(playing))
        self._lengths += playing
        with suppress(Exception), np.errstate(all="ignore"):  # reward-invalid says what is wrong
            parts = nest.flatten(self._subject.reward_structure, outcome.reward, "reward")
            columns = [np.asarray(part, float).reshape(self._lanes, -1) for part in parts]
            rewards = np.concatenate(columns, axis=1).reshape(self._sums.shape)[playing]
            self.rewards.add(rewards.ravel().tolist())
            self._sums[playing] += rewards
        for lane in (playing & (outcome.terminated | outcome.truncated)).nonzero()[0]:
            self._end(lane, np.reshape(outcome.terminated, -1)[lane])

    def _end(self, lane: int, terminated: bool) -> None:
        length, total = int(self._lengths[lane]), self._sums[lane].tolist()
        self.episodes, self.longest = self.episodes + 1, max(self.longest, length)
        (self.terminated if terminated else self.truncated)[length] += 1
        self.by_inner_limit += not terminated and has_timed_out(self._subject.env)
        self._first_return = self._first_return or total
        self.returns_differ |= not all(map(math.isclose, total, self._first_return))
        self.returns.add(total)
        self.lengths.add([length])
        self._sums[lane] = self._lengths[lane] = 0

    def ranges(self) -> dict[str, Spread]:
        by_name = {"reward": self.rewards, "return": self.returns, "episode length": self.lengths}
        return {name: spread for name, values in by_name.items() if (spread := values.spread())}


class Exploration:
    """Plays the main env, and keeps what the rules judge afterwards."""

    def __init__(self, context: Context) -> None:
        self.context, self.driver = context, context.main
        self.statistics = Statistics(context.subject)
        self.memory = MemoryMeter(context.env)
        self.random_traces: list[Trace] = []
        self.seen_at_random: dict[str, Range] = {}  # before any action was held
        self.rewards_at_random: Spread | None = None
        self.calls = self.runs = self._recorded = self._stored = 0
        self.has_broken_runs = False
        self._first_seed = context.settings.seed * 100_003 % 2**30
        steps = context.settings.steps
        self._budget = max(steps // 4, 1) if context.subject.outer else steps

    def run(self) -> None:
        """Spends the budget."""
        space, budget = self.driver.space, self._budget
        share, broken = max(budget // 2, 1), 0
        # A batch has no end of its own.
        longest = max(share // 2, 1) if self.driver.subject.outer else share
        while self.calls < share and self.runs < max(budget // 80, 3) and self._has_time(0.3):
            # An episode that has begun may pass the share, so that its last step is seen.
            trace = self._play(space.random(self._first_seed + self.runs), longest, 0.3)
            self._keep(trace)
            broken = broken + 1 if trace.is_broken else 0
            if broken >= _MOST_BROKEN_IN_A_ROW:
                break
        self.seen_at_random = dict(self.driver.seen)
        self.rewards_at_random = self.statistics.rewards.spread()
        swept, held = space.notable()
        sweep, left = iter(swept), len(swept)
        while left > 0 and self._has_time(0.4):
            left -= self._play(sweep, left, 0.4).step or len(swept)
        for done, action in enumerate(held):
            room = max((budget - self.calls) // (len(held) - done), budget // (4 * len(held)), 1)
            if self._has_time(0.6):
                self._play(itertools.repeat(action), room, 0.4 + 0.2 * (done + 1) / len(held))

    def replay(self, episodes: Sequence[tuple[int, Collection[Any]]]) -> None:
        """Plays these episodes in place of exploring."""
        for seed, actions in episodes:
            arrays = [*map(self.driver.space.from_plain, actions)]
            played = self._play(iter(arrays), len(arrays), np.inf, seed).step
            if played < len(arrays) and arrays[played] is None:
                message = f"action {played + 1} of seed {seed} does not fit the action space"
                self.context.add(Fault("api-invalid/replay", "replay", message))

    def conclude(self) -> None:
        """Adds the faults that show only over all the runs, and drops those that they explain."""
        context, entries = self.context, self.context.entries
        context.subject.conclude()
        while context.subject.faults:
            context.add(context.subject.faults.pop())
        for fault, trace in self.driver.conclude():
            if context.add(fault, trace):  # a lossy cast, so the advice to make it is wrong
                entries.pop(Fault("obs-dtype/cast", fault.path, "", "warning").key, None)
        if not self.driver.has_seen_mask:
            reason = "the env gives no 'action_mask' key and has no action_masks() method"
            if context.subject.mask is None:
                reason = "the action is not discrete"
            elif not self.driver.seen:
                reason = "no observation could be read"
            context.skip(["mask-invalid"], reason)
            return
        # Old Gym's reset gives no info, so an env may refuse a first action through no fault.
        crashes = {key: entry for key, entry in entries.items() if entry.fault.kind == "crash/step"}
        excused = [key for key, entry in crashes.items() if entry.always_lacked_mask]
        for key in excused:
            del entries[key]
        # A batch also starts episodes in the middle of a run, so there the crash is kept.
        if excused or (crashes and context.subject.outer and self.driver.reset_lacks_mask):
            message = "step gives a mask but reset does not, and the env refused an action"
            context.add(Fault("mask-invalid/reset", "reset", message, "note"))

    def sample_memory(self) -> None:
        """Resets the env, and measures it."""
        for _ in self.driver.play(Trace(self._first_seed), iter(()), judge=False):
            self._measure_memory(force=True)

    def check_memory(self) -> None:
        """Flags memory that grows steadily."""
        self.sample_memory()
        if not self.memory.has_trend:
            self.context.skip(["memory-growth"], "too few steps and resets to see a trend")
        elif fault := self.memory.steady_growth():
            self.context.add(fault)

    def _keep(self, trace: Trace) -> None:
        """Keeps the first, the longest and the latest traces, as many as there is room for."""
        traces = self.random_traces
        traces.append(trace)
        while len(traces) > 3 and (
            len(traces) > _MOST_TRACES
            or (self.calls > MOST_RECORDED and sum(kept.step for kept in traces) > MOST_RECORDED)
        ):
            del traces[2 if traces[1] is max(traces, key=lambda kept: kept.step) else 1]

    def _has_time(self, share: float) -> bool:
        return self.calls + self.runs < _FEWEST_CALLS or self.context.has_time(share)

    def _measure_memory(self, *, force: bool = False) -> None:
        if fault := self.memory.after_reset(force=force):
            self.context.add(fault)
            raise MemoryAlarm

    def _play(
        self, actions: Iterator[Any], most: int, time_share: float, seed: int | None = None
    ) -> Trace:
        trace = Trace(self._first_seed + self.runs if seed is None else seed, self.runs)
        stop = False

        def limited() -> Iterator[Any]:
            while trace.step < most and not stop:
                yield next(actions, None)

        for outcome in self.driver.play(trace, limited()):
            if trace.step:
                self.calls += 1
                self.statistics.add(outcome)
            else:
                self._measure_memory()
            stop = self.memory.is_alarming() or not self._has_time(time_share)
            if not self.calls % 256:
                self.context.watchdog.send("progress", 0.7 * min(self.calls / self._budget, 1))
        self.statistics.restart()
        self.has_broken_runs |= trace.is_broken
        self.runs += 1
        self._recorded += trace.step + 1
        self._stored += len(set(map(id, trace.actions))) + 1  # a held action is stored once
        if self._recorded <= MOST_RECORDED and self._stored <= _MOST_STORED:
            self.context.history.append((trace.seed, trace.actions))
        trace.actions = []
        return trace
