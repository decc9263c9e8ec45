"""The connection to one server, and what to do when it fails."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator

import grpc

from .. import waiting
from ..status import Code, StatusError
from .schema import M, Message

_RETRY_SECONDS = 0.1
_QUIET_SECONDS = 20.0  # the jobs of one run often start this far apart
_SERVICE = "/deepmind.reverb.ReverbService/"
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_send_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.lb_policy_name", "round_robin"),  # as Reverb's client, for a name with many servers
]
_log = logging.getLogger("tfa_bridge")


def status_of(error: grpc.RpcError) -> StatusError:
    """Returns a gRPC error as a backend's. Every way of losing the server is UNAVAILABLE."""
    code, details = Code[error.code().name], error.details() or ""
    is_cut = code is Code.CANCELLED or (code is Code.UNKNOWN and "Stream removed" in details)
    return StatusError(Code.UNAVAILABLE if is_cut else code, details)


class Channel:
    """A gRPC channel to a Reverb server. It connects when it is first used, and after a loss."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._channel = grpc.insecure_channel(address, _OPTIONS)
        self._lost_at: float | None = None
        self._has_warned = False

    def call(
        self,
        method: str,
        request: Message,
        response: type[M],
        timeout: float | None = None,
        *,
        retry: bool = True,
    ) -> M:
        """Makes a call. With `retry`, it is sent again until a server answers."""
        send: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        send = self._channel.unary_unary(_SERVICE + method)
        data, reason = request.SerializeToString(), "it is silent"
        future = send.future(data)
        try:
            for seconds in waiting.slices(
                math.inf if timeout is None else timeout
            ):  # never gives up
                try:
                    answer = future.result(seconds)
                except grpc.FutureTimeoutError:
                    continue
                except grpc.RpcError as failure:
                    error = status_of(failure)
                else:
                    self.note_answer()
                    return response.FromString(answer)
                if error.code is not Code.UNAVAILABLE:
                    raise error
                reason = error.message
                if not retry:
                    raise StatusError(error.code, self._unreachable(reason))
                self.note_loss(error)
                self.await_connection()
                future = send.future(data)
        finally:
            future.cancel()
        raise StatusError(Code.DEADLINE_EXCEEDED, self._unreachable(reason))

    def stream(self, method: str, requests: Iterator[bytes]) -> "grpc._CallIterator[bytes]":
        """Opens a stream. A thread of gRPC's takes the requests."""
        start: grpc.StreamStreamMultiCallable[bytes, bytes]
        start = self._channel.stream_stream(_SERVICE + method)
        return start(requests)

    def await_connection(self) -> None:
        """Pauses before another try, and lets gRPC connect meanwhile.

        Some releases of gRPC finish a new connection only while a call waits for it.
        """
        end = time.monotonic() + _RETRY_SECONDS
        ask: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        ask = self._channel.unary_unary(_SERVICE + "ServerInfo")
        with contextlib.suppress(grpc.RpcError):
            ask(b"", timeout=_RETRY_SECONDS, wait_for_ready=True)
        time.sleep(max(end - time.monotonic(), 0))

    def note_answer(self) -> None:
        """Records that the server is up."""
        self._lost_at, self._has_warned = None, False

    def note_loss(self, error: StatusError) -> None:
        """Records that the server is down, and logs a long outage once."""
        now = time.monotonic()
        self._lost_at = lost_at = self._lost_at or now
        if now - lost_at >= _QUIET_SECONDS and not self._has_warned:
            self._has_warned = True
            _log.warning("Still waiting. %s", self._unreachable(error.message))

    def _unreachable(self, reason: str) -> str:
        return (
            f"No Reverb server answers at {self.address!r} ({reason}). Check the address, and that "
            "the server runs on real Reverb (Linux, Python 3.11 or older, pip install "
            "dm-reverb==0.14.0): a server of tfa_bridge's embedded store opens no port."
        )
