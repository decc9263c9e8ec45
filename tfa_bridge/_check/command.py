"""`tfa-bridge check`: its arguments, its output and its exit status."""

from __future__ import annotations

import argparse
import ast
import os
import re
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from .._sources.targets import LoadError, is_pattern
from .isolation import Cancelled, check_in_child, match_in_child
from .plan import FORMATS, Job, Plan, make_plan
from .project import read_project
from .report.machine import Result, Unloadable, as_github, as_json, as_junit
from .report.text import as_text, defuse
from .report.words import count, failing, printable, unused_ignores
from .reproducers import in_folder
from .rules.table import CODES
from .settings import Settings

_WRITERS: dict[str, Callable[[Sequence[Result], bool], str]] = {
    "json": as_json,
    "junit": partial(as_junit, codes=CODES),
    "github": as_github,
}
_BAR_WIDTH = 30
_CLOSED_PIPE = 141  # as a shell reports a program that SIGPIPE ended
_WORDS = {"true": True, "false": False, "null": None}
_MEANT_AS_FALSE = ("false", "no", "n", "f", "off", "none", "nil")


def add_arguments(check: argparse.ArgumentParser) -> None:
    """Adds the command's targets and flags to its parser."""
    check.add_argument(
        "targets",
        nargs="*",
        metavar="TARGET",
        help="an id, a pattern of ids, package.module:Name or path/to/env.py:Name "
        "(default: those under [tool.tfa-bridge] in pyproject.toml)",
    )
    # A flag that is not given is left out, so that it does not hide the project's setting.
    add = partial(check.add_argument, default=argparse.SUPPRESS)
    add(
        *("-e", "--env-arg"),
        action="append",
        type=name_and_value,
        metavar="NAME=VALUE",
        help="an argument for the env, as a Python literal or else a string; may be repeated",
    )
    add("--seed", type=int, help="the same seed gives the same report (default: 0)")
    whole, seconds = (
        partial(add, type=int, metavar="N"),
        partial(add, type=float, metavar="SECONDS"),
    )
    whole("--steps", help=f"the budget for exploring (default: {Settings.steps})")
    seconds(
        "--step-timeout", help=f"when a call counts as hung (default: {Settings.step_timeout:g})"
    )
    seconds("--max-seconds", help=f"cuts a slow env's budget (default: {Settings.max_seconds:g})")
    add(
        "--max-size",
        type=_literal,
        metavar="N",
        help="the size limit for Sequence and Graph spaces",
    )
    switch = partial(add, action=argparse.BooleanOptionalAction)
    switch("--tf", help="whether to import TensorFlow, and run the env under it (default: yes)")
    switch("--strict", help="fail on warnings too")
    repeated = partial(add, action="append")
    repeated("--fail-on", metavar="CODE", help="fail on this code, even a note; may be repeated")
    repeated(
        "--ignore", metavar="CODE[:PATH]", help="leave a code out, or one path; may be repeated"
    )
    whole("-j", "--jobs", help="how many targets to check side by side (default: 1)")
    add("--format", choices=FORMATS, help="default: text")
    add("-o", "--output", type=Path, metavar="FILE", help="write that format there, and text here")
    add(
        "--write-tests",
        type=Path,
        metavar="FOLDER",
        help="write a pytest file for each fault there",
    )


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        # As strings, "FALSE" and "null" would silently count as true.
        return _WORDS.get(text.strip().lower(), text)


def name_and_value(text: str) -> tuple[str, Any]:
    """Reads NAME=VALUE, whose value is a Python literal or else a string."""
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, such as size=8, found {text!r}")
    return name, _literal(value)


def run(arguments: argparse.Namespace) -> int:
    """Runs the command, and gives its exit status."""
    cancel, received = threading.Event(), list[int]()
    try:
        with _cancelled_by_signals(cancel, received):
            start = Path.cwd()
            status = _run(_prepare(arguments, cancel), cancel, start)
    except Cancelled:
        status = 2
    except (ValueError, ImportError, OSError) as error:
        is_closed_pipe = isinstance(error, BrokenPipeError)
        if not is_closed_pipe:
            _print_to_stderr(str(error))
        _abandon_failed_streams()
        status = _CLOSED_PIPE if is_closed_pipe else 2
    return 128 + received[0] if received else status


