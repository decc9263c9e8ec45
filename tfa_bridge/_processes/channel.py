"""Messages between a process and its child."""

from __future__ import annotations

import os
import select
import socket
import time

_HEADER = 8
_LARGEST_PART = 2**20
_SPIN_SECONDS = 0.002  # waking a process that sleeps costs more than a cheap step
_LONGEST_WAIT = 1e6  # seconds; the system's calls take no more


class Channel:
    """Messages over a socket. Ctrl-C at any point loses nothing: the next call carries on.

    Python raises KeyboardInterrupt between its own instructions. So each call of the socket and
    the keeping of its result are one instruction, `list.extend(map(...))`.
    """

    def __init__(self, connection: socket.socket, *, spins: bool) -> None:
        self.socket = connection
        # How many messages have been begun, the latest, and the sizes of its parts that have gone.
        self._out: tuple[int, memoryview, list[int]] = 0, memoryview(b""), []
        # How many messages have been read, and the parts of the next that have come.
        self._in: tuple[int, list[bytes]] = 0, []
        self._poll = select.poll() if spins and hasattr(select, "poll") else None
        if self._poll is not None:
            self._poll.register(connection, select.POLLIN)

    @property
    def unanswered(self) -> int:
        """Counts the messages that were sent and have had no reply."""
        return self._out[0] - self._in[0]

    def set_timeout(self, seconds: float | None) -> None:
        seconds = None if seconds is None or seconds > _LONGEST_WAIT else max(seconds, 1e-3)
        if seconds != self.socket.gettimeout():
            self.socket.settimeout(seconds)

    def send(self, message: bytes) -> None:
        self._flush()
        data = memoryview(len(message).to_bytes(_HEADER, "little") + message)
        self._out = self._out[0] + 1, data, []
        self._flush()

    def receive(self) -> bytes:
        """Raises EOFError if the other side has gone, and TimeoutError if it is silent."""
        self._flush()
        self._spin()
        size = int.from_bytes(self._read(_HEADER)[:_HEADER], "little")
        message = self._read(_HEADER + size)[_HEADER:] if size else b""
        self._in = self._in[0] + 1, []
        return message

    def _flush(self) -> None:
        _, data, sizes = self._out
        while (done := sum(sizes)) < len(data):
            sizes.extend(map(self.socket.send, (data[done:],)))

    def _spin(self) -> None:
        until = time.perf_counter() + _SPIN_SECONDS
        while self._poll is not None and not self._poll.poll(0) and time.perf_counter() < until:
            os.sched_yield()

    def _read(self, size: int) -> bytes:
        """Gives the next message's first `size` bytes or more, and never reads past its end."""
        parts = self._in[1]
        while (missing := size - sum(map(len, parts))) > 0:
            parts.extend(map(self.socket.recv, (min(missing, _LARGEST_PART),)))
            if not parts[-1]:
                raise EOFError
        return b"".join(parts)
