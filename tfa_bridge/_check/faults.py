"""A fault as a rule finds it, and the line of the user's code that it comes from."""

from __future__ import annotations

import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .._sources.layers import innermost
from .._spaces.errors import SpaceError
from .report.words import Severity

_PACKAGE = os.path.join(Path(__file__).parents[1], "")
_LIBRARIES = (*{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}, "<frozen")
_LONGEST_TEXT = 300
# What the user's code may raise without ending the check.
ENV_ERRORS = (Exception, SystemExit)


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


def brief(text: object) -> str:
    """Shortens a text to one line."""
    line = " ".join(str(text).split())
    return line if len(line) <= _LONGEST_TEXT else f"{line[: _LONGEST_TEXT - 3]}..."


def users_frame(error: BaseException, env: Any = None) -> traceback.FrameSummary | None:
    """The frame of an exception's traceback that its reader most needs."""
    return choose_frame(traceback.extract_tb(error.__traceback__), env)


def choose_frame(
    stack: Iterable[traceback.FrameSummary], env: Any = None
) -> traceback.FrameSummary | None:
    """The innermost frame of the user's code, or else of the env's own file, or else of any."""
    frames = [frame for frame in stack if not is_ours(frame.filename)]
    own = [frame for frame in frames if not is_library(frame.filename)]
    home = [frame for frame in frames if frame.filename == source_file(env)]
    return next((chosen[-1] for chosen in (own, home, frames) if chosen), None)


def is_ours(filename: str) -> bool:
    """Whether a file is the bridge's own code, or a reproducer that it runs."""
    return filename.startswith((_PACKAGE, "<string>"))


def is_library(filename: str) -> bool:
    """Whether a file belongs to Python or to an installed package."""
    return filename.startswith(_LIBRARIES)


def source_file(env: Any) -> str | None:
    """The file that defines the env under its wrappers, if that is known."""
    try:
        return inspect.getsourcefile(type(innermost(env))) if env is not None else None
    except (TypeError, OSError):
        return None


def short_path(filename: str) -> str:
    """A file's name from the current folder, or the name of a notebook's cell."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is not None and (label := shell.compile.format_code_name(filename)):
        return " ".join(label)  # "Cell In[3]", and not the cell's temporary file
    path = Path(filename)
    return path.relative_to(Path.cwd()).as_posix() if path.is_relative_to(Path.cwd()) else filename


def locate(frame: traceback.FrameSummary) -> str:
    """The end of a message that names a frame's file, line and source."""
    line = f": {brief(frame.line)}" if frame.line else ""
    return f", at {short_path(frame.filename)}:{frame.lineno} in {frame.name}{line}"


def describe_exception(error: BaseException) -> str:
    """An exception's type and text, in one line."""
    try:
        text = brief(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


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
