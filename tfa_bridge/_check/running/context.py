"""What the parts of one check share: its envs, its clock and its findings."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from ..._sources.layers import innermost
from ..._spaces.describe import SpaceOptions
from ..report.model import Reproducer
from .collector import Collector, Entry
from .faults import Fault, Flag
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
        self, target: Target, settings: Settings, monitor: Monitor, rules: StepRules
    ) -> None:
        self.target = target
        self.settings = settings
        self.monitor = monitor
        self.env = target.instance
        self.options = SpaceOptions(max_size=settings.max_size, guess_size=_GUESSED_SIZE)
        self.collector = Collector(settings.ignore)
        self.skip = self.collector.skip
        self.calls = 0
        self.ran_out_of_time = False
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

    def driver(self, env: Any, flag: Flag = discard) -> Driver:
        subject = open_subject(env, replace(self.options, guessed_paths=[]), self.target.options)
        return Driver(subject, self.guard, flag, self._rules)

    @contextmanager
    def extra_env(self, make: Callable[[], Any]) -> Iterator[Any]:
        """A further env, closed afterwards unless it is the main one; None if it cannot be made."""
        try:
            env = self.guard_slow("__init__", make)
        except Exception:
            yield None
            return
        try:
            yield env
        finally:
            if innermost(env) is not innermost(self.env):
                trace = self._trace
                with suppress(Exception):
                    self.guard_slow("close", env.close)
                self._trace = trace

    def add(self, fault: Fault, trace: Trace | None = None) -> Entry | None:
        """Gives the entry if the fault is new."""
        if entry := self.collector.add(fault, trace):
            if entry.run is not None:
                entry.reproducer = self.reproducer(entry.run)
            self.monitor.send("finding", entry.finding())
        return entry

    def flag(self, fault: Fault) -> None:
        """Adds a fault of the latest call."""
        self.add(fault, self._trace)

    @property
    def template(self) -> ReplayTemplate:
        return self.subject.template(self.target.template)

    def reproducer(self, run: Run, earlier: Sequence[Run] = ()) -> Reproducer:
        return self.template.replay(self.in_env_form(run), list(map(self.in_env_form, earlier)))

    def in_env_form(self, run: Run) -> Episode:
        return run[0], [self.subject.decode(arrays) for arrays in run[1]]
