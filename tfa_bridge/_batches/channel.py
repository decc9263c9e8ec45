"""Messages between the caller and one worker. Every wait has a time-out, sending too."""

from __future__ import annotations

import faulthandler
import os
import select
import signal
import socket
import time
from contextlib import suppress

_HEADER = 8
_SPIN_SECONDS = 0.002  # waking a process that sleeps costs more than a cheap step
_LONGEST_WAIT = 1e6  # seconds; the system's calls take no more


class Channel:
    def __init__(self, connection: socket.socket, *, spins: bool) -> None:
        self.socket = connection
        self.is_torn = False  # a message was left half sent or half read
        self._poll = select.poll() if spins and hasattr(select, "poll") else None
        if self._poll is not None:
            self._poll.register(connection, select.POLLIN)

    def set_timeout(self, seconds: float | None) -> None:
        seconds = None if seconds is None or seconds > _LONGEST_WAIT else max(seconds, 1e-3)
        if seconds != self.socket.gettimeout():
            self.socket.settimeout(seconds)

    def send(self, message: bytes) -> None:
        self.is_torn = True
        self.socket.sendall(len(message).to_bytes(_HEADER, "little") + message)
        self.is_torn = False

    def receive(self) -> bytearray:
        """Raises EOFError if the other side has gone, and TimeoutError if it is silent."""
        if not self._spin():
            self.socket.recv(1, socket.MSG_PEEK)  # takes nothing, so Ctrl-C here tears nothing
        self.is_torn = True
        message = self._read(int.from_bytes(self._read(_HEADER), "little"))
        self.is_torn = False
        return message

    def _spin(self) -> bool:
        """Whether a message came soon."""
        if self._poll is None:
            return False
        until = time.perf_counter() + _SPIN_SECONDS
        while not self._poll.poll(0):
            if time.perf_counter() > until:
                return False
            os.sched_yield()
        return True

    def _read(self, size: int) -> bytearray:
        data, done = bytearray(size), 0
        while done < size:
            if not (count := self.socket.recv_into(memoryview(data)[done:])):
                raise EOFError
            done += count
        return data


STACK_SIGNAL = getattr(signal, "SIGUSR1", None)


def dump_stacks_to(place: int | os.PathLike[str]) -> None:
    """In the child: writes its stack there on a fatal error, and on `STACK_SIGNAL`."""
    descriptor = place if isinstance(place, int) else os.open(place, os.O_WRONLY | os.O_CREAT)
    faulthandler.enable(descriptor, all_threads=False)
    if STACK_SIGNAL is not None:
        faulthandler.register(STACK_SIGNAL, descriptor, all_threads=False)


def describe_exit(code: int | None) -> str:
    if code is not None and code < 0:
        with suppress(ValueError):
            return f"signal {signal.Signals(-code).name}"
    return f"exit code {code}"
