"""Waiting on a table in a way that never holds up Ctrl-C or the program's exit.

Every wait is cut into short slices. Between them a thread looks whether it should give up.
"""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
import threading
import time
from collections.abc import Iterator
from types import FrameType

from . import interrupts
from .addresses import REAL_SERVER
from .threads import library_call, other_threads

SLICE = 0.05
_EXIT_GRACE = 1.0  # how long every thread must be stuck, once the main thread has ended
_WARN_AFTER = 30.0
_log = logging.getLogger("tfa_bridge")


def slices(timeout: float | None = None) -> Iterator[float]:
    """Yields how long to wait next, until `timeout` seconds have passed. It yields at least once.

    Raises:
        SystemExit: There is no time-out, and this wait is all that keeps the program from ending.
        StatusError: Ctrl-C was pressed, and the main thread waits for TensorFlow.
    """
    start = time.monotonic()
    if timeout is not None:
        yield min(timeout, SLICE)
        while (left := start + timeout - time.monotonic()) > 0:
            interrupts.check()
            yield min(left, SLICE)
        return
    warned = False
    while True:
        yield SLICE
        interrupts.check()
        waited = time.monotonic() - start
        if program_is_over(waited):
            raise SystemExit
        if not warned and waited > _WARN_AFTER and not other_threads():
            warned = True
            _log.warning(
                "A call has waited %d s for a replay table. If the table is embedded, only this "
                "process can reach it, and no other thread is running. %s",
                _WARN_AFTER,
                REAL_SERVER,
            )


class _Exit:
    """Knows when the program is over, and gets TensorFlow's threads out of Python by then.

    A thread that is inside Python when the interpreter shuts down aborts or hangs the process.
    """

    def __init__(self) -> None:
        self.begun = False
        self.callbacks: set[int] = set()
        self.last_callback = -1.0
        self._calls: list[FrameType | None] = []
        self._since = 0.0

    def only_waits_are_left(self) -> bool:
        if not getattr(threading, "_SHUTTING_DOWN", False):  # set before the threads are joined
            return False
        main = threading.main_thread()
        joined = [each for each in threading.enumerate() if not each.daemon and each is not main]
        calls = [library_call(thread) for thread in joined]
        if calls != self._calls:
            self._calls, self._since = calls, time.monotonic()
        return bool(calls) and all(calls) and time.monotonic() - self._since > _EXIT_GRACE

    def drain(self) -> None:
        self.begun = True
        deadline = time.monotonic() + 5
        while time.monotonic() < deadline and (
            self.callbacks or time.monotonic() - self.last_callback < 2 * SLICE
        ):
            time.sleep(SLICE / 5)


_exit = _Exit()
atexit.register(_exit.drain)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_exit.callbacks.clear)


def program_is_over(waited: float) -> bool:
    """Says whether a wait that has lasted so many seconds should give up.

    It should if the main thread has ended, and each thread that Python waits for is stuck.
    """
    if threading.current_thread() is threading.main_thread():
        return False
    return _exit.begun or (_exit.only_waits_are_left() and waited > _EXIT_GRACE)


def exit_has_begun() -> bool:
    """Says whether the interpreter is about to shut down."""
    return _exit.begun


@contextlib.contextmanager
def callback() -> Iterator[None]:
    """Marks a call from one of TensorFlow's threads, which the program's exit lets finish."""
    thread = threading.get_ident()
    _exit.callbacks.add(thread)
    try:
        yield
    finally:
        _exit.last_callback = time.monotonic()
        _exit.callbacks.discard(thread)
