"""Checking a target in a child process, so that a crash or a hang in native code is a finding."""

from __future__ import annotations

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from traceback import FrameSummary
from typing import IO, Any

from ..._sources.child_processes import STACK_SIGNAL, describe_exit
from ..report import Report
from ..report.model import Coverage, Finding, by_severity
from ..rules.table import CODES
from ..running.collector import Entry
from ..running.faults import Fault, brief, choose_frame, hang
from ..running.reproducers import ReplayTemplate
from ..running.settings import Settings
from ..running.targets import LoadError
from .child import Call

_GRACE_SECONDS = 2.0  # the child's own watchdog gives the better report, so it goes first
_POLL_SECONDS = 0.02
# The current folder comes off the path until the bridge has loaded: a user's file could shadow
# one of the modules that it needs.
_CHILD = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv.pop(1)]; "
    "from tfa_bridge._check.isolation.child import main; main()"
)


def check_in_child(target: str, settings: Settings, progress: Callable[[float], None]) -> Report:
    """Raises LoadError if the target cannot be loaded. Leaves no process behind."""
    with tempfile.TemporaryDirectory(prefix="tfa_bridge_") as name:
        folder = Path(name)
        (folder / "order").write_bytes(pickle.dumps((target, settings)))
        for log in ("calls", "events", "stacks"):
            (folder / log).touch()
        with (folder / "output").open("wb") as output, (folder / "events").open("rb") as events:
            child = subprocess.Popen(
                [sys.executable, "-c", _CHILD, str(Path(__file__).parents[3]), name],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                return _ChildProcess(target, settings, folder, child).follow(events, progress)
            finally:
                with suppress(OSError, AttributeError):
                    os.killpg(child.pid, signal.SIGKILL)  # with any workers that the env started
                child.kill()
                child.wait()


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
    _findings: list[Finding] = field(default_factory=list)
    _template: ReplayTemplate | None = None

    def follow(self, events: IO[bytes], progress: Callable[[float], None]) -> Report:
        last_change, last_stamp = time.monotonic(), None
        while True:
            has_exited = self._child.poll() is not None
            for kind, value in _records(events):
                if isinstance(value, Report):
                    return value
                if kind == "unloadable":
                    raise LoadError(value)
                if kind == "progress":
                    progress(value)
                elif kind == "finding":
                    self._findings.append(value)
                else:
                    self._template = value
            if has_exited:
                return self._report_loss(hung=False)
            status = (self._folder / "calls").stat()
            if (stamp := (status.st_size, status.st_mtime_ns)) != last_stamp:
                last_change, last_stamp = time.monotonic(), stamp
            elif self._is_overdue(time.monotonic() - last_change):
                if STACK_SIGNAL is not None:
                    self._child.send_signal(STACK_SIGNAL)
                    time.sleep(0.2)
                return self._report_loss(hung=True)
            time.sleep(_POLL_SECONDS)

    def _calls(self) -> list[Call]:
        with (self._folder / "calls").open("rb") as file:
            return [Call(*record) for record in _records(file)]

    def _is_overdue(self, silence: float) -> bool:
        timeout = self._settings.step_timeout
        if timeout is None or silence < timeout + _GRACE_SECONDS:
            return False
        calls = self._calls()
        return bool(calls) and silence > (calls[-1].seconds or timeout) + _GRACE_SECONDS

    def _report_loss(self, *, hung: bool) -> Report:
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
                entry.reproducer = self._template.replay((seed, actions))
        findings = [entry.finding()] * (fault.code not in self._settings.ignore) + self._findings
        found_codes = {finding.code for finding in findings}
        skipped = {code: "the process did not survive" for code in CODES if code not in found_codes}
        coverage = Coverage(0, 0, tuple(code for code in CODES if code in found_codes), skipped)
        return Report(self._target, self._settings.seed, by_severity(findings), coverage)

    def _last_words(self) -> str:
        with (self._folder / "output").open("rb") as output:
            output.seek(max(output.seek(0, os.SEEK_END) - 2000, 0))
            lines = output.read().decode(errors="replace").strip().splitlines()
        return f"; its last output was {brief(lines[-1])!r}" if lines else ""
