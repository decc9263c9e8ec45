"""Reading a table for a dataset: checked arrays, in the grouping that the dataset wants."""

import collections
import contextlib
import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from . import addresses, signatures
from .backend import Samples, SampleStream
from .signatures import Expected
from .status import Code, StatusError, missing_table
from .steps import Array

INFO_FIELDS = 5
_SIGNATURE_TIMEOUT = 1.0  # without the signature, each item is still checked


class Rows(enum.Enum):
    """What the first axis of the arrays that a reader returns runs over."""

    ITEMS = enum.auto()  # up to `size` items of one shape
    TIMESTEPS = enum.auto()  # the steps of up to `size` items
    BATCH = enum.auto()  # exactly `size` items


class Request(NamedTuple):
    """What a dataset wants of a table."""

    columns: tuple[Expected, ...]  # of one item, or for TIMESTEPS of one step
    rows: Rows
    size: int
    in_flight: int
    timeout: float | None = None  # the dataset ends when the rate limiter allows nothing so long
    max_samples: int | None = None
    for_tf_agents: bool = False  # the info comes after the data, and is repeated for each step


class Reader:
    """One iterator's samples."""

    def __init__(self, address: str, table: str, request: Request) -> None:
        self.ended = False
        self.waited = 0.0  # seconds since the table last gave an item
        self._address = address
        self._table = table
        self._request = request
        self._stream: SampleStream | None = None
        self._runs: collections.deque[Samples] = collections.deque()
        self._left = request.max_samples
        self._accepted: object = None

    def read(self, timeout: float) -> list[Array] | None:
        """Returns the flat arrays of one result.

        It returns None if they are not there after `timeout` seconds, or if the reader has ended.
        """
        request = self._request
        whole = request.rows is Rows.BATCH
        held = sum([len(run.keys) for run in self._runs])
        while held < (request.size if whole else 1):
            if not (taken := self._take(request.size - held, timeout)):
                return None
            held += taken
        runs = [self._runs.popleft() for _ in range(len(self._runs) if whole else 1)]
        parts = [self._arrays(run) for run in runs]
        return parts[0] if len(parts) == 1 else self._join(parts)

    def close(self) -> None:
        """Ends the reader, and its stream."""
        self.ended = True
        if self._stream:
            self._stream.close()

    def _take(self, count: int, timeout: float) -> int:
        if self.ended or self._left == 0:
            self.close()
            return 0
        try:
            runs = (self._stream or self.open()).take(min(count, self._left or count), timeout)
        except StatusError as error:
            if error.code != Code.DEADLINE_EXCEEDED or self._request.timeout is None:
                raise
            self.close()
            return 0
        taken = sum([len(run.keys) for run in runs])
        self.waited = 0.0 if taken else self.waited + timeout
        self._runs += runs
        if self._left is not None:
            self._left -= taken
        return taken

    def open(self) -> SampleStream:
        """Checks the table and opens its stream, which otherwise the first `read` does."""
        backend, request = addresses.connect(self._address), self._request
        tables = {}
        with contextlib.suppress(StatusError):  # the stream reports a failure that lasts
            tables = {each.name: each.signature for each in backend.server_info(_SIGNATURE_TIMEOUT)}
        if tables and self._table not in tables:
            raise missing_table(self._table, tables)
        if signature := tables.get(self._table):
            signatures.check(
                signatures.columns_of(signature),
                [(column.dtype, column.shape) for column in request.columns],
                f"the signature of the table {self._table!r}",
                "The dataset",
            )
        self._stream = backend.sample_stream(
            self._table,
            max_samples=request.max_samples,
            in_flight=request.in_flight,
            timeout=request.timeout,
        )
        return self._stream

    def _arrays(self, run: Samples) -> list[Array]:
        request = self._request
        arrays = timesteps(run) if request.rows is Rows.TIMESTEPS else [*run.info(), *run.columns]
        found = [(array.dtype, array.shape[1:]) for array in arrays[INFO_FIELDS:]]
        if found != self._accepted:
            subject = f"An item of the table {self._table!r}"
            signatures.check(request.columns, found, "the dataset", subject)
            self._accepted = found
        if request.for_tf_agents:
            length = run.columns[0].shape[1]
            return run.columns + [field.repeat(length).reshape(-1, length) for field in run.info()]
        return arrays

    def _join(self, parts: Sequence[list[Array]]) -> list[Array]:
        columns = list(zip(*parts, strict=True))
        for arrays in columns:
            if len(shapes := {array.shape[1:] for array in arrays}) > 1:
                raise StatusError(
                    Code.INVALID_ARGUMENT,
                    f"Cannot batch items of the table {self._table!r}, since they have different "
                    f"shapes: {sorted(shapes)}. Use sample_batch_size=1, or give num_steps.",
                )
        return [np.concatenate(arrays) for arrays in columns]


def timesteps(run: Samples) -> list[Array]:
    """Returns the info's five arrays and then the data's, with a row for each step of each item."""
    squeezed = run.squeezed or (False,) * len(run.columns)
    columns = [
        np.expand_dims(column, 1) if squeeze else column
        for column, squeeze in zip(run.columns, squeezed, strict=True)
    ]
    lengths = [column.shape[1] for column in columns]
    if len(set(lengths)) > 1:
        raise StatusError(
            Code.INVALID_ARGUMENT,
            f"An item cannot be split into timesteps, since its columns have the lengths {lengths}."
            " Use TrajectoryDataset.",
        )
    rows = len(run.keys) * lengths[0]
    return [
        *(field.repeat(lengths[0]) for field in run.info()),
        *(column.reshape(rows, *column.shape[2:]) for column in columns),
    ]
