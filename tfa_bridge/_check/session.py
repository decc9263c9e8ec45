"""One run of the checker, phase by phase."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from .._agents.rules import agent_fit
from .._compat.loading import require_tf_agents
from .._sources.global_random import borrowed_globals
from .._spaces.describe import SpaceOptions
from .._spaces.errors import SpaceError
from .isolation.watchdog import Hang, Watchdog
from .report import Report
from .report.model import Coverage
from .rules.endings import check_endings
from .rules.frames import check_rendering
from .rules.observations import Ranges
from .rules.replays import REPLAY_CODES, check_replays
from .running.case import Case
from .running.collector import Collector
from .running.context import Bench, Listener
from .running.exploration import Exploration, MemoryAlarm
from .running.faults import (
    CODES,
    Fault,
    brief,
    crash,
    describe_exception,
    from_error,
    hang,
    lacks_module,
    locate,
    users_frame,
)
from .running.rollouts import Driver
from .running.settings import Settings
from .running.shrinking import shorten_reproducers
from .running.subjects import open_subject
from .running.subjects.base import Subject
from .running.summary import summarize
from .running.targets import LoadError, resolve

_IMPORT_SECONDS = 180.0
_GUESSED_SIZE = 8


def run_check(target: Any, settings: Settings, listener: Listener) -> Report:
    with borrowed_globals(settings.seed), Watchdog(settings.step_timeout) as watchdog:
        seconds = watchdog.allowance(_IMPORT_SECONDS)
        listener.on_call("import", seconds, None, None)
        try:
            resolved = watchdog.call("import", seconds, resolve, target, settings.env_kwargs)
        except Hang:
            raise LoadError(f"{target} cannot be imported: no answer in {seconds:g} s.") from None
        options = SpaceOptions(max_size=settings.max_size, guess_size=_GUESSED_SIZE)
        bench = Bench(resolved, options, watchdog, listener, settings.max_seconds)
        return _Session(bench, settings).run()


class _Session:
    def __init__(self, bench: Bench, settings: Settings) -> None:
        self._bench = bench
        self._settings = settings
        self._collector = Collector(settings.ignore)
        self._seen: Ranges = {}
        self._env: Any = bench.target.instance
        self._case: Case | None = None
        self._exploration: Exploration | None = None
        self._unfinished = set(CODES)

    def run(self) -> Report:
        reason = "the env could not be opened"
        try:
            try:
                if subject := self._open():
                    self._case = Case(self._bench, self._collector, subject)
                    self._examine(self._case)
            except MemoryAlarm:
                reason = "the check stopped to keep the env from using up the memory"
            self._close()
        except Hang as error:
            place = locate(users_frame(error, self._env))
            add = self._case.flag if self._case else self._collector.add
            add(hang(error.call, error.seconds, place))
            reason = "the check stopped when the env hung"
        self._collector.skip(tuple(code for code in CODES if code in self._unfinished), reason)
        return self._report()

    def _open(self) -> Subject | None:
        target, add = self._bench.target, self._collector.add
        try:
            if target.factory is not None:
                self._env = self._bench.guard_slow("__init__", target.factory)
        except (Exception, SystemExit) as error:
            text = describe_exception(error)
            if lacks_module(error) or re.match(r"TypeError: \S*__init__\(\).*argument", text):
                raise LoadError(f"{target.name} cannot be made: {text}") from error
            add(crash("__init__", error))
            return None
        try:
            return open_subject(self._env, self._bench.options, target.limit)
        except SpaceError as error:
            add(from_error("space-invalid", error))
        except Exception as error:
            if users_frame(error, self._env) is not None:
                add(crash("observation_space", error, self._env))
            else:  # one of the bridge's own refusals: a sentence, then the cure
                text, _, cure = str(error).partition(". ")
                code = "space-invalid" if "_space" in text else "api-invalid"
                add(Fault(code, "error", "", brief(text), cure))
        return None

    def _examine(self, case: Case) -> None:
        bench, settings = self._bench, self._settings
        bench.listener.on_template(case.template)
        for path in dict.fromkeys(bench.options.guessed_paths):
            message = "its size has no limit, and a spec needs one"
            hint = f"Pass max_size={{{path!r}: ...}} to wrap_env, and to the checker."
            case.add(Fault("space-invalid", "note", path, message, hint))
        driver = Driver(case.subject, bench.guard, case.flag, self._seen)
        explored = self._exploration = Exploration(bench, driver, self._collector, settings.seed)

        def endings() -> None:
            was_cut_short = explored.has_broken_runs or bench.ran_out_of_time
            check_endings(case, explored.endings, was_cut_short=was_cut_short)

        phases: list[tuple[Callable[[], None], tuple[str, ...]]] = [
            (endings, ("never-ends", "time-limit")),
            (partial(check_replays, case, explored), REPLAY_CODES),
            (explored.judge_memory, ("memory-growth",)),
            (partial(check_rendering, case), ("render-invalid",)),
            (partial(shorten_reproducers, case), ()),
            (partial(self._check_with_tf, case), ("tf-failure",)),
        ]
        self._unfinished = {code for _, codes in phases for code in codes}
        explored.run(settings.steps)
        case.subject.conclude(case.add)
        self._excuse_first_actions(case, driver)
        for done, (phase, codes) in enumerate(phases):
            bench.listener.on_progress(0.7 + 0.05 * done)
            if not codes or not settings.ignore.issuperset(codes):
                phase()
            self._unfinished -= set(codes)

    def _excuse_first_actions(self, case: Case, driver: Driver) -> None:
        """Old Gym's reset gives no info, so an env may refuse a first action through no fault."""
        if not driver.has_seen_mask:
            case.skip(("mask-invalid",), "the env gives no action_mask")
            return
        for key, entry in list(self._collector.entries.items()):
            if entry.fault.code == "crash" and entry.always_lacked_mask:
                del self._collector.entries[key]
                message = "step gives a mask but reset does not, and the env refused a first action"
                hint = "Give the mask at reset too, in the info or the observation."
                case.add(Fault("mask-invalid", "note", "reset", message, hint))

    def _check_with_tf(self, case: Case) -> None:
        options = self._bench.options
        if not self._settings.tf or options.guessed_paths:
            case.skip(
                ("tf-failure",),
                "it needs max_size" if self._settings.tf else "TensorFlow was turned off",
            )
            return

        def check() -> Fault | None:
            require_tf_agents()
            from .rules.tf_check import check_with_tf

            return check_with_tf(case.subject, options, case.target.limit, self._settings.seed)

        if fault := self._bench.guard_slow("the TensorFlow check", check, _IMPORT_SECONDS):
            case.add(fault)

    def _close(self) -> None:
        if self._bench.target.factory is not None and hasattr(self._env, "close"):
            try:
                self._bench.guard_slow("close", self._env.close, 0)
            except Exception as error:
                self._collector.add(crash("close", error, self._env)._replace(severity="warning"))

    def _report(self) -> Report:
        findings, explored, settings = self._collector.findings(), self._exploration, self._settings
        found = {finding.code for finding in findings}
        skipped = {code: why for code, why in self._collector.skipped.items() if code not in found}
        skipped.update(dict.fromkeys(sorted(settings.ignore), "ignored"))
        if self._bench.ran_out_of_time:
            skipped["full-budget"] = f"the env is too slow for it in {settings.max_seconds:g} s"
        checks = tuple(code for code in CODES if code not in skipped)
        report = partial(Report, self._bench.target.name, settings.seed, findings)
        if self._case is None or explored is None:
            return report(Coverage(0, 0, checks, skipped))
        subject = self._case.subject
        steps = explored.steps * (subject.outer[0] if subject.outer else 1)
        return report(
            Coverage(steps, explored.endings.count, checks, skipped),
            summarize(subject, self._seen),
            agent_fit(
                subject.observations.structure, subject.actions.structure, subject.reward_structure
            ),
        )
