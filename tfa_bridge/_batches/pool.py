"""Starting workers, talking to them, and ending them."""

from __future__ import annotations

import errno
import multiprocessing
import os
import pickle
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from .channel import STACK_SIGNAL, Channel, describe_exit
from .worker import Reply, serve

_EMPTY = Reply()
_EXIT_SECONDS = 2.0
_DESCRIPTORS = 4  # of each worker: two sockets, and two pipes of multiprocessing's
_SPARE_DESCRIPTORS = 7  # to start a worker, and for multiprocessing's resource tracker


class Worker:
    """A process that steps a share of the envs, as the caller sees it."""

    def __init__(self, envs: range, *, spins: bool) -> None:
        self.envs, self.lanes = envs, envs
        self._timeout: float | None = None
        (ours, theirs), (self._stacks, their_stacks) = socket.socketpair(), socket.socketpair()
        self.channel = Channel(ours, spins=spins)
        # Spawned, since a fork would copy TensorFlow's locks without its threads.
        context = multiprocessing.get_context("spawn")
        self.process = context.Process(
            target=serve, args=(theirs, their_stacks, spins), daemon=True
        )
        with theirs, their_stacks, _main_module_hidden():
            self.process.start()

    @property
    def name(self) -> str:
        lanes = self.lanes
        return f"lane {lanes[0]}" if len(lanes) == 1 else f"lanes {lanes[0]} to {lanes[-1]}"

    def send(self, message: bytes, timeout: float | None) -> None:
        self._timeout = timeout
        self.channel.set_timeout(timeout)
        if self.channel.unanswered:
            self.receive()  # the reply to a call that Ctrl-C left
        try:
            self.channel.send(message)
        except OSError as error:
            raise self._diagnose(error) from None

    def receive(self) -> Reply:
        try:
            message = self.channel.receive()
        except (EOFError, OSError) as error:
            raise self._diagnose(error) from None
        return pickle.loads(message) if message else _EMPTY

    def _diagnose(self, error: Exception) -> Exception:
        if isinstance(error, TimeoutError) and self.process.is_alive():
            if STACK_SIGNAL is not None and self.process.pid is not None:
                os.kill(self.process.pid, STACK_SIGNAL)
            return TimeoutError(
                f"{self.name}: the env hangs, with no answer in {self._timeout:g} s. If it is only "
                f"slow, pass a larger step_timeout.{self._stack()}"
            )
        self.process.join(_EXIT_SECONDS)
        return RuntimeError(
            f"{self.name}: its worker died ({describe_exit(self.process.exitcode)}). Run the env "
            f"through `tfa-bridge check` to find the cause.{self._stack()}"
        )

    def _stack(self) -> str:
        text = b""
        self._stacks.settimeout(_EXIT_SECONDS)
        with suppress(OSError):
            while part := self._stacks.recv(2**16):
                text += part
                self._stacks.settimeout(0.2)
        return f"\n{text.decode(errors='replace').strip()}" if text else ""

    def kill(self) -> None:
        self.process.kill()  # an env may ignore a gentler signal
        self.process.join()
        self.channel.socket.close()
        self._stacks.close()


def require_descriptors(workers: int) -> None:
    """Raises an OSError if this process may not open enough files to start so many workers."""
    if sys.platform == "win32":  # whose sockets and pipes have no such limit
        return
    import resource

    limit, used = resource.getrlimit(resource.RLIMIT_NOFILE)[0], 0
    with suppress(OSError):
        used = len(os.listdir("/dev/fd")) - 1  # less the listing's own
    needed = used + workers * _DESCRIPTORS + _SPARE_DESCRIPTORS
    if limit != resource.RLIM_INFINITY and needed > limit:
        most = max(limit - used - _SPARE_DESCRIPTORS, 0) // _DESCRIPTORS
        raise OSError(
            errno.EMFILE,
            f"load_batch: too many workers for the limit of {limit} open files. Each takes "
            f"{_DESCRIPTORS}, and {used} are in use, so there is room for {most} worker processes, "
            f"not {workers}. Pass a smaller workers=N, each of which steps several envs, or run "
            f"`ulimit -n {2 * needed}` before Python starts.",
        )


def end_workers(workers: Sequence[Worker], seconds: float | None) -> list[Reply | None]:
    """Lets each worker finish its call and close its envs. None marks one that was cut short."""
    replies: list[Reply | None] = [None] * len(workers)
    deadline = None if seconds is None else time.monotonic() + seconds
    try:
        for worker in workers:
            with suppress(OSError):
                worker.channel.set_timeout(seconds)
                worker.channel.send(pickle.dumps(("close", ())))
        for worker in workers:
            with suppress(EOFError, OSError):
                for _ in range(worker.channel.unanswered or 1):
                    worker.channel.set_timeout(deadline and deadline - time.monotonic())
                    message = worker.channel.receive()
                replies[workers.index(worker)] = pickle.loads(message) if message else _EMPTY
        for worker, reply in zip(workers, replies, strict=True):
            if reply is not None:
                worker.process.join(_EXIT_SECONDS)  # for its exit handlers
    finally:
        for worker in workers:
            worker.kill()
    return replies


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Keeps spawned workers from running the user's script, and its TensorFlow import, again.

    cloudpickle sends what the script defines by value, so the workers do not need it.
    """
    main = vars(sys.modules["__main__"])
    hidden: dict[str, object] = {
        name: main.pop(name) for name in ("__file__", "__spec__") if name in main
    }
    main["__spec__"] = None
    try:
        yield
    finally:
        main.update(hidden)
