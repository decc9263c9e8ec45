"""What the rules find, before it is counted and given a reproducer."""

from __future__ import annotations

import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from ..._sources.layers import innermost
from ..._spaces.errors import SpaceError
from ..report.model import Severity

_PACKAGE = os.path.join(Path(__file__).parents[2], "")
_LIBRARIES = (*{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}, "<frozen")
_LONGEST_TEXT = 300
# What the user's code may raise without ending the check.
ENV_ERRORS = (Exception, SystemExit)


class Fault(NamedTuple):
    """One sighting. Those with the same `key` become one finding."""

    code: str
    severity: Severity
    path: str
    message: str
    hint: str
    variant: str = ""  # keeps different faults at one path apart
    file: str | None = None
    line: int | None = None

    def at(self, frame: traceback.FrameSummary | None) -> Fault:
        """With the frame's place in the fields, and at the end of the message."""
        if frame is None:
            return self
        message, file = self.message + locate(frame), short_path(frame.filename)
        return self._replace(message=message, file=file, line=frame.lineno)

    @property
    def key(self) -> tuple[str, ...]:
        return self.code, self.severity, self.path, self.variant


Flag = Callable[[Fault], object]


def from_error(code: str, error: SpaceError, severity: Severity = "error") -> Fault:
    return Fault(code, severity, error.path, error.mismatch, error.fix, error.fault)


def brief(text: Any) -> str:
    line = " ".join(str(text).split())
    return line if len(line) <= _LONGEST_TEXT else f"{line[: _LONGEST_TEXT - 3]}..."


def users_frame(error: BaseException, env: Any = None) -> traceback.FrameSummary | None:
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
    """The bridge's own code, or a reproducer that it runs."""
    return filename.startswith((_PACKAGE, "<string>"))


def is_library(filename: str) -> bool:
    return filename.startswith(_LIBRARIES)


def source_file(env: Any) -> str | None:
    try:
        return inspect.getsourcefile(type(innermost(env))) if env is not None else None
    except (TypeError, OSError):
        return None


def short_path(filename: str) -> str:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is not None and (label := shell.compile.format_code_name(filename)):
        return " ".join(label)  # "Cell In[3]", and not the cell's temporary file
    path = Path(filename)
    return path.relative_to(Path.cwd()).as_posix() if path.is_relative_to(Path.cwd()) else filename


def locate(frame: traceback.FrameSummary) -> str:
    line = f": {brief(frame.line)}" if frame.line else ""
    return f", at {short_path(frame.filename)}:{frame.lineno} in {frame.name}{line}"


def describe_exception(error: BaseException) -> str:
    try:
        text = brief(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def lacks_module(error: BaseException) -> bool:
    return isinstance(error, ImportError) or type(error).__name__ == "DependencyNotInstalled"


def crash(call: str, error: BaseException, env: Any = None) -> Fault:
    frame = users_frame(error, env)
    hint = "Mend that line: an agent takes every action that the space and the mask allow."
    if call != "step":
        hint = "Mend that line."
    if isinstance(error, SystemExit):
        hint = "Return, or raise an ordinary exception: this ends the program that uses the env."
    variant = f"{type(error).__name__} {frame and (os.path.abspath(frame.filename), frame.lineno)}"
    message = f"raised {describe_exception(error)}"
    return Fault("crash", "error", call, message, hint, variant).at(frame)


def hang(call: str, seconds: float, frame: traceback.FrameSummary | None) -> Fault:
    hint = "Look for a loop or a wait with no end. If the env is only slow, raise step_timeout."
    return Fault("hang", "error", call, f"no answer within {seconds:g} s", hint).at(frame)
