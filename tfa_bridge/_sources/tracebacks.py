"""The line of the user's own code in a traceback, and words for it."""

import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .layers import innermost

_PACKAGE = os.path.join(Path(__file__).parents[1], "")
_LIBRARIES = (*{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}, "<frozen")
_LONGEST_TEXT = 300
# What the user's code may raise without ending the program.
ENV_ERRORS = (Exception, SystemExit)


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
