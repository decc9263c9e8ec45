"""What the parts of one check share: its envs, its clock and its findings."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ..._sources.apis import open_source
from ..._sources.global_random import seed_globals
from ..._sources.layers import innermost, is_tf_agents_env
from ..._sources.tracebacks import ENV_ERRORS
from ..._spaces.describe import SpaceOptions
from ..faults import Fault
from ..hints import GYMNASIUM, hint_for
from ..report import Finding, Reproducer
from ..report.words import SEVERITIES
from ..reproducers import Episode, ReplayTemplate, literal
from ..settings import Settings
from ..subjects import Subject
from ..subjects.game import GameSubject
from ..subjects.native import NativeSubject
from ..subjects.single import SingleSubject
from ..subjects.turns import TurnSubject
from ..subjects.vector import VectorSubject
from ..targets import Target
from ..watchdog import Hang, Watchdog
from .driver import Driver, Flag, StepRule, Trace, has_drawn_since

_MAKE_SECONDS = 30.0  # constructors load assets, so they get at least this
_GUESSED_SIZE = 8
_MOST_OF_A_CODE = 12
_SUBJECTS: dict[str, Callable[..., Subject]] = {
    "single": SingleSubject,
    "game": GameSubject,
    "turns": TurnSubject,
    "vector": VectorSubject,
}


@dataclass
class Entry:
    """A fault's first sighting, the runs that led to it, and how often it has been seen."""

    fault: Fault
    episode: int | None = None
    step: int | None = None
    count: int = 1
    run: Episode | None = None
    history: list[Episode] = field(default_factory=list)
    reproducer: Reproducer | None = None
    always_lacked_mask: bool = False
    frame: bytes | None = None

    def finding(self, api: str = GYMNASIUM) -> Finding:
        fault = self.fault
        what = fault.code, fault.severity, fault.path, fault.message, hint_for(fault, api)
        where = fault.file, fault.line, self.frame
        return Finding(*what, self.episode, self.step, self.count, self.reproducer, *where)


