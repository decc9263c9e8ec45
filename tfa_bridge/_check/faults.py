"""A fault as a rule finds it, and the line of the user's code that it comes from."""

from __future__ import annotations

import os
import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._sources.tracebacks import describe_exception, is_library, locate, short_path, users_frame
from .._spaces.errors import SpaceError
from .report.words import Severity


class Fault(NamedTuple):
    """One sighting of a fault. Those with the same `key` become one finding."""

    kind: str  # a row of the table of hints: a code, or "code/case"
    path: str
    message: str
    severity: Severity = "error"
    values: Mapping[str, object] = {}  # for the blanks in the hint
    variant: str = ""  # keeps different faults of one kind and path apart
    file: str | None = None
    line: int | None = None

    @property
    def code(self) -> str:
        return self.kind.partition("/")[0]

    def at(self, frame: traceback.FrameSummary | None) -> Fault:
        """Adds the frame's place to the fields, and to the end of the message."""
        if frame is None:
            return self
        message, file = self.message + locate(frame), short_path(frame.filename)
        return self._replace(message=message, file=file, line=frame.lineno)

    def of_agent(self, agent: object) -> Fault:
        """Names a game's agent at the end of the message."""
        return self._replace(message=f"{self.message} (agent {agent!r})")

    def ignored_by(self, ignore: frozenset[str]) -> frozenset[str]:
        """The entries of `ignore` that accept this fault."""
        return ignore & {self.code, f"{self.code}:{self.path}"}

    @property
    def key(self) -> tuple[str, ...]:
        return self.kind, self.severity, self.path, self.variant


def from_error(kind: str, error: SpaceError, severity: Severity = "error") -> Fault:
    """The fault that a lower package has described. Its hint may quote that error's fix."""
    values = {"fix": error.fix, "expected": error.expected}
    return Fault(kind, error.path, error.mismatch, severity, values, error.fault)


def lacks_module(error: BaseException) -> bool:
    """Whether an exception says that a package is not installed."""
    return isinstance(error, ImportError) or type(error).__name__ == "DependencyNotInstalled"


def crash(call: str, error: BaseException, env: Any = None) -> Fault:
    """The fault of an env that raised in `call`."""
    frame = users_frame(error, env)
    case = "/exit" if isinstance(error, SystemExit) else "/step" if call == "step" else ""
    if isinstance(error, NotImplementedError) and frame and is_library(frame.filename):
        case = "/undefined" if frame.name == call else case  # the base class's own method
    variant = f"{type(error).__name__} {frame and (os.path.abspath(frame.filename), frame.lineno)}"
    message = f"raised {describe_exception(error)}"
    return Fault(f"crash{case}", call, message, values={"call": call}, variant=variant).at(frame)


def hang(call: str, seconds: float, frame: traceback.FrameSummary | None) -> Fault:
    """The fault of an env that did not return from `call`."""
    return Fault("hang", call, f"no answer within {seconds:g} s").at(frame)
