"""A worker as the caller sees it: its commands, its replies and its end."""

from __future__ import annotations

import pickle
import time
from collections.abc import Sequence
from contextlib import suppress

from .._processes import Child
from .worker import Reply, serve

_EMPTY = Reply()


class Worker(Child):
    """A process that steps a share of the envs."""

    def __init__(self, envs: range, *, spins: bool) -> None:
        super().__init__(serve, spins=spins)
        self.envs, self.lanes = envs, envs

    @property
    def name(self) -> str:
        lanes = self.lanes
        return f"lane {lanes[0]}" if len(lanes) == 1 else f"lanes {lanes[0]} to {lanes[-1]}"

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
        return pickle.loads(message) if message else _EMPTY

    def _diagnose(self, error: Exception) -> Exception:
        after = "The next reset() makes all envs anew."
        if isinstance(error, TimeoutError):
            return TimeoutError(
                f"{self.name}: the env hangs, with no answer in "
                f"{self.channel.socket.gettimeout():g} s. If it is only slow, pass a larger "
                f"step_timeout. {after}\n{self.stack()}"
            )
        return RuntimeError(
            f"{self.name}: its worker died ({self.ending()}). Run the env through "
            f"`tfa-bridge check` to find the cause. {after}\n{self.stack()}"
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
        for index, worker in enumerate(workers):
            with suppress(EOFError, OSError):
                for _ in range(worker.channel.unanswered or 1):
                    worker.channel.set_timeout(deadline and deadline - time.monotonic())
                    message = worker.channel.receive()
                replies[index] = pickle.loads(message) if message else _EMPTY
        for worker, reply in zip(workers, replies, strict=True):
            if reply is not None:
                worker.ending()  # its exit handlers take a moment
    finally:
        for worker in workers:
            worker.kill()
    return replies