def _print_to_stderr(text: str) -> None:
    with suppress(OSError):
        print(_as_text(Unloadable("", text), False), file=sys.stderr, flush=True)


def _abandon_failed_streams() -> None:
    """Points a stream that cannot be flushed at nothing, or Python's exit would fail on it."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def _cancelled_by_signals(cancel: threading.Event, received: list[int]) -> Iterator[None]:
    """Makes a signal only set `cancel`, so that each job clears up in good order."""

    def ask(number: int, frame: object) -> None:
        received.append(number)
        cancel.set()

    numbers = [getattr(signal, name, None) for name in ("SIGINT", "SIGTERM", "SIGHUP")]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    heeded = [n for n in numbers if n is not None and signal.getsignal(n) is not signal.SIG_IGN]
    before = {number: signal.signal(number, ask) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _prepare(arguments: argparse.Namespace, cancel: threading.Event) -> Plan:
    flags = dict(vars(arguments))
    targets, flags["env_arg"] = flags.pop("targets"), dict(flags.get("env_arg", ()))
    project = read_project(Path.cwd(), needs_targets=not targets)
    plan = make_plan(targets, flags, project)
    if targets and project.targets:  # the ids that a pattern stands for may have their own settings
        targets = list({each.target: 0 for job in plan.jobs for each, _ in _expand(job, cancel)})
        plan = make_plan(targets, flags, project)
    for target in targets if project.options or project.targets else ():
        which = (
            "its own settings and the project's"
            if project.entries_for(target)
            else "the project's settings, but no target's,"
        )
        _print_to_stderr(f"{target}: using {which} from {project.folder / 'pyproject.toml'}")
    given = {
        pair
        for job in plan.jobs
        for pair in job.settings.env_kwargs.items()
        if _looks_false(pair[1])
    }
    for name, value in sorted(given):
        _print_to_stderr(
            f"{name} is the string {value!r}, which counts as true. For false, write {name}=false."
        )
    if plan.output:  # found out now, and not after the checks
        plan.output.parent.mkdir(parents=True, exist_ok=True)
        plan.output.open("a").close()
    if plan.tests_folder:
        plan.tests_folder.mkdir(parents=True, exist_ok=True)
    if not targets:
        os.chdir(project.folder)  # its targets are named from there
    return plan


def _looks_false(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() in _MEANT_AS_FALSE


def _run(plan: Plan, cancel: threading.Event, start: Path) -> int:
    strict, shows_text = plan.strict, plan.format == "text" or plan.output
    colour = sys.stdout is not None and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    checked: list[tuple[Job, Result]] = []
    lost: list[OSError] = []

    def show(text: str) -> None:
        try:
            print(text, flush=True)
        except OSError as error:
            if not plan.output and not plan.tests_folder:
                raise
            lost.append(error)  # the files are still wanted

    with closing(_check_all(plan, cancel)) as finished:
        for job, result in finished:
            checked.append((job, result))
            if isinstance(result, Unloadable):
                _print_to_stderr(result.reason)
            elif shows_text:  # what is unused is known only when all are done
                text = as_text(replace(result, unused_ignores=()), strict=strict, colour=colour)
                show("\n" * (len(checked) > 1) + text)
    results = _merge_unused_ignores(checked, plan)
    if shows_text:
        for result in results:
            for line in () if isinstance(result, Unloadable) else unused_ignores(result):
                show(defuse(printable(f"{result.target}: {line}")))
    if plan.format == "text":
        document = "\n\n".join(_as_text(result, strict) for result in results)
    else:
        document = _WRITERS[plan.format](results, strict)
    if plan.output:
        _write(plan.output, f"{document}\n")
    elif not shows_text:
        show(document)
    if plan.tests_folder:
        _write_tests(plan.tests_folder, results, has_moved=Path.cwd() != start)
    if lost:
        raise lost[0]
    return max(2 if isinstance(r, Unloadable) else int(bool(failing(r, strict))) for r in results)


def _write(file: Path, text: str) -> None:
    try:
        file.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise OSError(f"{file} cannot be written: {error.strerror}") from None


def _write_tests(folder: Path, results: Sequence[Result], *, has_moved: bool) -> None:
    """Writes a test for each finding, named so that a second run replaces those of the first."""
    names: Counter[str] = Counter()
    for result in results:
        for finding in () if isinstance(result, Unloadable) else result.findings:
            if finding.reproducer is not None:
                words = f"{result.target[-60:]} {finding.code} {finding.path[:60]}".lower()
                name = "_".join(["test", *re.findall("[a-z0-9]+", words)])
                names[name] += 1
                number = f"_{names[name]}" if names[name] > 1 else ""
                test = finding.reproducer.test
                if has_moved:  # its paths start at the project's folder, and the user is elsewhere
                    test = in_folder(test, os.path.relpath(Path.cwd(), folder.resolve()))
                _write(folder / f"{name}{number}.py", test)
    _print_to_stderr(f"wrote {count(names.total(), 'test')} to {folder}")


def _merge_unused_ignores(checked: Sequence[tuple[Job, Result]], plan: Plan) -> list[Result]:
    """Reports an `ignore` entry as unused only if it matched nothing in any of its targets."""

    def is_unused(entry: str, job: Job) -> bool:
        return entry not in plan.shared_ignores and all(
            not isinstance(result, Unloadable) and entry in result.unused_ignores
            for other, result in checked
            if other.source == job.source
            or (entry not in job.own_ignores and entry in other.settings.ignore)
        )

    return [
        result
        if isinstance(result, Unloadable)
        else replace(
            result, unused_ignores=tuple(e for e in result.unused_ignores if is_unused(e, job))
        )
        for job, result in checked
    ]


def _as_text(result: Result, strict: bool) -> str:
    if isinstance(result, Unloadable):
        return defuse("\n".join(map(printable, f"tfa-bridge: {result.reason}".split("\n"))))
    return as_text(result, strict=strict)


def _check_all(plan: Plan, cancel: threading.Event) -> Generator[tuple[Job, Result], None, None]:
    """Each job with its result, in the order of the plan."""
    jobs = [pair for job in plan.jobs for pair in _expand(job, cancel)]
    shares = [0.0] * len(jobs)

    def check(number: int, job: Job, failure: Unloadable | None) -> Result:
        try:
            progress = partial(shares.__setitem__, number)
            return failure or check_in_child(job.target, job.settings, cancel, progress)
        except LoadError as error:
            return Unloadable(job.target, str(error))

    with ThreadPoolExecutor(plan.side_by_side) as pool:
        try:
            futures = [pool.submit(check, number, *pair) for number, pair in enumerate(jobs)]
            for number, ((job, _), future) in enumerate(zip(jobs, futures, strict=True)):
                shown = None
                while not wait([future], 0.02).done:
                    if shown != (shown := shares[number]):
                        bar = ("#" * round(shown * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
                        _show_status(f"[{bar}] {shown:4.0%} {printable(job.target)[-40:]}")
                _show_status("\x1b[K")
                yield job, future.result()
        finally:
            cancel.set()  # for the jobs that are left when the output fails


def _expand(job: Job, cancel: threading.Event) -> list[tuple[Job, Unloadable | None]]:
    if not is_pattern(job.target):
        return [(job, None)]
    try:
        targets = match_in_child(job.target, job.settings, cancel)
    except LoadError as error:
        return [(job, Unloadable(job.target, str(error)))]
    return [(job._replace(target=target), None) for target in targets]


def _show_status(text: str) -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print(f"\r{text}", end="", file=sys.stderr, flush=True)
