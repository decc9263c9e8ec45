"""Checking a target in a child process, so that a crash or a hang in native code is a finding."""

from __future__ import annotations

import os
import pickle
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from traceback import FrameSummary
from typing import IO, Any, Literal

from ..._processes import Child
from ..._sources.targets import LoadError
from ..._sources.tracebacks import brief, choose_frame
from ..faults import Fault, hang
from ..report import Coverage, Finding, Report
from ..report.words import SEVERITIES
from ..reproducers import ReplayTemplate
from ..rules.table import ADVICE, CODES
from ..running.context import Entry
from ..running.driver import MOST_RECORDED
from ..settings import IMPORT_SECONDS, Settings
from .child import Call, main, remove_output

_GRACE_SECONDS = 2.0  # the child's own watchdog gives the better report, so it goes first
_POLL_SECONDS = 0.1


class _Lost(Exception):
    """The child died or hung before it had a result."""


def check_in_child(
    target: str, settings: Settings, cancel: threading.Event, progress: Callable[[float], None]
) -> Report:
    """Checks a target, and leaves no process behind. Raises LoadError if it cannot be loaded."""
    with _started(target, settings, cancel) as child:
        with suppress(_Lost):
            report: Report = child.follow(progress)
            return report
        loss = child.loss()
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
    with _started(pattern, settings, threading.Event()) as child:
        try:
            return list(child.follow())
        except _Lost:
            raise LoadError(f"{pattern} cannot be imported: the process died or hung.") from None


@contextmanager
def _started(target: str, settings: Settings, cancel: threading.Event) -> Iterator[_Follower]:
    if cancel.is_set():
        raise CancelledError
    with ExitStack() as stack:
        descriptor, name = tempfile.mkstemp(prefix="tfa_bridge_")
        stack.callback(remove_output, name)
        output = stack.enter_context(open(descriptor, "rb"))
        child = Child(main)
        stack.callback(child.kill)
        child.channel.send(pickle.dumps((target, settings, name)))
        child.channel.set_timeout(_POLL_SECONDS)
        yield _Follower(target, settings, child, output, cancel)


@dataclass
class _Follower:
    """Follows what the child sends, and reports in its place if it dies or hangs."""

    _target: str
    _settings: Settings
    _child: Child
    _output: IO[bytes]
    _cancel: threading.Event
    findings: list[Finding] = field(default_factory=list)
    lost_by: Literal["crash", "hang", None] = None
    _template: ReplayTemplate | None = None
    _actions: list[bytes] = field(default_factory=list)  # since the latest reset

    def follow(self, progress: Callable[[float], None] = lambda share: None) -> Any:
        """Waits for the child's result. Raises _Lost if it dies or hangs first."""
        self._call = Call("import", self._settings.allowance(IMPORT_SECONDS), None, b"")
        while True:
            match self._receive():
                case "call", fields:
                    self._call = call = Call(*fields)
                    if call.name != "step":
                        self._actions.clear()
                    elif len(self._actions) < MOST_RECORDED:
                        self._actions.append(call.action)
                case "progress", share:
                    progress(share)
                case "finding", finding:
                    self.findings.append(finding)
                case "template", template:
                    self._template = template
                case "unloadable", reason:
                    raise LoadError(reason)
                case _, result:
                    return result

    def _receive(self) -> Any:
        start, allowed = time.monotonic(), self._settings.allowance(self._call.seconds or 0)
        while not self._cancel.is_set():
            try:
                return pickle.loads(self._child.channel.receive())
            except TimeoutError:
                if allowed and time.monotonic() - start > allowed + _GRACE_SECONDS:
                    self.lost_by = "hang"
            except (EOFError, OSError):
                self.lost_by = "crash"
            if self.lost_by:
                raise _Lost
        raise CancelledError

    def loss(self) -> Entry:
        """Gives the fault of the call in which the child died or hung."""
        call, ending = self._call, self._child.ending() if self.lost_by == "crash" else ""
        found = re.findall(r'File "(.*)", line (\d+) in (.*)', self._child.stack())
        frame = choose_frame(
            FrameSummary(file, int(line), name) for file, line, name in found[::-1]
        )
        fault = hang(call.name, call.seconds or 0, frame)
        if ending:
            fault = Fault("crash/process", call.name, f"the process died ({ending})").at(frame)
            fault = fault._replace(message=fault.message + self._last_words())
        if call.name == "import":
            raise LoadError(f"{self._target} cannot be imported: {fault.message}")
        entry = Entry(fault)
        if call.place is not None:
            seed, entry.episode, entry.step = call.place
            if self._template is not None and len(self._actions) == entry.step:
                with suppress(Exception):  # an action of the user's own class cannot be read here
                    episode = seed, [*map(pickle.loads, self._actions)]
                    seconds = self._settings.replay_seconds
                    entry.reproducer = self._template.in_a_process(fault, episode, (), seconds)
        return entry

    def _last_words(self) -> str:
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - 2000, 0))
        lines = self._output.read().decode(errors="replace").strip().splitlines()
        return f"; its last output was {brief(lines[-1])!r}" if lines else ""
