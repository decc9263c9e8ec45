"""Playing episodes on one env, with every per-step rule applied."""

from __future__ import annotations

import itertools
import random
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..._sources.global_random import seed_globals
from ..._sources.results import DISCOUNT_KEY
from ..._sources.tracebacks import ENV_ERRORS
from ..._spaces.errors import SpaceError
from ..._spaces.masks import Allowed
from ..faults import Fault, crash, from_error
from ..measures import Checksums, Range, checksum
from ..subjects import Outcome, Subject
from .actions import ActionSpace

MOST_RECORDED = 20_000  # actions, so that memory does not grow with the budget

Flag = Callable[[Fault], object]  # takes each fault
Guard = Callable[[str, Callable[[], Any], "Trace"], Any]  # runs one named call into the env


@dataclass
class Trace:
    """The record of one run from a seeded reset. For a single env that is one episode."""

    seed: int
    episode: int = 0
    step: int = 0
    actions: list[Any] = field(default_factory=list)
    checksums: array[int] = field(default_factory=lambda: array("I"))  # by call, then by column
    latest_action: Any = None  # in the env's own form
    is_broken: bool = False
    lacks_mask: bool = False  # the latest action was the first, and was chosen without one


class StepRule:
    """A check that sees every reset and step of one env, and reports to `driver.flag`."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver

    def observe(self, trace: Trace, outcome: Outcome, row: list[int]) -> None:
        """Judges one call. `row` has a checksum for each leaf of the observation."""

    def end_run(self) -> None:
        """Follows the last outcome of a trace."""

    def conclude(self) -> Iterable[tuple[Fault, Trace]]:
        """The faults that show only over all the traces, each with one that leads to it."""
        return ()


class Driver:
    """Resets and steps one env, and shows each outcome to the rules."""

    def __init__(
        self, subject: Subject, guard: Guard, flag: Flag, rules: Sequence[type[StepRule]]
    ) -> None:
        self.subject, self.flag, self._guard = subject, flag, guard
        self.space = ActionSpace(subject.actions.structure, subject.outer)
        self.checksums = Checksums(subject.observations, subject.outer)
        self.seen: dict[str, Range] = {}  # by the path of the observation's leaf
        self.has_seen_mask = self.reset_lacks_mask = False
        self.still_steps: int | None = 0  # inside episodes; None once the observation has changed
        self._row: list[int] | None = None
        self.draws_from_globals = False  # random or np.random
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

    def compare(self, trace: Trace, again: Trace, actions: Iterator[Any]) -> Iterator[str | None]:
        """Plays `again`, and after each call names what differs from `trace`, if anything does."""
        columns = [*self.checksums.paths, "reward", "terminated"]
        for _ in self.play(again, actions, judge=False):
            start = again.step * len(columns)
            if not (expected := trace.checksums[start : start + len(columns)]):
                return
            row = again.checksums[start:]
            differing = (
                c for c, now, then in zip(columns, row, expected, strict=True) if now != then
            )
            yield None if row == expected else next(differing)

    def play(
        self, trace: Trace, actions: Iterator[Any], *, judge: bool = True
    ) -> Iterator[Outcome]:
        """Yields after the reset and after each step. Without `judge` it only takes checksums.

        A judged run seeds the global generators, so that its faults can be replayed. Any other
        does so only for an env that takes no seed.
        """
        subject, rng = self.subject, np.random.default_rng([trace.seed, 1])
        call = partial(self._call, trace, judge)
        if judge or not subject.is_seedable:
            seed_globals(trace.seed)
        outcome = call("reset", subject.reset, trace.seed)
        if judge and outcome is not None and trace.episode % 8 == 0:  # and after every episode
            self._check_spaces()
        is_over = False
        while outcome is not None:
            self._observe(trace, outcome, judge)
            ended = outcome.terminated | outcome.truncated
            allowed = self._allowed(outcome, ended, judge) if subject.mask else None
            yield outcome
            # A PyEnvironment gets one step more, which must give FIRST.
            was_over, is_over = is_over, not subject.outer and ended
            if was_over or (is_over and not subject.is_native):
                break
            if (arrays := next(actions, None)) is None:
                break
            trace.lacks_mask = allowed is None and not trace.step
            self.reset_lacks_mask |= trace.lacks_mask
            if allowed is not None and subject.mask is not None:
                arrays = subject.mask.obey(arrays, allowed, rng)
            trace.step += 1
            if judge and trace.step <= MOST_RECORDED:
                trace.actions.append(arrays)
            trace.latest_action = action = subject.decode(arrays)
            before = checksum(action) if judge and type(action) is not int else None
            outcome = call("step", subject.step, action)
            if before is not None and checksum(action) != before:
                self.flag(
                    Fault("action-mutated", "action", "step wrote into its action", "warning")
                )
        trace.is_broken, trace.latest_action = outcome is None, None
        if judge:
            self.draws_from_globals = self.draws_from_globals or has_drawn_since(trace.seed)
            for rule in self._rules:
                rule.end_run()
            if not trace.is_broken:
                self._check_spaces()

    def _call(
        self, trace: Trace, judge: bool, name: str, method: Callable[[Any], Any], argument: Any
    ) -> Outcome | None:
        outcome: Outcome | None = None
        try:
            outcome = self._guard(name, partial(method, argument), trace)
        except ENV_ERRORS as error:
            if isinstance(error, SpaceError) and not self.subject.is_native:
                # The source cannot read the result.
                is_discount = error.path == DISCOUNT_KEY and self.subject.api == "dm_env"
                self.flag(from_error("api-invalid" + "/discount" * is_discount, error))
            else:
                self.flag(crash(name, error, self.subject.env))
        self._take_faults(judge)
        return outcome

    def _take_faults(self, judge: bool) -> None:
        """Takes the faults that the subject has found. Those of a replay are known already."""
        for fault in self.subject.faults if judge else ():
            self.flag(fault)
        self.subject.faults.clear()

    def _check_spaces(self) -> None:
        try:
            self.subject.check_spaces()
        except SpaceError as error:
            self.flag(from_error("space-invalid", error))
        except ENV_ERRORS as error:
            self.flag(crash("observation_space", error, self.subject.env))
        self._take_faults(judge=True)

    def _observe(self, trace: Trace, outcome: Outcome, judge: bool) -> None:
        row = self.checksums.of(outcome.observation)
        for rule in self._rules if judge else ():
            rule.observe(trace, outcome, row)
        if judge and self.still_steps is not None:
            before, self._row, ended = self._row, row, outcome.terminated | outcome.truncated
            if np.any(ended):
                self._row = None
            elif trace.step and before is not None and np.all(outcome.playing):
                self.still_steps = self.still_steps + np.size(ended) if row == before else None
        if trace.step <= MOST_RECORDED:
            ending = outcome.terminated + 2 * outcome.truncated
            trace.checksums.extend([*row, checksum(outcome.reward), checksum(ending)])

    def _allowed(self, outcome: Outcome, ended: Any, judge: bool) -> Allowed | None:
        subject, found = self.subject, None
        try:
            found = subject.find_mask(outcome)
        except ENV_ERRORS as error:
            subject.flag(crash("action_masks", error, subject.env))
        self.has_seen_mask |= found is not None
        allowed = found and subject.allowed(*found, ended)
        self._take_faults(judge)
        return allowed


def has_drawn_since(seed: int) -> bool:
    """Whether a global generator has moved since it was given `seed`. This moves both."""
    following = random.random(), np.random.random()
    seed_globals(seed)
    return following != (random.random(), np.random.random())
