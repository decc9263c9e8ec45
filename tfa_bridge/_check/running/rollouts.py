"""Playing episodes on one env, with every per-step rule applied."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..rules.observations import AliasRule, Checksums, ObservationRules, Ranges, checksum
from .faults import Fault, Flag, crash
from .plans import ActionSpace, Allowed
from .subjects.base import Outcome, Subject
from .subjects.signals import read_mask

MOST_RECORDED = 20_000  # actions, so that memory does not grow with the budget

Run = tuple[int, list[Any]]  # a seed, and actions as arrays

# Runs one call into the user's code: (name, trace, action, function, argument).
Guard = Callable[[str, "Trace", Any, Callable[[Any], Any], Any], Any]


@dataclass
class Trace:
    """One run from a seeded reset. For a single env that is one episode."""

    seed: int
    episode: int = 0
    step: int = 0
    actions: list[Any] = field(default_factory=list)
    checksums: array[int] = field(default_factory=lambda: array("I"))
    is_broken: bool = False
    lacks_mask: bool = False  # the latest action was chosen without one


class Driver:
    def __init__(
        self, subject: Subject, guard: Guard, flag: Flag, seen: Ranges | None = None
    ) -> None:
        self.subject = subject
        self.space = ActionSpace(subject.actions.structure, subject.outer)
        self.has_seen_mask = False
        self._guard = guard
        self._flag = flag
        codec, outer, exact = subject.observations, subject.outer, subject.is_native
        self._checksums = Checksums(codec, outer)
        self._rules = ObservationRules(
            codec, outer, flag, {} if seen is None else seen, exact=exact
        )
        self._aliases = AliasRule(self._checksums, flag, exact=exact)
        self.columns = [*self._checksums.paths, "reward", "terminated"]

    def play(
        self, trace: Trace, actions: Iterator[Any], *, judge: bool = True
    ) -> Iterator[Outcome]:
        """Yields after the reset and after each step. Without `judge` it only takes checksums."""
        subject, flag = self.subject, self._flag if judge else discard
        rng = np.random.default_rng([trace.seed, 1])
        outcome = self._call("reset", trace, None, trace.seed, flag)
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
            if allowed is not None:
                arrays = self.space.obey(arrays, allowed, rng)
            trace.step += 1
            if judge and trace.step <= MOST_RECORDED:
                trace.actions.append(arrays)
            outcome = self._step(trace, subject.decode(arrays), flag)
        trace.is_broken = outcome is None
        if judge:
            self._aliases.look_again()
            if not trace.is_broken:
                subject.check_spaces(flag)

    def _step(self, trace: Trace, action: Any, flag: Flag) -> Outcome | None:
        before = None if type(action) is int else checksum(action)
        outcome = self._call("step", trace, action, action, flag)
        if before is not None and checksum(action) != before:
            hint = "Work on a copy: action = np.clip(action, low, high), not out=action or *=."
            flag(Fault("action-mutated", "warning", "action", "step wrote into its action", hint))
        return outcome

    def _call(
        self, name: str, trace: Trace, action: Any, argument: Any, flag: Flag
    ) -> Outcome | None:
        subject, is_step = self.subject, name == "step"
        try:
            call = subject.call_step if is_step else subject.call_reset
            result = self._guard(name, trace, action, call, argument)
        except (Exception, SystemExit) as error:
            self._flag(crash(name, error, subject.env))
            return None
        return subject.read_step(result, flag) if is_step else subject.read_reset(result, flag)

    def _observe(self, trace: Trace, outcome: Outcome, judge: bool) -> None:
        if judge:
            row = self._rules.of(outcome.observation)
            self._aliases.hold(outcome.observation, row, is_first=not trace.step)
            for observation in outcome.extra_observations:
                self._rules.of(observation, ())
        else:
            row = self._checksums.of(outcome.observation)
        trace.checksums.extend(row)
        trace.checksums.append(checksum(outcome.reward))
        trace.checksums.append(checksum(outcome.terminated + 2 * outcome.truncated))

    def _mask(self, outcome: Outcome, ended: Any, flag: Flag) -> Allowed | None:
        if self.space.sizes is None:
            return None
        try:
            found = self.subject.find_mask(outcome)
        except Exception as error:
            flag(crash("action_masks", error, self.subject.env))
            return None
        if found is None:
            return None
        self.has_seen_mask = True
        return read_mask(found[1], found[0], self.space.sizes, self.subject.outer, ended, flag)


def discard(fault: Fault) -> None:
    pass
