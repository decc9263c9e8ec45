"""Interrupting a call that takes too long, while the env stays on the caller's thread."""

from __future__ import annotations

import ctypes
import signal
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .running.driver import Trace

# Ignored by default, so one that arrives late does no harm.
_SIGNAL = getattr(signal, "SIGURG", None)


class Hang(BaseException):
    """A call took too long. It is no Exception, so that an env's `except Exception` lets it by."""

    call = ""
    seconds = 0.0


class Watchdog:
    """Runs each call into the user's code under a deadline.

    Native code that never returns to Python cannot be interrupted; the command covers that.
    """

    def __init__(self, timeout: float | None) -> None:
        self.timeout = timeout
        self._deadline: float | None = None
        self._stop = threading.Event()
        self._thread_id = threading.get_ident()
        on_main_thread = threading.current_thread() is threading.main_thread()
        self._signal = _SIGNAL if on_main_thread else None

    def __enter__(self) -> Watchdog:
        if self._signal is not None:
            self._old_handler = signal.signal(self._signal, self._raise_if_late)
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._thread.join()
        if self._signal is not None:
            signal.signal(self._signal, self._old_handler or signal.SIG_DFL)

    def send(self, kind: str, value: object) -> None:
        """Passes on a "template", a "finding" or the "progress", where a parent process listens."""

    def call(
        self, name: str, seconds: float | None, run: Callable[[], Any], trace: Trace | None = None
    ) -> Any:
        """Gives what `run` returns, or raises Hang if it takes over `seconds`."""
        if seconds is None:
            return run()
        self._deadline = deadline = time.monotonic() + seconds
        try:
            try:
                result = run()
            finally:
                self._deadline = None
            if time.monotonic() > deadline:
                raise Hang
        except Hang as hang:
            hang.call, hang.seconds = name, seconds
            raise
        return result

    def _is_late(self) -> bool:
        deadline = self._deadline
        return deadline is not None and time.monotonic() > deadline

    def _raise_if_late(self, *_: object) -> None:
        if self._is_late():
            raise Hang

    def _watch(self) -> None:
        while self.timeout is not None and not self._stop.wait(min(self.timeout / 4, 0.25)):
            if not self._is_late():
                continue
            if self._signal is not None:
                signal.pthread_kill(self._thread_id, self._signal)
            else:
                self._deadline = time.monotonic() + 1  # one exception at a time
                thread = ctypes.c_ulong(self._thread_id)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(Hang))
