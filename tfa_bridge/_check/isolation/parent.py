"""Checking a target in a child process, so that a crash or a hang in native code is a finding."""

from __future__ import annotations

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from traceback import FrameSummary
from typing import IO, Any, Literal

from ..._batches.channel import STACK_SIGNAL, describe_exit
from ..report import Report
from ..report.codes import entries_for
from ..report.model import Coverage, Finding, by_severity
from ..rules.table import ADVICE, CODES
from ..running.collector import Entry
from ..running.faults import Fault, brief, choose_frame, hang
from ..running.reproducers import ReplayTemplate
from ..running.settings import Settings
from ..running.targets import LoadError
from .child import CANNOT_WRITE, Call

_GRACE_SECONDS = 2.0  # the child's own watchdog gives the better report, so it goes first
_POLL_SECONDS = 0.02
# The current folder comes off the path until the bridge has loaded: a user's file could shadow
# one of the modules that it needs.
_CHILD = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv.pop(1)]; "
    "from tfa_bridge._check.isolation.child import main; main()"
)


class Cancelled(Exception):
    """The command was told to stop."""


class _Lost(Exception):
    """The child died or hung before it had a result."""

    def __init__(self, hung: bool) -> None:
        self.hung = hung


def check_in_child(
    target: str, settings: Settings, cancel: threading.Event, progress: Callable[[float], None]
) -> Report:
    """Raises LoadError if the target cannot be loaded. Leaves no process behind."""
    with _started("check", target, settings, cancel) as child:
        try:
            report: Report = child.follow(progress)
            return report
        except _Lost as lost:
            report, loss = child.report_loss(hung=lost.hung)
            has_hung = lost.hung
    if loss is None or loss.reproducer is None:
        return report
    with _started("run", loss.reproducer.code, settings, cancel) as again:
        try:
            again.follow()
            reproduced = False
        except LoadError:
            reproduced = False
        except _Lost as lost:
            reproduced = lost.hung == has_hung
    proven = replace(loss, reproducer=replace(loss.reproducer, reproduced=reproduced))
    return replace(report, findings=[proven if f is loss else f for f in report.findings])


def match_in_child(pattern: str, settings: Settings, cancel: threading.Event) -> list[str]:
    """The targets that a pattern stands for. Finding them imports the user's code."""
    with _started("match", pattern, settings, cancel) as child:
        try:
            return list(child.follow())
        except _Lost:
            raise LoadError(f"{pattern} cannot be imported: the process died or hung.") from None


@contextmanager
def _started(
    job: Literal["check", "match", "run"], target: str, settings: Settings, cancel: threading.Event
) -> Iterator[_ChildProcess]:
    if cancel.is_set():
        raise Cancelled
    with ExitStack() as stack:
        name = stack.enter_context(tempfile.TemporaryDirectory(prefix="tfa_bridge_"))
        folder = Path(name)
        output = stack.enter_context((folder / "output").open("wb"))

        def start(*arguments: str, stdin: int) -> subprocess.Popen[bytes]:
            process = subprocess.Popen(
                [sys.executable, *arguments],
                stdin=stdin,
                stdout=output,
                stderr=output,
                bufsize=0,
                start_new_session=True,
            )
            stack.enter_context(process)
            stack.callback(_kill, process)
            return process

        script = str(Path(__file__).with_name("janitor.py"))
        janitor = start("-I", "-S", script, name, stdin=subprocess.PIPE)
        (folder / "order").write_bytes(pickle.dumps((job, target, settings)))
        for log in ("calls", "events", "stacks"):
            (folder / log).touch()
        child = start("-c", _CHILD, str(Path(__file__).parents[3]), name, stdin=subprocess.DEVNULL)
        assert janitor.stdin is not None
        janitor.stdin.write(b"%d\n" % child.pid)
        events = stack.enter_context((folder / "events").open("rb"))
        yield _ChildProcess(target, settings, folder, child, events, cancel)


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError, AttributeError):
        os.killpg(process.pid, signal.SIGKILL)  # with any workers that the env started
    process.kill()


def _records(file: IO[bytes]) -> Iterator[Any]:
    while True:
        start = file.tell()
        try:
            yield pickle.load(file)
        except Exception:  # the end, or a record that is still being written
            file.seek(start)
            return


