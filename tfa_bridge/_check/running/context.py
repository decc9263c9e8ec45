"""What the parts of one check share: its envs, its clock and its findings."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from ..._sources.global_random import seed_globals
from ..._sources.layers import innermost
from ..._spaces.describe import SpaceOptions
from ..report.model import Reproducer
from .checksums import has_drawn_since
from .collector import Collector, Entry
from .faults import ENV_ERRORS, Fault, Flag
from .literals import literal
from .monitor import Monitor
from .reproducers import Episode, ReplayTemplate
from .rollouts import Driver, Run, StepRules, Trace, discard
from .settings import Settings
from .subjects import open_subject
from .subjects.base import Subject
from .targets import Target

_MAKE_SECONDS = 30.0  # constructors load assets, so they get at least this
_GUESSED_SIZE = 8


class Context:
    """Every call into the user's code goes through `guard` or `guard_slow`."""

    subject: Subject  # the main env, once it is open

    def __init__(
        self,
        target: Target,
        settings: Settings,
        monitor: Monitor,
        rules: StepRules,
        advice: tuple[str, ...],
    ) -> None:
        self.target = target
        self.settings = settings
        self.monitor = monitor
        self.env = target.instance
        self.options = SpaceOptions(max_size=settings.max_size, guess_size=_GUESSED_SIZE)
        self.collector = Collector(settings.ignore, advice)
        self.skip = self.collector.skip
        self.calls = 0
        self.ran_out_of_time = False
        self.making_draws = False  # whether the constructor draws from the global generators
        self.main: Driver | None = None  # the one that explores
        self._rules = rules
        self._trace: Trace | None = None  # of the call in progress, or else of the latest
        self._started = time.monotonic()

    def has_time(self, share: float) -> bool:
        """Whether less than `share` of the time allowed has been used."""
        limit = self.settings.max_seconds
        has_time = limit is None or time.monotonic() - self._started < share * limit
        self.ran_out_of_time |= not has_time
        return has_time

    def guard(self, name: str, run: Callable[[], Any], trace: Trace) -> Any:
        self._trace = trace
        self.calls += 1
        return self.monitor.call(name, self.settings.step_timeout, run, trace)

    def guard_slow(self, name: str, run: Callable[[], Any], at_least: float = _MAKE_SECONDS) -> Any:
        self._trace = None
        return self.monitor.call(name, self.settings.allowance(at_least), run)

    def make(self, seed: int | None = None) -> Any:
        """A new env. By default its constructor draws from the globals what the main one's did."""
        assert self.target.factory is not None
        seed_globals(self.settings.seed if seed is None else seed)
        env = self.target.factory()
        if self.env is None:  # the main one
            self.making_draws = has_drawn_since(self.settings.seed)
        return env

    def driver(self, env: Any, flag: Flag = discard) -> Driver:
        subject = open_subject(env, replace(self.options, guessed_paths=[]), self.target.options)
        return Driver(subject, self.guard, flag, self._rules)

    @contextmanager
    def extra_env(self, make: Callable[[], Any]) -> Iterator[Any]:
        """A further env, closed afterwards unless it is the main one; None if it cannot be made."""
        try:
            env = self.guard_slow("__init__", make)
        except ENV_ERRORS:
            yield None
            return
        try:
            yield env
        finally:
            if innermost(env) is not innermost(self.env):
                trace = self._trace
                with suppress(*ENV_ERRORS):
                    self.guard_slow("close", env.close)
                self._trace = trace

    def add(self, fault: Fault, trace: Trace | None = None) -> Entry | None:
        """Gives the entry if the fault is new."""
        if entry := self.collector.add(fault, trace):
            if entry.run is not None:
                entry.reproducer = self.first_reproducer(fault, entry.run)
            self.monitor.send("finding", entry.finding())
        return entry

    def flag(self, fault: Fault) -> Entry | None:
        """Adds a fault of the latest call."""
        return self.add(fault, self._trace)

    @property
    def template(self) -> ReplayTemplate:
        template = self.subject.template(self.target.template)
        if self.subject.is_native:
            return template
        has_info = self.main is None or self.main.reset_gives_info
        return replace(template, seen_at_reset="result[0]" if has_info else "result")

    def seeded_template(self, *, certain: bool = True) -> ReplayTemplate:
        """Also seeds the global generators if the env draws from them, or if that is not known."""
        draws = not certain or (self.main is not None and self.main.draws_from_globals)
        seed = self.settings.seed % 2**32 if self.making_draws else None
        return replace(self.template, seeds_globals=draws, making_seed=seed)

    def in_each_action_form(self, *templates: ReplayTemplate) -> list[ReplayTemplate]:
        """A PyEnvironment is given arrays, and may not take plain numbers in their place."""
        forms = (True, False) if self.subject.is_native else (True,)
        return [replace(each, plain_scalars=form) for form in forms for each in templates]

    def first_reproducer(self, fault: Fault, run: Run) -> Reproducer:
        """One that has been neither shortened nor run, in case the check gets no further."""
        template, episode = self.seeded_template(certain=False), self.in_env_form(run)
        if fault.code == "hang":
            return template.in_a_process(fault, episode, (), self.settings.replay_seconds)
        test = self.through_checker(fault, [run])[1]
        return Reproducer(*episode, template.replay(episode), [], test)

    def through_checker(self, fault: Fault, runs: Sequence[Run], tries: int = 1) -> tuple[str, str]:
        """Code and a test that have `check_env` judge these runs."""
        assert self.main is not None
        episodes = [(seed, [*map(self.main.space.to_plain, actions)]) for seed, actions in runs]
        return self.template.through_checker(fault, episodes, self._keywords(), tries)

    def whole_check(self, fault: Fault, codes: Sequence[str]) -> str:
        """A test that runs this check again."""
        keywords = self._keywords(steps=self.settings.steps)
        return self.template.whole_check(fault, codes, keywords)

    def _keywords(self, **more: object) -> str:
        given = {"seed": self.settings.seed, "max_size": self.settings.max_size, **more}
        return "".join(f", {name}={literal(value)}" for name, value in given.items() if value)

    def in_env_form(self, run: Run) -> Episode:
        return run[0], [self.subject.decode(arrays) for arrays in run[1]]
