"""One writer's stream. An item is pending until the server confirms its key."""

import collections
import contextlib
import itertools
import secrets
import weakref
from collections.abc import Iterator, Mapping, Sequence

from ..status import Code, StatusError
from ..steps import Item, Step
from . import messages
from .channel import Channel
from .stream import Attempt, Stream
from .tensors import encode_row

_REQUEST_BYTES = 8 << 20  # far below protobuf's limit of 2 GB, and large enough to cost nothing
_REQUEST_ITEMS = 128
# The server's time for a request grows with the square of the chunks that it is told to keep.
_KEPT_STEPS = 512
_PATIENCE = 1.0  # seconds that `close` waits for the next confirmation


class RemoteInserts(Stream):
    """An `InsertStream` to a real server. After a loss it sends the pending items again."""

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel, "InsertStream")
        self._pending: dict[int, Item] = {}  # in order
        self._unsent: collections.deque[int] = collections.deque()
        self._is_closing = False

    def insert(self, item: Item) -> None:
        """Sends an item without waiting for its table."""
        with self._changed:
            self._wake()
            key = _new_key()
            self._pending[key] = item
            self._unsent.append(key)

    def flush(self, pending: int, timeout: float | None) -> bool:
        """Waits until at most `pending` items are unconfirmed. Returns False on a time-out."""
        with self._changed:
            self._changed.wait_for(lambda: self._error or len(self._pending) <= pending, timeout)
            self._raise_if_ended()
            return len(self._pending) <= pending

    def close(self) -> None:
        """Ends the stream once its items are confirmed, and waits while more and more are."""
        is_first, self._is_closing = not self._is_closing, True
        with contextlib.suppress(StatusError):
            while is_first and self._pending and self.flush(len(self._pending) - 1, _PATIENCE):
                pass
        if not self._pending:
            super().close()

    def _has_request(self) -> bool:
        return bool(self._unsent)

    def _requests(self, attempt: Attempt) -> Iterator[bytes]:
        encoder = _Encoder()
        while True:
            with self._changed:
                if not self._await_request(attempt):
                    return
                count = min(len(self._unsent), _REQUEST_ITEMS)
                keys = [self._unsent.popleft() for _ in range(count)]
                requests = encoder.requests({key: self._pending[key] for key in keys})
            yield from requests

    def _receive(self, response: bytes) -> None:
        for key in messages.InsertResponse.FromString(response).keys:
            self._pending.pop(key, None)
        if self._is_closing and not self._pending:
            super().close()

    def _recover(self, error: StatusError) -> bool:
        # Each keeps its key, so a table that already has it does not take it twice.
        self._unsent = collections.deque(self._pending)
        # The next server at this address may be another run's, which a closed writer must not feed.
        return error.code is Code.UNAVAILABLE and not self._is_closing


class _Encoder:
    """Makes the requests of one call. A step is a chunk, and is sent once for all its items."""

    def __init__(self) -> None:
        self._sent: weakref.WeakKeyDictionary[Step, int] = weakref.WeakKeyDictionary()

    def requests(self, items: Mapping[int, Item]) -> Iterator[bytes]:
        chunks: list[messages.Chunk] = []
        size = 0
        for step in itertools.chain.from_iterable(item.steps for item in items.values()):
            if step in self._sent:
                continue
            if size >= _REQUEST_BYTES:
                yield messages.InsertRequest(chunks=chunks).SerializeToString()
                chunks, size = [], 0
            self._sent[step] = key = _new_key()
            chunks.append(_chunk(key, step))
            size += len(step.record)
        encoded = [self._item(key, item) for key, item in items.items()]
        keep = self._forget_old_steps(max(len(item.steps) for item in items.values()))
        yield messages.InsertRequest(chunks=chunks, items=encoded, keep=keep).SerializeToString()

    def _item(self, key: int, item: Item) -> messages.Item:
        chunks = [self._sent[step] for step in item.steps]
        columns = [
            messages.Column(
                slices=[
                    messages.Slice(chunk=chunks[step], length=1, tensor=array)
                    for step, array in column.cells
                ],
                squeeze=column.squeeze,
            )
            for column in item.form.columns
        ]
        trajectory = messages.Trajectory(columns=columns)
        return messages.Item(
            key=key, table=item.table, priority=item.priority, trajectory=trajectory
        )

    def _forget_old_steps(self, window: int) -> Sequence[int]:
        """Returns the chunks to keep: the newest that a later item could still refer to."""
        kept = list(self._sent.items())[-max(window, _KEPT_STEPS) :]
        self._sent = weakref.WeakKeyDictionary(kept)
        return [key for _, key in kept]


def _chunk(key: int, step: Step) -> messages.Chunk:
    tensors = [encode_row(array) for array in step.arrays()]
    return messages.Chunk(
        key=key,
        steps=messages.StepRange(episode=step.episode, first=step.index, last=step.index),
        data=messages.Tensors(tensors=tensors),
        tensor_count=len(tensors),
        uncompressed_size=len(step.record),
    )


def _new_key() -> int:
    # Not from `random`: collectors that set one seed would overwrite each other's items.
    return secrets.randbits(64)
