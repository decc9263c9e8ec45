"""A worker as the caller sees it: its commands, its replies and its end."""

from __future__ import annotations

import pickle
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

from .._processes import Child
from .worker import Reply, serve

CLOSE = "close", ()
_EMPTY = Reply()
_AFTER = "The next reset() makes all envs anew."


class Worker(ABC):
    """Steps a share of the envs, somewhere else."""

    envs: range
    lanes: range

    @property
    def name(self) -> str:
        lanes = self.lanes
        return f"lane {lanes[0]}" if len(lanes) == 1 else f"lanes {lanes[0]} to {lanes[-1]}"

    @abstractmethod
    def send(self, message: bytes, timeout: float | None) -> None:
        """Sends a command. The time-out holds for its reply too."""

    @abstractmethod
    def receive(self) -> Reply:
        """Gives the reply to the latest command, or raises if the worker hangs or has died."""

    def _hangs(self, seconds: float | None, stack: str = "") -> TimeoutError:
        return TimeoutError(
            f"{self.name}: the env hangs, with no answer in {seconds:g} s. If it is only slow, "
            f"pass a larger step_timeout. {_AFTER}\n{stack}"
        )

    def _died(self, how: str) -> str:
        return (
            f"{self.name}: its worker died ({how}). Run the env through `tfa-bridge check` to "
            f"find the cause. {_AFTER}\n"
        )


def read_reply(message: bytes) -> Reply:
    """Unpickles a worker's answer."""
    return pickle.loads(message) if message else _EMPTY


class ProcessWorker(Child, Worker):
    """A worker in a child process."""

    def __init__(self, envs: range, *, spins: bool) -> None:
        super().__init__(serve, spins=spins)
        self.envs, self.lanes = envs, envs

    def send(self, message: bytes, timeout: float | None) -> None:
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
        return read_reply(message)

    def _diagnose(self, error: Exception) -> Exception:
        if isinstance(error, TimeoutError):
            return self._hangs(self.channel.socket.gettimeout(), self.stack())
        return RuntimeError(self._died(self.ending()) + self.stack())


def end_processes(workers: Sequence[ProcessWorker], seconds: float | None) -> list[Reply | None]:
    """Lets each worker finish its call and close its envs. None marks one that was cut short."""
    replies: list[Reply | None] = [None] * len(workers)
    deadline = None if seconds is None else time.monotonic() + seconds
    try:
        for worker in workers:
            with suppress(OSError):
                worker.channel.set_timeout(seconds)
                worker.channel.send(pickle.dumps(CLOSE))
        for index, worker in enumerate(workers):
            with suppress(EOFError, OSError):
                for _ in range(worker.channel.unanswered or 1):
                    worker.channel.set_timeout(deadline and deadline - time.monotonic())
                    message = worker.channel.receive()
                replies[index] = read_reply(message)
        for worker, reply in zip(workers, replies, strict=True):
            if reply is not None:
                worker.ending()  # its exit handlers take a moment
    finally:
        for worker in workers:
            worker.kill()
    return replies