class Context:
    """The state of one check. Every call into the user's code goes through one of its guards."""

    main: Driver  # the one that explores, once the env is open
    subject: Subject

    def __init__(
        self,
        target: Target,
        settings: Settings,
        watchdog: Watchdog,
        rules: Sequence[type[StepRule]],
    ) -> None:
        self.target, self.settings, self.watchdog, self._rules = target, settings, watchdog, rules
        self.env = target.instance
        self.options = SpaceOptions(max_size=settings.max_size, guess_size=_GUESSED_SIZE)
        self.entries: dict[tuple[str, ...], Entry] = {}
        self.errors: set[str] = set()  # the codes of those seen, even if they are ignored
        self.history: list[Episode] = []  # what the main env has played
        self.skipped: dict[str, str] = {}
        self.unused_ignores = set(settings.ignore)
        self.calls = 0
        self.ran_out_of_time = False
        self._making_draws = False  # whether the constructor draws from the global generators
        self._trace: Trace | None = None  # of the call in progress, or else of the latest
        self._started = time.monotonic()

    def has_time(self, share: float) -> bool:
        """Whether less than `share` of the time allowed has been used."""
        limit = self.settings.max_seconds
        has_time = limit is None or time.monotonic() - self._started < share * limit
        self.ran_out_of_time |= not has_time
        return has_time

    def guard(self, name: str, run: Callable[[], Any], trace: Trace) -> Any:
        """Runs a reset or a step under the watchdog."""
        self._trace = trace
        self.calls += 1
        return self.watchdog.call(name, self.settings.step_timeout, run, trace)

    def guard_slow(self, name: str, run: Callable[[], Any], at_least: float = _MAKE_SECONDS) -> Any:
        """Runs a call that belongs to no episode under the watchdog, with more time."""
        self._trace = None
        return self.watchdog.call(name, self.settings.allowance(at_least), run)

    def make(self, seed: int | None = None) -> Any:
        """Makes a new env, after seeding the global generators, by default as for the main env."""
        assert self.target.factory is not None
        seed_globals(self.settings.seed if seed is None else seed)
        env = self.target.factory()
        if self.env is None:  # the main one
            self._making_draws = has_drawn_since(self.settings.seed)
        return env

    def open(self) -> None:
        """Reads the main env's spaces, and gives it its driver."""
        self.subject = self._subject_of(self.env, self.options)
        self.main = Driver(self.subject, self.guard, self.flag, self._rules)

    def driver(self, env: Any, flag: Flag = lambda fault: None) -> Driver:
        """Builds another driver for an env. By default it drops its faults, which are known."""
        subject = self._subject_of(env, replace(self.options, guessed_paths=[]))
        return Driver(subject, self.guard, flag, self._rules)

    def _subject_of(self, env: Any, spaces: SpaceOptions) -> Subject:
        """Reads an env's spaces, and gives the subject for its API."""
        if is_tf_agents_env(env):
            return NativeSubject(env)
        source = open_source(env)
        return _SUBJECTS[source.abilities.kind](source, spaces, self.target.options)

    @contextmanager
    def extra_env(self, make: Callable[[], Any]) -> Iterator[Any]:
        """A further env for the block, or None if it cannot be made."""
        env = None
        with suppress(*ENV_ERRORS):
            env = self.guard_slow("__init__", make)
        try:
            yield env
        finally:
            self.close_extra(env)

    def close_extra(self, env: Any) -> None:
        """Closes a further env, unless it turns out to be the main one."""
        if env is not None and innermost(env) is not innermost(self.env):
            trace = self._trace
            with suppress(Hang, *ENV_ERRORS):  # closing the main env will show it
                self.guard_slow("close", env.close)
            self._trace = trace

    def add(self, fault: Fault, trace: Trace | None = None) -> Entry | None:
        """Counts a fault that `trace` led to, and gives its entry if it is new."""
        if fault.severity == "error" and fault.code != "tf-failure":
            self.errors.add(fault.code)
        if used := fault.ignored_by(self.settings.ignore):
            self.unused_ignores -= used
            return None
        lacked_mask = trace is not None and trace.lacks_mask
        if entry := self.entries.get(fault.key) or self._overflow(fault):
            entry.count += 1
            entry.always_lacked_mask &= lacked_mask
            return None
        entry = self.entries[fault.key] = Entry(fault, always_lacked_mask=lacked_mask)
        if trace is not None:
            entry.episode, entry.step = trace.episode, trace.step
            if len(trace.actions) == trace.step:
                entry.run, entry.history = (trace.seed, list(trace.actions)), list(self.history)
                entry.reproducer = self._first_reproducer(fault, entry.run)
        self.watchdog.send("finding", entry.finding(self.api))
        return entry

    def _overflow(self, fault: Fault) -> Entry | None:
        """Gives the entry that counts this fault, if its code has too many and it is no worse."""
        same = [entry for entry in self.entries.values() if entry.fault.code == fault.code]
        milder = SEVERITIES[SEVERITIES.index(fault.severity) + 1 :]
        is_full = len(same) >= _MOST_OF_A_CODE and same[-1].fault.severity not in milder
        return same[-1] if is_full else None

    def flag(self, fault: Fault) -> Entry | None:
        """Adds a fault of the latest call."""
        return self.add(fault, self._trace)

    def skip(self, codes: Iterable[str], reason: str) -> None:
        """Says why these checks did not run, unless a reason is known already."""
        for code in codes:
            self.skipped.setdefault(code, reason)

    def with_runs(self) -> list[Entry]:
        """The entries that can be replayed, errors first."""
        entries = [entry for entry in self.entries.values() if entry.run is not None]
        return sorted(entries, key=lambda entry: entry.fault.severity != "error")

    @property
    def api(self) -> str:
        """The API in which the env's author is advised."""
        return self.subject.api if hasattr(self, "subject") else GYMNASIUM

    def template(self, *, seeds_globals: bool = True) -> ReplayTemplate:
        """What reproducers are written from. An env that takes no seed has the globals seeded."""
        given = {"seed": self.settings.seed, "max_size": self.settings.max_size}
        return replace(
            self.subject.template(self.target.template),
            seeds_globals=seeds_globals or not self.subject.is_seedable,
            making_seed=self.settings.seed % 2**32 if self._making_draws else None,
            keywords="".join(f", {name}={literal(x)}" for name, x in given.items() if x),
        )

    def through_checker(
        self, fault: Fault, runs: Sequence[Episode], tries: int = 1
    ) -> tuple[str, str]:
        """Code and a test that have `check_env` judge these runs."""
        episodes = [(seed, [*map(self.main.space.to_plain, actions)]) for seed, actions in runs]
        return self.template().through_checker(fault, episodes, tries)

    def in_env_form(self, run: Episode) -> Episode:
        """Converts a run's actions from arrays to what the env takes."""
        return run[0], [self.subject.decode(arrays) for arrays in run[1]]

    def _first_reproducer(self, fault: Fault, run: Episode) -> Reproducer:
        """Writes a reproducer that is neither shortened nor run, in case the check stops early."""
        template, episode = self.template(), self.in_env_form(run)
        if fault.code == "hang":
            return template.in_a_process(fault, episode, (), self.settings.replay_seconds)
        test = self.through_checker(fault, [run])[1]
        return Reproducer(*episode, template.replay(episode), [], test)
