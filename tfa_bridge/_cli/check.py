"""`tfa-bridge check`: its output and its exit status."""

import argparse
import os
import re
import signal
import sys
import threading
from collections import Counter
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from .._check.isolation import check_in_child, match_in_child
from .._check.report import Report
from .._check.report.machine import Result, Unloadable, as_github, as_json, as_junit
from .._check.report.text import as_text, defuse
from .._check.report.words import count, failing, printable, unused_ignores
from .._check.reproducers import in_folder
from .._check.rules.table import CODES
from .._files import write_file
from .._sources.targets import LoadError, is_pattern
from .check_plan import FLAGS, Job, Project, RunOptions
from .flags import Values, add_flags, read_flags
from .project import find_table

_BAR_WIDTH = 30
_CLOSED_PIPE = 141  # as a shell reports a program that SIGPIPE ended
_Planned = tuple[Job, Unloadable | None]  # with the failure of a pattern that stands for no target


def main(words: Sequence[str]) -> int:
    """Runs the command, and gives its exit status."""
    parser = argparse.ArgumentParser(
        "tfa-bridge check",
        description="Runs each env, prints its specs and reports its faults.",
        epilog="Exit status: 0 if all pass, 1 for findings, 2 for a wrong call or a target that "
        "cannot be loaded.",
    )
    parser.add_argument(
        "targets",
        nargs="*",
        metavar="TARGET",
        help="An id, a pattern of ids, package.module:Name or path/to/env.py:Name. Default: those "
        "under [tool.tfa-bridge] in pyproject.toml.",
    )
    add_flags(parser, FLAGS)
    arguments = parser.parse_intermixed_args(words)
    with ExitStack() as stack:
        for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            if signal.getsignal(number) is signal.SIG_DFL:  # unwinding ends the children
                signal.signal(number, lambda received, frame: sys.exit(128 + received))
                stack.callback(signal.signal, number, signal.SIG_DFL)
        try:
            return _run(arguments.targets, read_flags(arguments, FLAGS))
        except (ValueError, ImportError, OSError) as error:
            if not (is_closed_pipe := isinstance(error, BrokenPipeError)):
                _tell(str(error))
            _abandon_failed_streams()
            return _CLOSED_PIPE if is_closed_pipe else 2


def _run(targets: list[str], flags: Values) -> int:
    project, start = Project(table := find_table(Path.cwd())), Path.cwd()
    options = RunOptions.of(project.common | flags)
    output, tests = (path and path.absolute() for path in (options.output, options.write_tests))
    if not targets and not project.listed:
        raise ValueError(f"no target was given, and {table.place} has no targets. Name one.")
    if not targets:
        os.chdir(table.folder)  # its targets are named from there
    planned = _plan(targets, flags, project)
    for target in dict.fromkeys(job.target for job, _ in planned):
        if targets and (project.common or project.listed):
            whose = "with its own" if project.entries_for(target) else "but no target's own"
            _tell(f"{target}: using the settings of {table.place}, {whose}")
    if output:  # found out now, and not after the checks
        output.parent.mkdir(parents=True, exist_ok=True)
        output.open("a").close()
    if tests:
        tests.mkdir(parents=True, exist_ok=True)
    with closing(_check_all(planned, options.jobs)) as finished:
        results, lost = _follow(finished, options)
    if output:
        document = f"{_document(results, options)}\n"
        write_file(output, document.encode(errors="backslashreplace"), "the report")
    if tests:
        _write_tests(tests, results, has_moved=Path.cwd() != start)
    if lost:
        raise lost
    return max(
        int(bool(failing(r, options.strict))) if isinstance(r, Report) else 2 for r in results
    )


def _plan(targets: list[str], flags: Values, project: Project) -> list[_Planned]:
    """Lists the jobs, with the ids in place of each pattern."""
    named = [project.named_jobs(target, flags)[0] for target in targets]
    planned: list[_Planned] = []
    for job in named or project.listed_jobs(flags):
        try:
            ids = (
                match_in_child(job.target, job.settings) if is_pattern(job.target) else [job.target]
            )
        except LoadError as error:
            planned.append((job, Unloadable(job.target, str(error))))
            continue
        for target in ids:  # each id of a named pattern may be listed, with settings of its own
            jobs = project.named_jobs(target, flags) if named else [job._replace(target=target)]
            planned += [(each, None) for each in jobs]
    return planned


