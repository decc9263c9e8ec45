"""Waiting on a table in a way that never holds up Ctrl-C or the program's exit.

Every wait is cut into short slices. Between them a thread looks whether it should give up.
"""

import atexit
import contextlib
import logging
import math
import os
import threading
import time
from collections.abc import Iterator

from . import interrupts
from .status import REAL_SERVER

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
    start, warned = time.monotonic(), False
    limit = math.inf if timeout is None else timeout
    yield min(limit, SLICE)
    while (waited := time.monotonic() - start) < limit:
        interrupts.check()
        if program_is_over(waited if timeout is None else 0):
            raise SystemExit
        if timeout is None and not warned and waited > _WARN_AFTER and not other_threads():
            warned = True
            _log.warning(
                "A call has waited %d s for a replay table. If the table is embedded, only this "
                "process can reach it, and no other thread is running. %s",
                _WARN_AFTER,
                REAL_SERVER,
            )
        yield min(limit - waited, SLICE)


def other_threads() -> set[threading.Thread]:
    """Returns the program's other Python threads, without TensorFlow's and the watcher."""
    threads = {each for each in threading.enumerate() if not interrupts.is_foreign(each)}
    return {each for each in threads if each.name != interrupts.WATCHER} - {
        threading.current_thread()
    }


class _Exit:
    """Knows when the program is over, and gets TensorFlow's threads out of Python by then.

    A thread that is inside Python when the interpreter shuts down aborts or hangs the process.
    """

    def __init__(self) -> None:
        self.begun = False
        self.callbacks: set[int] = set()
        self.last_callback = -1.0
        self._stuck_at: dict[threading.Thread, float] = {}

    def only_waits_are_left(self) -> bool:
        """Notes that this thread is stuck, and says whether every other has lately said so too."""
        if not getattr(threading, "_SHUTTING_DOWN", False):  # set before the threads are joined
            return False
        now = self._stuck_at[threading.current_thread()] = time.monotonic()
        others = other_threads() - {threading.main_thread()}
        return all(now - self._stuck_at.get(each, -math.inf) < 4 * SLICE for each in others)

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

    It should if the main thread has ended, and every other is stuck on an embedded table. A stream
    to a real server has a thread of its own, which never is.
    """
    if threading.current_thread() is threading.main_thread():
        return False
    return _exit.begun or (waited > _EXIT_GRACE and _exit.only_waits_are_left())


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
