"""What the program's threads are, and which library call each is in."""

from __future__ import annotations

import sys
import threading
from types import FrameType

WATCHER = "tfa_bridge Ctrl-C"  # the name of this package's one lasting thread
_LIBRARIES = ("tensorflow.", "tfa_bridge._replay.")


def other_threads() -> set[threading.Thread]:
    """Returns the program's other Python threads, without TensorFlow's and the watcher."""
    threads = {each for each in threading.enumerate() if not is_foreign(each)}
    return {each for each in threads if each.name != WATCHER} - {threading.current_thread()}


def is_foreign(thread: threading.Thread) -> bool:
    """Says whether a thread was started outside Python, as TensorFlow's are."""
    return isinstance(thread, threading._DummyThread)


def library_call(thread: threading.Thread) -> FrameType | None:
    """Returns the frame by which a thread entered TensorFlow or this package, if it has."""
    frame, entry = sys._current_frames().get(thread.ident or 0), None
    while frame:
        if frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
            entry = frame
        frame = frame.f_back
    return entry
