"""Writing each finding's reproducer, and running it to see that it shows the fault."""

from __future__ import annotations

import runpy
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ..._sources.layers import innermost
from ..report.model import Reproducer
from .checksums import checksum
from .collector import Entry
from .context import Context
from .faults import ENV_ERRORS, Fault, crash, hang, users_frame
from .monitor import Hang
from .shrinking import Shrinker, Shrunk

_MOST_SHORTENED = 8
_OVERTIME = 1.3  # of max_seconds: a reproducer that has been run is worth a little more
_CALLS_FOR_CHANCE = 50_000
_MOST_TRIES = 1000
_HANG_SECONDS = 5.0
REPRODUCER_CALL = "a reproducer"


class Output(NamedTuple):
    printed: list[Any]
    error: BaseException | None

    @property
    def shows_a_difference(self) -> bool:
        return len(self.printed) == 2 and len(set(map(checksum, self.printed))) == 2


def run_code(context: Context, code: str, seconds: float | None = None) -> Output:
    """Runs a reproducer as it stands, with the target's own object where it cannot import it."""
    target, lines = context.target, code.split("\n")
    if target.names:
        lines = [line for line in lines if line not in target.template.imports]
    output = _run(context, lines, target.names, seconds)
    stack = traceback.walk_tb(output.error.__traceback__ if output.error else None)
    if any(frame.f_code is runpy.run_path.__code__ for frame, _ in stack):
        # A file that registers with gin or absl can run only once in a process, and it has.
        lines = [line for line in lines if "runpy.run_path(" not in line]
        return _run(context, lines, target.loaded, seconds)
    return output


def _run(
    context: Context, lines: list[str], given: Mapping[str, Any], seconds: float | None
) -> Output:
    printed: list[Any] = []
    code, names = "\n".join(lines), {"print": printed.append, **given}
    search_path = list(sys.path)
    if seconds is None:
        seconds = context.settings.allowance(2 * (context.settings.max_seconds or 300))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as that an id is registered again
            context.monitor.call(REPRODUCER_CALL, seconds, partial(exec, code, names))
    except (Exception, SystemExit, Hang) as error:
        return Output(printed, error)
    finally:
        sys.path[:] = search_path
        for env in (names.get("env"), names.get("other")):
            if env is not None and innermost(env) is not innermost(context.env):
                with suppress(Hang, *ENV_ERRORS):
                    context.guard_slow("close", env.close)
    return Output(printed, None)


def tries_for(calls: int) -> int:
    """How often to repeat a matter of chance that takes so many calls."""
    return max(min(_CALLS_FOR_CHANCE // calls, _MOST_TRIES), 5)


def prove_reproducers(context: Context) -> None:
    """Errors come first, and the first few are shortened too, while there is time."""
    entries = [entry for entry in context.collector.entries.values() if entry.run is not None]
    entries.sort(key=lambda entry: entry.fault.severity != "error")
    for done, entry in enumerate(entries):
        if entry.run is not None and context.has_time(_OVERTIME):
            shrinker = Shrinker(context, entry.fault.key)
            shrunk = shrinker.shrink(entry.run, entry.history, cut=done < _MOST_SHORTENED)
            entry.run, entry.history = shrunk.run, shrunk.earlier
            entry.reproducer = _prove(context, entry.fault, shrunk)


def prove_hang(context: Context, entry: Entry) -> None:
    """A replay that comes to rest in the same function is not waited for to the end."""
    if entry.run is None or context.target.factory is None:
        return
    template, episode = context.seeded_template(certain=False), context.in_env_form(entry.run)
    seconds = min(context.settings.step_timeout or _HANG_SECONDS, _HANG_SECONDS)
    for history in ([], entry.history) if entry.history else ([],):
        earlier = list(map(context.in_env_form, history))
        written = template.in_a_process(
            entry.fault, episode, earlier, context.settings.replay_seconds
        )
        error = run_code(context, written.code, seconds).error
        frame = users_frame(error, context.env) if isinstance(error, Hang) else None
        again = hang("", seconds, frame)
        reproduced = frame is not None and again.file == entry.fault.file
        if reproduced or not history:
            entry.reproducer = replace(written, reproduced=reproduced)
        if reproduced:
            return


def _prove(context: Context, fault: Fault, shrunk: Shrunk) -> Reproducer:
    """The plainest code that shows the fault, or else the plainest, marked as not showing it."""
    runs = [*shrunk.earlier, shrunk.run]
    tries = 1 if shrunk.is_certain else tries_for(sum(len(actions) + 1 for _, actions in runs))
    judged, test = context.through_checker(fault, runs, tries)
    candidates = [*_plain_codes(context, fault, shrunk, tries), (judged, _names_a_finding)]
    shown = next((code for code, shows in candidates if shows(run_code(context, code))), None)
    *earlier, episode = map(context.in_env_form, runs)
    return Reproducer(*episode, shown or candidates[0][0], earlier, test, shown is not None)


def _plain_codes(
    context: Context, fault: Fault, shrunk: Shrunk, tries: int
) -> Iterator[tuple[str, Callable[[Output], bool]]]:
    """Code that needs only the env, each with the way to tell that it has shown the fault."""
    *earlier, episode = map(context.in_env_form, [*shrunk.earlier, shrunk.run])
    template = context.seeded_template()
    differs: Callable[[Output], bool] = lambda output: output.shows_a_difference  # noqa: E731
    for each in context.in_each_action_form(template):
        if fault.code == "crash" and fault.path in ("reset", "step"):
            yield each.replay(episode, earlier, tries), partial(_raises, context, fault)
        elif not shrunk.is_certain or fault.code in ("space-invalid", "crash"):
            return
        elif fault.code == "obs-aliased":
            yield each.replay_keeping(episode, earlier), differs
        elif fault.code == "action-mutated":
            yield each.replay_watching_action(episode, earlier), differs
        elif not fault.path.endswith("()"):  # what a method gives is not in the result
            yield each.replay(episode, earlier), partial(_prints, shrunk.last)


def _raises(context: Context, fault: Fault, output: Output) -> bool:
    return (
        output.error is not None and crash(fault.path, output.error, context.env).key == fault.key
    )


def _prints(last: tuple[int, ...], output: Output) -> bool:
    """Whether the result holds the observation and the reward that the fault came with."""
    if output.error is not None:
        return False
    result = output.printed[-1]
    parts = [result, None, *(result if isinstance(result, (tuple, list)) else ())]
    return set(last) <= set(map(checksum, parts))


def _names_a_finding(output: Output) -> bool:
    return output.error is None and bool(output.printed[-1])
