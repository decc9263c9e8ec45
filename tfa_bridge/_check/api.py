"""`check_env`: one check from start to end."""

import re
import traceback
import warnings
from functools import partial
from typing import Any

import numpy as np

from .._agents.rules import agent_fit
from .._options import takes
from .._sources import Refusal
from .._sources.global_random import borrowed_globals
from .._sources.targets import LoadError, private_imports
from .._sources.tracebacks import ENV_ERRORS, describe_exception, is_ours, users_frame
from .._spaces import nest
from .._spaces.errors import SpaceError
from .._spaces.leaf import Leaf
from .faults import Fault, crash, from_error, hang, lacks_module
from .measures import Range
from .proving import prove_reproducers
from .report import Coverage, LeafSummary, Report
from .report.words import SEVERITIES, require_codes
from .rules.frames import draw_faults
from .rules.table import ADVICE, CODES, RULES, STEP_RULES, Stage
from .running.context import Context
from .running.exploration import Exploration
from .running.memory import MemoryAlarm
from .settings import IMPORT_SECONDS, Settings
from .targets import resolve
from .watchdog import Hang, Watchdog

_WRONG_ARGUMENTS = r"\S*__init__\(\).*argument"
_SPACES = [
    f"{part}_{form}" for part in ("observation", "action", "reward") for form in ("space", "spec")
]
_WHILE_PLAYING = {code for rule in RULES if rule.stage is Stage.EXPLORE for code in rule.codes}
_MOST_ELEMENTS = 8  # a larger leaf gets one range for all its elements


@takes(Settings)
def check_env(target: Any, **options: Any) -> Report:
    """Runs an env, and reports every fault that shows, each with a hint and a way to replay it.

    Args:
        target: An id, "module:Name", "path/to/file.py:Name", a class, a factory or an instance.
            The env may be of Gymnasium, Gym, TF-Agents, dm_env or PettingZoo, or a vector env. An
            instance is reset and stepped, but not closed.

    Returns:
        The report. A fault of the env never raises: it is a finding in the report.

    Raises:
        ValueError: If the target cannot be found or imported, or an argument is wrong.

    Example:
        >>> import tfa_bridge
        >>> report = tfa_bridge.check_env("CartPole-v1", steps=500, tf=False)
        >>> report.ok, report.findings
        (True, [])
        >>> report.raise_for_errors()  # in a test
    """
    settings = read_codes(Settings(**options, draws_frames=True))
    with (
        Watchdog(settings.step_timeout) as watchdog,
        private_imports(target),
        warnings.catch_warnings(),
    ):
        return run_check(target, settings, watchdog)


def read_codes(settings: Settings) -> Settings:
    """Gives the settings back, or raises ValueError if they name a code that there is not."""
    require_codes("ignore", (entry.partition(":")[0] for entry in settings.ignore), CODES)
    require_codes("fail_on", settings.fail_on, CODES)
    return settings


def run_check(target: Any, settings: Settings, watchdog: Watchdog) -> Report:
    """Opens the env, explores it, applies the rules, and writes the report."""
    with borrowed_globals(settings.seed):
        seconds = settings.allowance(IMPORT_SECONDS)
        try:
            found = watchdog.call(
                "import", seconds, partial(resolve, target, settings.env_kwargs or {})
            )
        except Hang:
            raise LoadError(f"{target} cannot be imported: no answer in {seconds:g} s.") from None
        context = Context(found, settings, watchdog, STEP_RULES)
        unfinished, reason, explored = set(CODES), "the env could not be opened", None
        try:
            try:
                if fault := _open(context):
                    context.add(fault)
                else:
                    explored, reason = Exploration(context), "it is no part of a replay"
                    unfinished -= _WHILE_PLAYING
                    _examine(explored, unfinished)
            except MemoryAlarm:
                reason = "the check stopped to keep the env from using up the memory"
            _close(context)
        except Hang as error:
            context.flag(hang(error.call, error.seconds, users_frame(error, context.env)))
            reason = "the check stopped when the env hung"
        context.skip(sorted(unfinished, key=CODES.index), reason)
        return _report(context, explored)