def _check_all(planned: list[_Planned], jobs: int) -> Generator[tuple[Job, Result], None, None]:
    """Yields each job with its result, in the order of the plan."""
    shares, cancel = [0.0] * len(planned), threading.Event()

    def check(number: int, job: Job, failure: Unloadable | None) -> Result:
        try:
            progress = partial(shares.__setitem__, number)
            return failure or check_in_child(job.target, job.settings, cancel, progress)
        except LoadError as error:
            return Unloadable(job.target, str(error))

    with ThreadPoolExecutor(jobs) as pool:
        try:
            futures = [pool.submit(check, number, *pair) for number, pair in enumerate(planned)]
            for number, ((job, _), future) in enumerate(zip(planned, futures, strict=True)):
                shown = None
                while not wait([future], 0.02).done:
                    if shown != (shown := shares[number]):
                        bar = ("#" * round(shown * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
                        _show_status(f"[{bar}] {shown:4.0%} {printable(job.target)[-40:]}")
                _show_status("\x1b[K")
                yield job, future.result()
        finally:
            cancel.set()


def _follow(
    finished: Generator[tuple[Job, Result], None, None], options: RunOptions
) -> tuple[list[Result], OSError | None]:
    """Prints the results as they come. Gives them, and the error of an output that failed."""
    shows_text = options.format == "text" or options.output
    colour = sys.stdout is not None and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    checked: list[tuple[Job, Result]] = []
    lost = None

    def show(text: str) -> None:
        nonlocal lost
        try:
            print(text, flush=True)
        except OSError as error:
            lost = error  # the files are still wanted

    for job, result in finished:
        checked.append((job, result))
        if isinstance(result, Unloadable):
            _tell(result.reason)
        elif shows_text:  # what is unused is known only when all are done
            text = as_text(replace(result, unused_ignores=()), strict=options.strict, colour=colour)
            show("\n" * (len(checked) > 1) + text)
    results = _merge_unused_ignores(checked)
    if not shows_text:
        show(_document(results, options))
    for report in (r for r in results if shows_text and isinstance(r, Report)):
        for line in unused_ignores(report):
            show(defuse(printable(f"{report.target}: {line}")))
    return results, lost


def _merge_unused_ignores(checked: Sequence[tuple[Job, Result]]) -> list[Result]:
    """Reports an entry of `ignore` as unused only if it matched nothing in any of its targets."""
    used = {
        (entry, owner)
        for job, result in checked
        for entry, owner in job.ignore_owners.items()
        if isinstance(result, Unloadable) or entry not in result.unused_ignores
    }
    return [
        replace(r, unused_ignores=tuple(sorted(dict(job.ignore_owners.items() - used))))
        if isinstance(r, Report)
        else r
        for job, r in checked
    ]


def _document(results: Sequence[Result], options: RunOptions) -> str:
    if options.format == "text":
        return "\n\n".join(
            as_text(r, strict=options.strict) if isinstance(r, Report) else _message(r.reason)
            for r in results
        )
    if options.format == "junit":
        return as_junit(results, options.strict, CODES)
    return (as_json if options.format == "json" else as_github)(results, options.strict)


def _write_tests(folder: Path, results: Sequence[Result], *, has_moved: bool) -> None:
    """Writes a test for each finding, named so that a second run replaces those of the first."""
    names: Counter[str] = Counter()
    for result in results:
        for finding in () if isinstance(result, Unloadable) else result.findings:
            if finding.reproducer is not None:
                words = f"{result.target[-60:]} {finding.code} {finding.path[:60]}".lower()
                name = "_".join(["test", *re.findall("[a-z0-9]+", words)])
                names[name] += 1
                file = folder / (f"{name}_{names[name]}.py" if names[name] > 1 else f"{name}.py")
                test = finding.reproducer.test
                if has_moved:  # its paths start at the project's folder, and the user is elsewhere
                    test = in_folder(test, os.path.relpath(Path.cwd(), folder.resolve()))
                write_file(file, test.encode(errors="backslashreplace"), "the test")
    _tell(f"wrote {count(names.total(), 'test')} to {folder}")


def _message(text: str) -> str:
    return defuse("\n".join(map(printable, f"tfa-bridge: {text}".split("\n"))))


def _tell(text: str) -> None:
    with suppress(OSError):
        print(_message(text), file=sys.stderr, flush=True)


def _show_status(text: str) -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print(f"\r{text}", end="", file=sys.stderr, flush=True)


def _abandon_failed_streams() -> None:
    """Points a stream that cannot be flushed at nothing, or Python's exit would fail on it."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
