"""Starting a child process, learning why it hangs or died, and ending it."""

from __future__ import annotations

import errno
import faulthandler
import multiprocessing
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from .channel import Channel

_EXIT_SECONDS = 2.0
_DESCRIPTORS = 4  # of each child: two sockets, and two pipes of multiprocessing's
_SPARE_DESCRIPTORS = 7  # to start a child, and for multiprocessing's resource tracker
_STARTING = threading.Lock()


class Child:
    """A new process that runs `main(channel)`. It and all that it starts end with this process."""

    def __init__(self, main: Callable[[Channel], object], *, spins: bool = False) -> None:
        (ours, theirs), (self._stacks, their_stacks) = socket.socketpair(), socket.socketpair()
        self.channel = Channel(ours, spins=spins)
        # Spawned, since a fork would copy TensorFlow's locks without its threads.
        self._process = multiprocessing.get_context("spawn").Process(
            target=_run, args=(main, theirs, their_stacks, spins), daemon=True
        )
        with theirs, their_stacks, _STARTING, _main_module_hidden():
            self._process.start()

    def stack(self) -> str:
        """Gives the stack at which the child hangs or died, or nothing if it wrote none."""
        if sys.platform != "win32" and self._process.is_alive():
            os.kill(self._process.pid, signal.SIGUSR1)  # type: ignore[arg-type]  # it has started
        text = b""
        self._stacks.settimeout(_EXIT_SECONDS)
        with suppress(OSError):
            while part := self._stacks.recv(2**16):
                text += part
                self._stacks.settimeout(0.2)
        return text.decode(errors="replace").strip()

    def ending(self) -> str:
        """Waits a moment for the child to exit, and says how it did."""
        self._process.join(_EXIT_SECONDS)
        code = self._process.exitcode
        with suppress(ValueError):  # only a negative code names a signal
            return f"signal {signal.Signals(-(code or 0)).name}"
        return f"exit code {code}"

    def kill(self) -> None:
        """Ends the child, and the processes that it started."""
        if sys.platform != "win32":
            with suppress(OSError):  # all of its group have exited, or it has no group yet
                os.killpg(self._process.pid, signal.SIGKILL)  # type: ignore[arg-type]  # as above
        self._process.kill()  # an env may ignore a gentler signal
        self._process.join()
        self.channel.socket.close()
        self._stacks.close()


def require_descriptors(children: int, fix: str) -> None:
    """Raises an OSError if this process may not open enough files to start so many children."""
    if sys.platform == "win32":  # whose sockets and pipes have no such limit
        return
    import resource

    limit, used = resource.getrlimit(resource.RLIMIT_NOFILE)[0], 0
    with suppress(OSError):
        used = len(os.listdir("/dev/fd")) - 1  # less the listing's own
    needed = used + children * _DESCRIPTORS + _SPARE_DESCRIPTORS
    if limit != resource.RLIM_INFINITY and needed > limit:
        most = max(limit - used - _SPARE_DESCRIPTORS, 0) // _DESCRIPTORS
        raise OSError(
            errno.EMFILE,
            f"There are too many workers for the limit of {limit} open files. Each takes "
            f"{_DESCRIPTORS}, and {used} are in use, so there is room for {most} worker processes, "
            f"not {children}. {fix}, or run `ulimit -n {2 * needed}` before Python starts.",
        )


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Keeps a spawned child from running the user's script, and its TensorFlow import, again."""
    main = vars(sys.modules["__main__"])
    hidden: dict[str, object] = {
        name: main.pop(name) for name in ("__file__", "__spec__") if name in main
    }
    main["__spec__"] = None
    try:
        yield
    finally:
        main.update(hidden)


def _run(
    main: Callable[[Channel], object], connection: socket.socket, stacks: socket.socket, spins: bool
) -> None:
    """Runs in the child."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
    multiprocessing.current_process().daemon = False  # or an env could start no process
    faulthandler.enable(stacks.fileno(), all_threads=False)
    if sys.platform != "win32":
        os.setsid()
        faulthandler.register(signal.SIGUSR1, stacks.fileno(), all_threads=False)
        # A process that held on to the socket would hide this one's death.
        connection.set_inheritable(False)
        os.register_at_fork(after_in_child=connection.close)
    _end_with_parent()
    main(Channel(connection, spins=spins))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    if sys.platform == "linux":
        import fcntl

        # The kernel kills our group when the parent's end of this pipe closes, even in native code.
        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        parent.join()
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
