"""Playing episodes on one env, with every per-step rule applied."""

from __future__ import annotations

import itertools
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..._sources.global_random import seed_globals
from ..._spaces.masks import Allowed
from .checksums import Checksums, checksum, has_drawn_since
from .faults import ENV_ERRORS, Fault, Flag, crash
from .plans import ActionSpace
from .subjects.base import Outcome, Subject
from .subjects.signals import read_mask

MOST_RECORDED = 20_000  # actions, so that memory does not grow with the budget

Run = tuple[int, list[Any]]  # a seed, and actions as arrays
Ranges = dict[str, tuple[np.ndarray, np.ndarray]]  # the least and greatest values, by path
Guard = Callable[[str, Callable[[], Any], "Trace"], Any]  # runs one named call into the env
StepRules = Sequence[type["StepRule"]]


@dataclass
class Trace:
    """One run from a seeded reset. For a single env that is one episode."""

    seed: int
    episode: int = 0
    step: int = 0
    actions: list[Any] = field(default_factory=list)
    checksums: array[int] = field(default_factory=lambda: array("I"))
    latest_action: Any = None  # in the env's own form
    is_broken: bool = False
    lacks_mask: bool = False  # the latest action was chosen without one


class StepRule:
    """A check that sees every reset and step of one env, and reports to `driver.flag`."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver

    def observe(self, trace: Trace, outcome: Outcome, row: list[int]) -> None:
        """`row` has a checksum for each leaf of the observation."""

    def end_run(self) -> None:
        """Follows the last outcome of a trace."""

    def conclude(self) -> Iterable[tuple[Fault, Trace]]:
        """The faults that show only over all the traces, each with one that leads to it."""
        return ()


class Driver:
    """Resets and steps one env, and shows each outcome to the rules."""

    def __init__(self, subject: Subject, guard: Guard, flag: Flag, rules: StepRules) -> None:
        self.subject = subject
        self.flag = flag
        self.space = ActionSpace(subject.actions.structure, subject.outer)
        self.checksums = Checksums(subject.observations, subject.outer)
        self.columns = [*self.checksums.paths, "reward", "terminated"]
        self.seen: Ranges = {}
        self.has_seen_mask = False
        self.draws_from_globals = False  # random or np.random
        self.reset_gives_info = False
        self._guard = guard
        self._rules = [rule(self) for rule in rules]

    def random_actions(self, seed: int, count: int) -> Iterator[Any]:
        return itertools.islice(self.space.random(seed), count)

    def conclude(self) -> list[tuple[Fault, Trace]]:
        return [found for rule in self._rules for found in rule.conclude()]

    def finish(self, trace: Trace, actions: Iterable[Any], *, judge: bool = True) -> Trace:
        """Plays to the end, for a caller that has no use for the outcomes."""
        for _ in self.play(trace, iter(actions), judge=judge):
            pass
        return trace

    def play(
        self, trace: Trace, actions: Iterator[Any], *, judge: bool = True
    ) -> Iterator[Outcome]:
        """Yields after the reset and after each step. Without `judge` it only takes checksums.

        A judged run seeds the global generators, so that its faults can be replayed.
        """
        subject, flag = self.subject, self.flag if judge else discard
        rng = np.random.default_rng([trace.seed, 1])
        if judge:
            seed_globals(trace.seed)
        outcome = self._call("reset", trace, flag)
        if judge and outcome is not None and trace.episode % 8 == 0:  # and after every episode
            subject.check_spaces(flag)
        is_over = False
        while outcome is not None:
            self._observe(trace, outcome, judge)
            ended = outcome.terminated | outcome.truncated
            allowed = self._mask(outcome, ended, flag)
            yield outcome
            if is_over:
                break
            if not subject.outer and ended:
                if not subject.is_native:
                    break
                is_over = True  # one step more, which must give FIRST
            arrays = next(actions, None)
            if arrays is None:
                break
            trace.lacks_mask = allowed is None
            if allowed is not None and subject.mask is not None:
                arrays = subject.mask.obey(arrays, allowed, rng)
            trace.step += 1
            if judge and trace.step <= MOST_RECORDED:
                trace.actions.append(arrays)
            outcome = self._step(trace, subject.decode(arrays), flag)
        trace.is_broken, trace.latest_action = outcome is None, None
        if judge:
            self.draws_from_globals = self.draws_from_globals or has_drawn_since(trace.seed)
            for rule in self._rules:
                rule.end_run()
            if not trace.is_broken:
                subject.check_spaces(flag)

    def _step(self, trace: Trace, action: Any, flag: Flag) -> Outcome | None:
        before = None if type(action) is int else checksum(action)
        trace.latest_action = action
        outcome = self._call("step", trace, flag)
        if before is not None and checksum(action) != before:
            hint = "Work on a copy: action = np.clip(action, low, high), not out=action or *=."
            flag(Fault("action-mutated", "warning", "action", "step wrote into its action", hint))
        return outcome

    def _call(self, name: str, trace: Trace, flag: Flag) -> Outcome | None:
        subject, is_step = self.subject, name == "step"
        call = subject.call_step if is_step else subject.call_reset
        argument = trace.latest_action if is_step else trace.seed
        try:
            result = self._guard(name, partial(call, argument), trace)
        except ENV_ERRORS as error:
            self.flag(crash(name, error, subject.env))
            return None
        try:
            outcome = (
                subject.read_step(result, flag) if is_step else subject.read_reset(result, flag)
            )
        except SystemExit as error:  # reading may call the env too, for its info
            self.flag(crash("get_info", error, subject.env))
            return None
        if not is_step and outcome is not None:
            self.reset_gives_info = outcome.observation is not result
        return outcome

    def _observe(self, trace: Trace, outcome: Outcome, judge: bool) -> None:
        row = self.checksums.of(outcome.observation)
        if judge:
            for rule in self._rules:
                rule.observe(trace, outcome, row)
        if judge and trace.step > MOST_RECORDED:
            return
        trace.checksums.extend(row)
        trace.checksums.append(checksum(outcome.reward))
        trace.checksums.append(checksum(outcome.terminated + 2 * outcome.truncated))

    def _mask(self, outcome: Outcome, ended: Any, flag: Flag) -> Allowed | None:
        if (mask := self.subject.mask) is None:
            return None
        try:
            found = self.subject.find_mask(outcome)
        except ENV_ERRORS as error:
            flag(crash("action_masks", error, self.subject.env))
            return None
        if found is None:
            return None
        self.has_seen_mask = True
        return read_mask(mask, *found, self.subject.outer, ended, flag)


def discard(fault: Fault) -> None:
    """A `Flag` for runs whose faults are known already."""
