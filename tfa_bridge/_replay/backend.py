"""What Reverb's API asks of a backend: the embedded store, or a real server over gRPC.

Every method raises `StatusError` and nothing else. Time-outs are in seconds, and None is no limit.
A method that waits does so in a way that Ctrl-C can break.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import numpy.typing as npt

from .info import TableState
from .steps import Array, Item


class Samples(NamedTuple):
    """Sampled items of one shape. Each array is new, and has a row for each item."""

    keys: npt.NDArray[np.uint64]
    probabilities: npt.NDArray[np.float64]
    table_sizes: npt.NDArray[np.int64]
    priorities: npt.NDArray[np.float64]
    times_sampled: npt.NDArray[np.int32]
    columns: list[Array]  # a squeezed column has no axis of steps; strings are `bytes` objects
    squeezed: tuple[bool, ...] = ()  # for each column; empty if none is

    def info(self) -> list[Array]:
        """Returns the five arrays that come before the columns."""
        return [
            self.keys,
            self.probabilities,
            self.table_sizes,
            self.priorities,
            self.times_sampled,
        ]


class InsertStream(Protocol):
    """One writer's items, which reach their tables in order. One thread uses it at a time."""

    def insert(self, item: Item) -> None:
        """Sends an item without waiting for its table. Items may share `Step` objects."""

    def flush(self, pending: int, timeout: float | None) -> bool:
        """Waits until at most `pending` items are unconfirmed. Returns False on a time-out."""

    def close(self) -> None:
        """Ends the stream once its items have arrived, and never raises.

        It waits only while they keep arriving. The rest go on while both processes live.
        """


class SampleStream(Protocol):
    """One reader's samples from one table. One thread uses it at a time."""

    def take(self, count: int, timeout: float) -> list[Samples]:
        """Returns at most `count` items, in order, as soon as there are any.

        After `timeout` it returns an empty list, and can be called again with nothing lost.
        The stream's own time-out on the rate limiter raises DEADLINE_EXCEEDED.
        """

    def close(self) -> None:
        """Ends the stream without waiting. It never raises."""


class Backend(Protocol):
    """A server's tables. Any thread may call it."""

    def insert_stream(self) -> InsertStream:
        """Opens a stream for one writer, without waiting."""

    def sample_stream(
        self, table: str, *, max_samples: int | None, in_flight: int, timeout: float | None
    ) -> SampleStream:
        """Opens a stream for one reader, without waiting.

        Its reader takes at most `max_samples` items. It draws none beyond those, and at most
        `in_flight` beyond what `take` has asked for. `timeout` is how long the rate limiter may
        hold one back.
        """

    def mutate_priorities(
        self,
        table: str,
        keys: npt.NDArray[np.uint64],
        priorities: npt.NDArray[np.float64],
        deletes: Sequence[int],
    ) -> None:
        """Gives new priorities to `keys`, and deletes items. Unknown keys are ignored."""

    def reset(self, table: str) -> None:
        """Empties a table, and resets its rate limiter."""

    def server_info(self, timeout: float | None) -> list[TableState]:
        """Describes every table. A time-out raises DEADLINE_EXCEEDED."""

    def checkpoint(self) -> str:
        """Saves every table, and returns the checkpoint's path."""
