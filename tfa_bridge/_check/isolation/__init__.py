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
from ..._sources.targets import LoadError
from ..._sources.tracebacks import brief, choose_frame
from ..faults import Fault, hang
from ..report import Coverage, Finding, Report
from ..report.words import SEVERITIES
from ..reproducers import ReplayTemplate
from ..rules.table import ADVICE, CODES
from ..running.context import Entry
from ..settings import Settings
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


def check_in_child(
    target: str, settings: Settings, cancel: threading.Event, progress: Callable[[float], None]
) -> Report:
    """Checks a target, and leaves no process behind. Raises LoadError if it cannot be loaded."""
    with _started("check", target, settings, cancel) as child:
        with suppress(_Lost):
            report: Report = child.follow(progress)
            return report
        loss = child.loss()
    if loss.reproducer is not None and not loss.fault.ignored_by(settings.ignore):
        code = loss.reproducer.code
        with _started("run", code, settings, cancel) as again, suppress(LoadError, _Lost):
            again.follow()
        loss.reproducer = replace(loss.reproducer, reproduced=again.lost_by == child.lost_by)
    findings = [] if loss.fault.ignored_by(settings.ignore) else [loss.finding()]
    findings = sorted(findings + child.findings, key=lambda f: SEVERITIES.index(f.severity))
    found = {finding.code for finding in findings}
    reason = "the env hung" if child.lost_by == "hang" else "the process did not survive"
    skipped = {code: reason for code in CODES if code not in found}
    checks = tuple(code for code in CODES if code in found and code not in ADVICE)
    coverage, fail_on = Coverage(0, 0, checks, skipped), tuple(sorted(settings.fail_on))
    return Report(target, settings.seed, findings, coverage, fail_on=fail_on)


def match_in_child(pattern: str, settings: Settings) -> list[str]:
    """Lists the targets that a pattern stands for. Finding them imports the user's code."""
    with _started("match", pattern, settings, threading.Event()) as child:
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
        # On Windows, a file cannot be deleted while a process of the env's still holds it.
        name = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="tfa_bridge_", ignore_cleanup_errors=True)
        )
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
    findings: list[Finding] = field(default_factory=list)
    lost_by: Literal["crash", "hang", None] = None
    _template: ReplayTemplate | None = None

    def follow(self, progress: Callable[[float], None] = lambda share: None) -> Any:
        """Waits for the child's result. Raises _Lost if it dies or hangs first."""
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
                    self.findings.append(value)
                else:
                    self._template = value
            if self._child.returncode == CANNOT_WRITE and not self._can_write():
                raise OSError(f"cannot write in {self._folder.parent}. Free space, or set TMPDIR.")
            if has_exited:
                self.lost_by = "crash"
                raise _Lost
            status = (self._folder / "calls").stat()
            if (stamp := (status.st_size, status.st_mtime_ns)) != last_stamp:
                last_change, last_stamp = time.monotonic(), stamp
            elif self._is_overdue(time.monotonic() - last_change):
                if STACK_SIGNAL is not None:
                    self._child.send_signal(STACK_SIGNAL)
                    time.sleep(0.2)
                self.lost_by = "hang"
                raise _Lost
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

    def loss(self) -> Entry:
        """The fault of the call in which the child died or hung."""
        calls = self._calls()
        last = calls[-1] if calls else Call("import", None, None, None)
        stacks = (self._folder / "stacks").read_text(errors="replace")
        found = re.findall(r'File "(.*)", line (\d+) in (.*)', stacks)
        frames = [FrameSummary(file, int(line), name) for file, line, name in reversed(found)]
        frame = choose_frame(frames)
        if self.lost_by == "hang":
            fault = hang(last.name, last.seconds or 0, frame)
        else:
            message = f"the process died ({describe_exit(self._child.returncode)})"
            fault = Fault("crash/process", last.name, message).at(frame)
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
        return entry

    def _last_words(self) -> str:
        with (self._folder / "output").open("rb") as output:
            output.seek(max(output.seek(0, os.SEEK_END) - 2000, 0))
            lines = output.read().decode(errors="replace").strip().splitlines()
        return f"; its last output was {brief(lines[-1])!r}" if lines else ""