@dataclass
class _ChildProcess:
    """Follows the files that the child writes, and reports in its place if it dies or hangs."""

    _target: str
    _settings: Settings
    _folder: Path
    _child: subprocess.Popen[bytes]
    _events: IO[bytes]
    _cancel: threading.Event
    _findings: list[Finding] = field(default_factory=list)
    _template: ReplayTemplate | None = None

    def follow(self, progress: Callable[[float], None] = lambda share: None) -> Any:
        last_change, last_stamp = time.monotonic(), None
        while not self._cancel.is_set():
            has_exited = self._child.poll() is not None
            for kind, value in _records(self._events):
                if kind == "result":
                    return value
                if kind == "unloadable":
                    raise LoadError(value)
                if kind == "progress":
                    progress(value)
                elif kind == "finding":
                    self._findings.append(value)
                else:
                    self._template = value
            if self._child.returncode == CANNOT_WRITE and not self._can_write():
                raise OSError(f"cannot write in {self._folder.parent}. Free space, or set TMPDIR.")
            if has_exited:
                raise _Lost(hung=False)
            status = (self._folder / "calls").stat()
            if (stamp := (status.st_size, status.st_mtime_ns)) != last_stamp:
                last_change, last_stamp = time.monotonic(), stamp
            elif self._is_overdue(time.monotonic() - last_change):
                if STACK_SIGNAL is not None:
                    self._child.send_signal(STACK_SIGNAL)
                    time.sleep(0.2)
                raise _Lost(hung=True)
            time.sleep(_POLL_SECONDS)
        raise Cancelled

    def _can_write(self) -> bool:
        try:
            (self._folder / "probe").write_bytes(bytes(2**20))
        except OSError:
            return False
        return True

    def _calls(self) -> list[Call]:
        with (self._folder / "calls").open("rb") as file:
            return [Call(*record) for record in _records(file)]

    def _is_overdue(self, silence: float) -> bool:
        timeout = self._settings.step_timeout
        if timeout is None or silence < timeout + _GRACE_SECONDS:
            return False
        calls = self._calls()
        return bool(calls) and silence > (calls[-1].seconds or timeout) + _GRACE_SECONDS

    def report_loss(self, *, hung: bool) -> tuple[Report, Finding | None]:
        """The report, and in it the finding for the loss, unless that is ignored."""
        calls = self._calls()
        last = calls[-1] if calls else Call("import", None, None, None)
        stacks = (self._folder / "stacks").read_text(errors="replace")
        found = re.findall(r'File "(.*)", line (\d+) in (.*)', stacks)
        frames = [FrameSummary(file, int(line), name) for file, line, name in reversed(found)]
        frame = choose_frame(frames)
        if hung:
            fault = hang(last.name, last.seconds or 0, frame)
        else:
            message = f"the process died ({describe_exit(self._child.returncode)})"
            hint = "Look at what the env does in native code, and for calls to os._exit or abort."
            fault = Fault("crash", "error", last.name, message, hint).at(frame)
            fault = fault._replace(message=fault.message + self._last_words())
        if last.name == "import":
            raise LoadError(f"{self._target} cannot be imported: {fault.message}")
        entry = Entry(fault)
        if last.place is not None:
            seed, entry.episode, entry.step = last.place
            actions = [call.action for call in calls if call.name == "step"]
            if self._template is not None and len(actions) == entry.step:
                seconds = self._settings.replay_seconds
                entry.reproducer = self._template.in_a_process(fault, (seed, actions), (), seconds)
        is_ignored = self._settings.ignore.intersection(entries_for(fault.code, fault.path))
        loss = None if is_ignored else entry.finding()
        findings = by_severity([loss, *self._findings] if loss else self._findings)
        found_codes = {finding.code for finding in findings}
        skipped = {code: "the process did not survive" for code in CODES if code not in found_codes}
        checks = tuple(code for code in CODES if code in found_codes and code not in ADVICE)
        report = Report(
            self._target, self._settings.seed, findings, Coverage(0, 0, checks, skipped)
        )
        return replace(report, fail_on=tuple(sorted(self._settings.fail_on))), loss

    def _last_words(self) -> str:
        with (self._folder / "output").open("rb") as output:
            output.seek(max(output.seek(0, os.SEEK_END) - 2000, 0))
            lines = output.read().decode(errors="replace").strip().splitlines()
        return f"; its last output was {brief(lines[-1])!r}" if lines else ""
