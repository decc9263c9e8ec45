"""Noticing a Ctrl-C that the main thread cannot act on, because it waits inside TensorFlow.

Python runs signal handlers only in the main thread, between bytecodes. Its wake-up descriptor is
the one way for another thread to hear of a signal. An earlier descriptor still gets each one.
That thread then sends the main thread a harmless signal, and an answer shows that it is not stuck.
"""

import contextlib
import ctypes
import os
import signal
import socket
import threading
import time

from .status import Code, StatusError

WATCHER = "tfa_bridge Ctrl-C"  # the name of this package's one lasting thread
_PAUSE = 0.01
_PATIENCE = 0.3  # most calls end by themselves, and then no wait needs to be broken


class _Watcher:
    def __init__(self) -> None:
        # Holds the harmless signal until the main thread handles it. The handler is this dict's
        # `pop`, since a KeyboardInterrupt could land inside one that is written in Python.
        self._asked: dict[int, object] = {}
        self._sender: socket.socket | None = None
        self._asked_at = 0.0
        self._earlier = -1
        self._is_repeated = False

    def watch(self) -> None:
        if self._sender is None:
            receiver, self._sender = socket.socketpair()
            self._sender.setblocking(False)
            signal.signal(signal.SIGURG, self._asked.pop)  # which a process ignores by default
            threading.Thread(None, self._listen, WATCHER, (receiver,), daemon=True).start()
        earlier = signal.set_wakeup_fd(self._sender.fileno(), warn_on_full_buffer=False)
        if earlier != self._sender.fileno():
            self._earlier = earlier

    def forget(self) -> None:
        if self._sender is not None:
            signal.set_wakeup_fd(-1)
            self._sender.close()
            self._sender = None
            self._asked.clear()

    def is_main_stuck(self) -> bool:
        return bool(self._asked) and time.monotonic() - self._asked_at > _PATIENCE

    def _listen(self, receiver: socket.socket) -> None:
        while numbers := receiver.recv(64):
            if self._earlier != -1:
                with contextlib.suppress(OSError):
                    os.write(self._earlier, numbers)
            if signal.SIGINT in numbers:
                self._asked_at, self._is_repeated = time.monotonic(), False
                self._asked[signal.SIGURG] = None
            # Each question comes back here too, so it is asked again until it is answered.
            if self._asked and signal.getsignal(signal.SIGURG) == self._asked.pop:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)
                time.sleep(_PAUSE)
            else:
                self._asked.clear()

    def repeat(self) -> None:
        """Queues a second KeyboardInterrupt for the main thread, since the first will be lost.

        TensorFlow's C++ makes a failed op's error by calling a constructor written in Python. The
        signal's handler runs there, and C++ drops what it raises.
        """
        is_first, self._is_repeated = not self._is_repeated, True
        if is_first and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            main = ctypes.c_ulong(threading.main_thread().ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(main, ctypes.py_object(KeyboardInterrupt))


_watcher = _Watcher()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watcher.forget)


def watch() -> None:
    """Lets Ctrl-C break the waits of TensorFlow's threads. It acts only in the main thread."""
    if threading.current_thread() is threading.main_thread() and hasattr(signal, "SIGURG"):
        _watcher.watch()


def is_foreign(thread: threading.Thread) -> bool:
    """Says whether a thread was started outside Python, as TensorFlow's are."""
    return isinstance(thread, threading._DummyThread)


def check() -> None:
    """Raises CANCELLED in one of TensorFlow's threads if the main thread waits to handle Ctrl-C."""
    if _watcher.is_main_stuck() and is_foreign(threading.current_thread()):
        _watcher.repeat()
        raise StatusError(Code.CANCELLED, "Ctrl-C ended a wait for a replay table. Call again.")
