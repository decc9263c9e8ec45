"""A gRPC stream that opens again when its server comes back."""

import abc
import threading
from collections.abc import Iterator

import grpc

from ..status import Code, StatusError
from .channel import Channel, status_of


class Attempt:
    """One gRPC call of a stream. The server keeps nothing from one to the next."""

    is_over = False


class Stream(abc.ABC):
    """Runs a stream's calls on a daemon thread, so that its user waits only on a lock.

    `_changed` guards all state, a subclass's too. Only `_requests` is entered without it.
    """

    def __init__(self, channel: Channel, method: str) -> None:
        self._channel = channel
        self._method = method
        self._changed = threading.Condition()
        self._error: StatusError | None = None  # what ended the stream for good
        self._call: grpc.RpcContext | None = None
        self._is_started = False

    def close(self) -> None:
        """Ends the stream without waiting."""
        self._end(StatusError(Code.CANCELLED, "The stream to the Reverb server is closed."))

    @abc.abstractmethod
    def _has_request(self) -> bool:
        """Whether there is something to send."""

    @abc.abstractmethod
    def _requests(self, attempt: Attempt) -> Iterator[bytes]:
        """The requests of one call. It waits for each with `_await_request`."""

    @abc.abstractmethod
    def _receive(self, response: bytes) -> None:
        """Takes in a response."""

    @abc.abstractmethod
    def _recover(self, error: StatusError) -> bool:
        """Gets ready for another call after `error`, or returns False if it ends the stream."""

    def _wake(self) -> None:
        """Has the stream send what is new, or raises what ended it."""
        self._raise_if_ended()
        if not self._is_started:
            self._is_started = True
            threading.Thread(target=self._run, name=f"Reverb {self._method}", daemon=True).start()
        self._changed.notify_all()

    def _raise_if_ended(self) -> None:
        if self._error:
            raise StatusError(self._error.code, self._error.message)

    def _await_request(self, attempt: Attempt) -> bool:
        """Waits until there is something to send. Returns False if the call ends first."""
        self._changed.wait_for(lambda: attempt.is_over or self._error or self._has_request())
        return not (attempt.is_over or self._error)

    def _end(self, error: StatusError) -> None:
        with self._changed:
            self._error = self._error or error
            call = self._call
            self._changed.notify_all()
        if call:
            call.cancel()

    def _run(self) -> None:
        try:
            while not self._error:
                self._make_call(Attempt())
        except Exception as error:  # or the user would wait for a thread that is gone
            self._end(self._as_status(error))

    def _make_call(self, attempt: Attempt) -> None:
        with self._changed:
            if not self._await_request(attempt):
                return
            self._call = call = self._channel.stream(self._method, self._guarded(attempt))
        error = StatusError(Code.UNAVAILABLE, "The server ended the stream")
        try:
            for response in call:
                self._channel.note_answer()
                with self._changed:
                    self._receive(response)
                    self._changed.notify_all()
        except grpc.RpcError as failure:
            error = status_of(failure)
        with self._changed:
            attempt.is_over = True
            if not self._error and not self._recover(error):
                self._error = error
            self._changed.notify_all()
        if error.code is Code.UNAVAILABLE and not self._error:
            self._channel.note_loss(error)
            self._channel.await_connection()

    def _guarded(self, attempt: Attempt) -> Iterator[bytes]:
        try:
            yield from self._requests(attempt)
        except Exception as error:  # gRPC would only log it
            self._end(self._as_status(error))

    def _as_status(self, error: Exception) -> StatusError:
        if isinstance(error, StatusError):
            return error
        where = f"The {self._method} to {self._channel.address!r}"
        return StatusError(Code.INTERNAL, f"{where} failed: {error!r}")
