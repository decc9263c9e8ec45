"""One check from start to end: opening the env, exploring, the rules, and the report."""

from __future__ import annotations

import math
import re
import traceback
from functools import partial
from typing import Any

from .._agents.rules import agent_fit
from .._sources import Refusal
from .._sources.global_random import borrowed_globals
from .._spaces import nest
from .._spaces.errors import SpaceError
from .report import Report
from .report.model import Coverage
from .report.summary import summarize
from .rules.frames import draw_faults
from .rules.table import ADVICE, CODES, IMPORT_SECONDS, RULES, STEP_RULES, Stage
from .running.context import Context
from .running.exploration import Exploration
from .running.faults import (
    ENV_ERRORS,
    Fault,
    crash,
    describe_exception,
    from_error,
    hang,
    is_ours,
    lacks_module,
    users_frame,
)
from .running.memory import MemoryAlarm
from .running.monitor import Hang, Monitor
from .running.proving import prove_hang, prove_reproducers
from .running.rollouts import Driver
from .running.settings import Settings
from .running.subjects import open_subject
from .running.targets import LoadError, resolve

_WRONG_ARGUMENTS = r"\S*__init__\(\).*argument"
_SPACES = [
    f"{part}_{form}" for part in ("observation", "action", "reward") for form in ("space", "spec")
]


def run_check(target: Any, settings: Settings, monitor: Monitor) -> Report:
    with borrowed_globals(settings.seed):
        seconds = settings.allowance(IMPORT_SECONDS)
        try:
            found = monitor.call("import", seconds, partial(resolve, target, settings.env_kwargs))
        except Hang:
            raise LoadError(f"{target} cannot be imported: no answer in {seconds:g} s.") from None
        context = Context(found, settings, monitor, STEP_RULES, ADVICE)
        unfinished, reason, explored = set(CODES), "the env could not be opened", None
        try:
            try:
                if _open(context):
                    driver = Driver(context.subject, context.guard, context.flag, STEP_RULES)
                    context.main, explored = driver, Exploration(context, driver)
                    _examine(context, explored, unfinished)
            except MemoryAlarm:
                reason = "the check stopped to keep the env from using up the memory"
            _close(context)
        except Hang as error:
            frame = users_frame(error, context.env)
            if entry := context.flag(hang(error.call, error.seconds, frame)):
                prove_hang(context, entry)
            reason = "the check stopped when the env hung"
        context.skip(tuple(code for code in CODES if code in unfinished), reason)
        return _report(context, explored)


def _open(context: Context) -> bool:
    """Makes the main env and reads its spaces, or else files the reason why not."""
    target, add = context.target, context.collector.add
    try:
        if target.factory is not None:
            context.env = context.guard_slow("__init__", context.make)
    except ENV_ERRORS as error:
        text = describe_exception(error)
        # Python has no other sign of a call with the wrong arguments than its message.
        is_miscalled = type(error) is TypeError and re.match(_WRONG_ARGUMENTS, str(error))
        if lacks_module(error) or is_miscalled:
            raise LoadError(f"{target.name} cannot be made: {text}") from error
        add(crash("__init__", error))
        return False
    try:
        context.subject = open_subject(context.env, context.options, target.options)
        return True
    except SpaceError as error:
        add(from_error("space-invalid", error))
    except Refusal as error:
        code = "space-invalid" if error.lacks_space else "api-invalid"
        add(Fault(code, "error", "", error.problem, error.fix))
    except ENV_ERRORS as error:
        add(crash(_space_being_read(error), error, context.env))
    return False


def _space_being_read(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    names = (frame.name for frame in reversed(frames) if not is_ours(frame.filename))
    return next((name for name in names if name in _SPACES), _SPACES[0])


def _examine(context: Context, explored: Exploration, unfinished: set[str]) -> None:
    """Takes each code out of `unfinished` when its rule has run."""
    context.monitor.send("template", context.seeded_template(certain=False))
    for path in dict.fromkeys(context.options.guessed_paths):
        message = "its size has no limit, and a spec needs one"
        hint = f"Pass max_size={{{path!r}: ...}} to wrap_env, and to the checker."
        context.add(Fault("space-invalid", "note", path, message, hint))
    unfinished &= {code for rule in RULES if rule.stage > Stage.EXPLORE for code in rule.codes}
    settings = context.settings
    if settings.replay is not None:
        explored.replay(settings.replay)
        for rule in RULES:
            if rule.check and rule.stage is Stage.EXPLORE:
                rule.check(context, explored)
        unfinished -= {"crash", "hang"}
        context.skip(
            tuple(code for code in CODES if code in unfinished), "it is no part of a replay"
        )
        return
    explored.run(settings.steps)
    context.subject.conclude(context.add)
    for stage in Stage:
        context.monitor.send("progress", 0.7 + 0.25 * stage / max(Stage))
        if stage is Stage.LAST:
            prove_reproducers(context)
            if settings.draws_frames:
                draw_faults(context)
        for rule in (rule for rule in RULES if rule.stage is stage):
            if stage in (Stage.PROBE, Stage.LAST) and settings.ignore.issuperset(rule.codes):
                context.skip(rule.codes, "ignored")
            elif rule.check:
                try:
                    rule.check(context, explored)
                except SystemExit as error:  # from a property, which no guard surrounds
                    context.add(crash("an attribute", error, context.env))
                    context.skip(rule.codes, "the env exited")
            unfinished.difference_update(rule.codes)


def _close(context: Context) -> None:
    if context.target.factory is not None and hasattr(context.env, "close"):
        try:
            context.guard_slow("close", context.env.close, 0)
        except ENV_ERRORS as error:
            fault = crash("close", error, context.env)
            is_fatal = isinstance(error, SystemExit)
            context.collector.add(fault if is_fatal else fault._replace(severity="warning"))


def _report(context: Context, explored: Exploration | None) -> Report:
    findings, settings = context.collector.findings(), context.settings
    found = {finding.code for finding in findings}
    skipped = {code: why for code, why in context.collector.skipped.items() if code not in found}
    # A check that did not run may well have matched. Those of the exploration always run.
    ran = {
        code for rule in RULES if explored and rule.stage is Stage.EXPLORE for code in rule.codes
    }
    unknown = skipped.keys() - ran
    unused = [e for e in context.collector.unused_ignores if e.partition(":")[0] not in unknown]
    skipped.update(dict.fromkeys(sorted(settings.ignore.intersection(CODES)), "ignored"))
    if context.ran_out_of_time:
        skipped["full-budget"] = f"the env is too slow for it in {settings.max_seconds:g} s"
    checks = tuple(code for code in CODES if code not in skipped and code not in ADVICE)
    advice = tuple(code for code in ADVICE if code not in skipped)
    report = partial(
        Report,
        context.target.name,
        settings.seed,
        findings,
        fail_on=tuple(sorted(settings.fail_on)),
        unused_ignores=tuple(sorted(unused)),
    )
    if explored is None:
        return report(Coverage(0, 0, checks, skipped, advice))
    subject, seen = context.subject, explored.driver.seen
    steps = explored.steps * math.prod(subject.outer)
    nests = subject.observation_leaves, subject.actions.structure, subject.reward_structure
    specs = [summarize(leaf, seen.get(leaf.path)) for leaf in nest.leaves(nests)]
    coverage = Coverage(steps, explored.endings.count, checks, skipped, advice)
    return report(coverage, specs, agent_fit(*nests), explored.scores.ranges())
