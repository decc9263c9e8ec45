"""The embedded store as a backend: named tables, and the streams that write and read them."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

from ..backend import Samples
from ..info import TableState
from ..status import Code, StatusError, missing_table
from ..steps import Item
from .checkpoints import Checkpoints
from .slots import Keys
from .sum_tree import Floats
from .table import Table


class Store:
    """The tables of one embedded server. It follows the Protocol `Backend`."""

    def __init__(self, tables: Sequence[Table], checkpoints: Checkpoints) -> None:
        self._tables = {table.settings.name: table for table in tables}
        self._checkpoints = checkpoints
        self._closed: str | None = None

    def table(self, name: str) -> Table:
        """Returns the table of that name."""
        table = self._open_tables().get(name)
        if table is None:
            raise missing_table(name, self._open_tables())
        return table

    def insert_stream(self) -> _InsertStream:
        """Opens a stream for one writer."""
        return _InsertStream(self)

    def sample_stream(
        self, table: str, *, max_samples: int | None, in_flight: int, timeout: float | None
    ) -> _SampleStream:
        """Opens a stream for one reader. It draws no item before it is asked for one."""
        return _SampleStream(self, table, timeout)

    def mutate_priorities(
        self, table: str, keys: Keys, priorities: Floats, deletes: Sequence[int]
    ) -> None:
        """Gives new priorities to `keys`, and deletes items."""
        self.table(table).mutate(keys, priorities, deletes)

    def reset(self, table: str) -> None:
        """Empties a table."""
        self.table(table).reset()

    def server_info(self, timeout: float | None) -> list[TableState]:
        """Describes every table."""
        return [table.state() for table in self._open_tables().values()]

    def checkpoint(self) -> str:
        """Saves every table, and returns the checkpoint's path."""
        return self._checkpoints.save(list(self._open_tables().values()))

    def close(self, reason: str) -> None:
        """Lets go of the tables. Later calls raise `reason`. It takes no lock."""
        self._closed = reason
        self._tables = {}
        self._checkpoints.close()

    def _open_tables(self) -> dict[str, Table]:
        tables = self._tables
        if self._closed:
            raise StatusError(Code.UNAVAILABLE, self._closed)
        return tables


class _InsertStream:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._written: set[str] = set()
        self._failure: StatusError | None = None

    def insert(self, item: Item) -> None:
        if self._failure:
            raise self._failure
        try:
            self._store.table(item.table).insert(item, self)
        except StatusError as error:
            if error.code != Code.NOT_FOUND:
                raise
            self._failure = error  # Reverb's writer learns of a missing table on its next call
        else:
            self._written.add(item.table)

    def flush(self, pending: int, timeout: float | None) -> bool:
        if self._failure:
            raise self._failure
        start = time.monotonic()
        while True:
            tables = [self._store.table(name) for name in self._written]
            counts = [table.held_back(self) for table in tables]
            if sum(counts) <= pending:
                return True
            left = 1.0 if timeout is None else timeout - (time.monotonic() - start)
            if left <= 0:
                return False
            # Only one table can be waited on, so the others are looked at between short waits.
            most = max(counts)
            tables[counts.index(most)].wait_for_inserts(self, most - 1, min(left, 0.05))

    def close(self) -> None:
        pass


class _SampleStream:
    def __init__(self, store: Store, table: str, timeout: float | None) -> None:
        self._store = store
        self._table = table
        self._timeout = math.inf if timeout is None else timeout
        self._deadline: float | None = None  # set while the reader has found nothing

    def take(self, count: int, timeout: float) -> list[Samples]:
        now = time.monotonic()
        self._deadline = self._deadline or now + self._timeout
        left = max(self._deadline - now, 0)
        runs = self._store.table(self._table).sample(count, min(left, timeout))
        if runs:
            self._deadline = None
        elif left <= timeout:
            raise StatusError(
                Code.DEADLINE_EXCEEDED,
                f"The rate limiter of {self._table!r} allowed no sample in {self._timeout} s.",
            )
        return runs

    def close(self) -> None:
        pass