def _open(context: Context) -> Fault | None:
    """Makes the main env and reads its spaces. Gives the fault that prevents that, or None."""
    try:
        if context.target.factory is not None:
            context.env = context.guard_slow("__init__", context.make)
    except ENV_ERRORS as error:
        # Python has no other sign of a call with the wrong arguments than its message.
        is_miscalled = type(error) is TypeError and re.match(_WRONG_ARGUMENTS, str(error))
        if lacks_module(error) or is_miscalled:
            text = f"{context.target.name} cannot be made: {describe_exception(error)}"
            raise LoadError(text) from error
        return crash("__init__", error)
    try:
        context.open()
    except SpaceError as error:
        return from_error("space-invalid", error)
    except Refusal as error:
        code = "space-invalid" if error.lacks_space else "api-invalid"
        return Fault(f"{code}/refused", "", error.problem, values={"fix": error.fix})
    except ENV_ERRORS as error:
        frames = traceback.extract_tb(error.__traceback__)
        names = (frame.name for frame in reversed(frames) if not is_ours(frame.filename))
        fault = crash(next((n for n in names if n in _SPACES), _SPACES[0]), error, context.env)
        return fault._replace(kind="crash/space")
    return None


def _examine(explored: Exploration, unfinished: set[str]) -> None:
    """Plays the env and runs the rules. Each code leaves `unfinished` when its rule has run."""
    context, settings = explored.context, explored.context.settings
    context.watchdog.send("template", context.template())
    for path in dict.fromkeys(context.options.guessed_paths):
        message = "its size has no limit, and a spec needs one"
        context.add(Fault("space-invalid/no-size", path, message, "note", {"path": repr(path)}))
    if settings.replay is not None:
        explored.replay(settings.replay)
        explored.conclude()
        return
    explored.run()
    explored.conclude()
    for stage in Stage:
        context.watchdog.send("progress", 0.7 + 0.25 * stage / max(Stage))
        if stage is Stage.LAST:
            prove_reproducers(context)
            if settings.draws_frames:
                draw_faults(context)
        for rule in (rule for rule in RULES if rule.stage is stage):
            is_wanted = stage not in (Stage.PROBE, Stage.LAST) or set(rule.codes) - settings.ignore
            try:
                if not is_wanted:
                    context.skip(rule.codes, "ignored")
                elif rule.check:
                    rule.check(explored)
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
            context.add(
                fault if isinstance(error, SystemExit) else fault._replace(severity="warning")
            )


def _report(context: Context, explored: Exploration | None) -> Report:
    findings = [entry.finding(context.api) for entry in context.entries.values()]
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    settings, found = context.settings, {finding.code for finding in findings}
    skipped = {code: why for code, why in context.skipped.items() if code not in found}
    # A check that did not run may well have matched. Those of the exploration always run.
    unknown = skipped.keys() - (_WHILE_PLAYING if explored else ())
    unused = [entry for entry in context.unused_ignores if entry.partition(":")[0] not in unknown]
    skipped.update(dict.fromkeys(sorted(settings.ignore.intersection(CODES)), "ignored"))
    if context.ran_out_of_time:
        skipped["full-budget"] = f"the env is too slow for it in {settings.max_seconds:g} s"
    others = {code for rule in RULES if rule.api not in (None, context.api) for code in rule.codes}
    skipped = {code: why for code, why in skipped.items() if code not in others}
    checks = tuple(code for code in CODES if code not in {*skipped, *ADVICE, *others})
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
    subject, played = context.subject, explored.statistics
    nests = subject.observation_leaves, subject.actions.structure, subject.reward_structure
    specs = [_summary(leaf, context.main.seen.get(leaf.path)) for leaf in nest.leaves(nests)]
    coverage = Coverage(played.steps, played.episodes, checks, skipped, advice)
    return report(
        coverage, specs, agent_fit(*nests, subject.mask and subject.mask.form), played.ranges()
    )


def _summary(leaf: Leaf, seen: Range | None) -> LeafSummary:
    """A leaf's spec, beside the range that was seen."""
    if not leaf.is_numeric:
        return LeafSummary(leaf.path, leaf.shape, str(leaf.dtype), [])
    is_detailed = np.shape(seen[0]) == leaf.shape if seen else not leaf.is_uniform

    def pairs(low: Any, high: Any) -> list[tuple[Any, Any]]:
        low, high = np.ravel(low), np.ravel(high)
        if low.size and not (is_detailed and leaf.size <= _MOST_ELEMENTS):
            low, high = np.fmin.reduce(low, keepdims=True), np.fmax.reduce(high, keepdims=True)
        return list(zip(low.tolist(), high.tolist(), strict=True))

    bounds = pairs(leaf.low, leaf.high)
    return LeafSummary(leaf.path, leaf.shape, str(leaf.dtype), bounds, seen and pairs(*seen))
