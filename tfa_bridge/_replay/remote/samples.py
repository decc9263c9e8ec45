"""One reader's stream, which asks the server for items a little ahead of their use."""

import collections
import math
import time
from collections.abc import Iterator

from ..backend import Samples
from ..status import Code, StatusError
from . import messages
from .channel import Channel
from .decoding import Sample, decode
from .stream import Attempt, Stream


class RemoteSamples(Stream):
    """A `SampleStream` from a real server. After a loss it asks again for what did not arrive."""

    def __init__(
        self,
        channel: Channel,
        table: str,
        max_samples: int | None,
        in_flight: int,
        timeout: float | None,
    ) -> None:
        super().__init__(channel, "SampleStream")
        self._table = table
        self._in_flight = in_flight
        self._timeout = timeout
        self._left = math.inf if max_samples is None else max_samples  # still to arrive
        self._arrived: collections.deque[Sample] = collections.deque()
        self._parts: list[messages.SamplePart] = []  # of the sample that is arriving
        self._requested = 0  # what the server has yet to send of the last request
        self._wanted = 0  # what the reader has asked for and not got
        self._waiting_since: float | None = None  # set while the reader has found nothing
        self._is_paused = False  # no reading ahead until the reader waits again

    def take(self, count: int, timeout: float) -> list[Samples]:
        """Returns at most `count` items as soon as there are any, or none after `timeout`."""
        with self._changed:
            self._wanted = count
            if not self._arrived:
                self._waiting_since = self._waiting_since or time.monotonic()
                self._is_paused = False
                self._wake()
                self._changed.wait_for(lambda: self._arrived or self._error, timeout)
            if not self._arrived:
                self._raise_if_ended()
            taken = [self._arrived.popleft() for _ in range(min(count, len(self._arrived)))]
            self._wanted -= len(taken)
            if self._has_request():
                self._changed.notify_all()
        return decode(taken)

    def _room(self) -> int:
        return int(min(self._left, self._wanted + self._in_flight - len(self._arrived)))

    def _has_request(self) -> bool:
        if self._requested or self._is_paused:
            return False
        # A few large requests cost less than one for each item that the reader takes.
        least = 1 if len(self._arrived) < self._wanted else min(self._left, self._in_flight // 2)
        return self._room() >= max(least, 1)

    def _requests(self, attempt: Attempt) -> Iterator[bytes]:
        while True:
            with self._changed:
                if not self._await_request(attempt):
                    return
                self._requested = self._room()
                request = messages.SampleRequest(
                    table=self._table, count=self._requested, timeout=self._server_timeout()
                )
            yield request.SerializeToString()

    def _server_timeout(self) -> messages.Timeout | None:
        if self._timeout is None:
            return None
        return messages.Timeout(milliseconds=max(1, math.ceil(self._patience() * 1000)))

    def _patience(self) -> float:
        """How much longer the reader will wait for the rate limiter."""
        waited = 0.0 if self._waiting_since is None else time.monotonic() - self._waiting_since
        return (self._timeout or 0.0) - waited

    def _receive(self, response: bytes) -> None:
        for part in messages.SampleResponse.FromString(response).parts:
            self._parts.append(part)
            if part.is_last:
                self._arrived.append(self._parts)
                self._parts = []
                self._requested -= 1
                self._left -= 1
                self._waiting_since = None

    def _recover(self, error: StatusError) -> bool:
        self._parts, self._requested = [], 0
        if error.code is Code.DEADLINE_EXCEEDED:
            # The time-out is the reader's, so it does not count while we only read ahead.
            self._is_paused = self._waiting_since is None
            return self._is_paused or self._patience() > 0
        if self._waiting_since is not None:
            self._waiting_since = time.monotonic()  # nor while the server is down
        return error.code is Code.UNAVAILABLE
