"""The writer whose items are any choice of columns and recent steps."""

from __future__ import annotations

import collections
import operator
import weakref
from collections.abc import Hashable, Sequence
from types import TracebackType
from typing import NamedTuple

import numpy as np
import tree

from ..._spaces import nest
from .. import signatures
from ..backend import InsertStream
from ..status import StatusError
from ..steps import Array, Column, Form, Item, Layout, Spec, Step, form_of, window_of
from ..values import as_array, layout_for, new_episode
from . import _calls
from ._history import ColumnHistory, Field, Path, Rows, TrajectoryColumn, Written
from ._shapes import shape_key, union
from .errors import DeadlineExceededError, ReverbError

__all__ = ["TrajectoryColumn", "TrajectoryWriter"]


class _Plan(NamedTuple):
    """What is known of every appended nest of one shape."""

    layout: Layout
    leaves: dict[Field, int]


class TrajectoryWriter:
    """Appends steps, and makes items of their values. `Client.trajectory_writer` makes one.

    One thread uses a writer at a time. Overlapping items share their steps.

    Example:
        >>> from tfa_bridge._replay import reverb
        >>> server = reverb.Server([reverb.Table.queue("pairs", max_size=10)])
        >>> client = server.localhost_client()
        >>> with client.trajectory_writer(num_keep_alive_refs=2) as writer:
        ...     writer.append({"observation": 10, "reward": 0.0})
        ...     writer.append({"observation": 11, "reward": 0.5})
        ...     history = writer.history
        ...     item = [history["observation"][-2:], history["reward"][-1]]
        ...     writer.create_item("pairs", priority=1.0, trajectory=item)
        >>> next(client.sample("pairs", emit_timesteps=False)).data
        [array([10, 11]), array(0.5)]
    """

    def __init__(self, stream: InsertStream, keep: int, known: _calls.Signatures | None) -> None:
        self._stream = stream
        self._close_stream = weakref.finalize(self, stream.close)  # also when Python exits
        self._keep = keep
        self._signatures = known
        self._accepted: set[tuple[str, Form]] = set()
        self._closed = False
        self._structure: object = None
        self._fields: dict[Path, Field] = {}
        self._keep_by_path: dict[Path, int] = {}
        self._histories: list[ColumnHistory] = []
        self._build_history = nest.packer(None)
        self._plans: dict[Hashable, _Plan] = {}
        self._rows = Rows(keep)
        self._row_is_open = False
        self._episode = new_episode()
        self._episode_steps = 0
        self._appends = 0

    def __enter__(self) -> TrajectoryWriter:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # Neither a time-out nor Ctrl-C may lead into another wait.
        if kind is None or (issubclass(kind, Exception) and not issubclass(kind, ReverbError)):
            self.flush()

    @property
    def history(self) -> object:
        """A nest like the appended ones. Indexing a leaf as a list gives a `TrajectoryColumn`.

        Raises:
            RuntimeError: Nothing has been appended.
        """
        if not self._histories:
            raise RuntimeError("The writer has no history before append has been called.")
        return self._build_history(self._histories)

    @property
    def episode_steps(self) -> int:
        """How many steps have been completed since `end_episode`."""
        return self._episode_steps

    def configure(
        self, path: Path, *, num_keep_alive_refs: int, max_chunk_length: int | None
    ) -> None:
        """Sets how many of one field's latest values an item may refer to.

        `max_chunk_length` is checked as in Reverb, and has no effect.

        Raises:
            ValueError: A number is under 1, or `max_chunk_length` is the greater.
        """
        _calls.require_positive(num_keep_alive_refs=num_keep_alive_refs)
        _calls.require_chunk(max_chunk_length, num_keep_alive_refs, "num_keep_alive_refs")
        self._keep_by_path[path] = num_keep_alive_refs
        self._rows.keep = max(self._rows.keep, num_keep_alive_refs)
        if field := self._fields.get(path):
            field.alive = collections.deque(field.alive, num_keep_alive_refs)

    def append(self, data: object, *, partial_step: bool = False) -> None:
        """Copies a nest of values as the next step. A field may be new, missing or None.

        Args:
            data: The values. Each field keeps the dtype and shape that it first had.
            partial_step: Whether the next `append` adds more fields to this same step.

        Raises:
            ValueError: A field has another dtype or shape, or was already given in this step.
            KeyError: The nest has a container where earlier ones had a value, or the reverse.
            TypeError: A value is neither numbers nor strings.
        """
        self._require_open()
        leaves: list[object] = []
        key = shape_key(data, leaves)
        plan = self._plans.get(key)
        arrays = list(map(np.asarray, leaves))
        if (
            plan is None
            or plan.layout.strings
            or plan.layout.specs != tuple([(array.dtype, array.shape) for array in arrays])
        ):
            arrays = list(map(as_array, leaves))
            plan = self._plans[key] = self._plan(data, arrays, plan)
        layout, fields = plan
        serial = self._appends = self._appends + 1
        step = Written(
            layout, layout.pack(arrays), self._episode, self._episode_steps, fields, serial
        )
        if self._row_is_open:
            self._add_to_open_row(step)
        else:
            self._rows.start(step)
        for field in fields:
            field.alive.append(serial)
        self._row_is_open = partial_step
        self._episode_steps += not partial_step

    def create_item(self, table: str, priority: float, trajectory: object) -> None:
        """Sends an item to a table without waiting for its rate limiter, which `flush` does.

        Args:
            table: The table's name.
            priority: The item's priority.
            trajectory: A nest of `TrajectoryColumn`. The table keeps its leaves, in order.

        Raises:
            TypeError: A leaf is not a column.
            ValueError: A column is empty or has expired, the priority is NaN, or the item does
                not match the table's signature.
        """
        columns = tree.flatten(trajectory)
        for column in columns:
            if not isinstance(column, TrajectoryColumn):
                raise TypeError(
                    f"Each leaf of a trajectory must be a TrajectoryColumn, but one is {column!r}. "
                    "Index the writer's history, as in writer.history['reward'][-2:]."
                )
        if not columns or not all(map(len, columns)):
            raise ValueError("A trajectory must not be empty, and neither may one of its columns.")
        self._insert(table, priority, *(_as_window(columns) or _as_cells(columns)))

    def _create_window(self, table: str, priority: float, length: int) -> None:
        """Does `create_item` with `[-length:]` of each leaf of `history`, only faster."""
        rows = self._rows.kept[-length:]
        leaves = rows[0][0].leaves if rows else {}
        steps = [row[0] for row in rows if row[0].leaves is leaves]
        whole = leaves and len(leaves) == len(self._histories) and not self._keep_by_path
        if whole and len(steps) == length and len(self._plans) == 1:
            self._insert(table, priority, steps, window_of(steps[0].layout, length))
        else:
            self.create_item(table, priority, [each[-length:] for each in self._histories])

    def flush(self, block_until_num_items: int = 0, timeout_ms: int | None = None) -> None:
        """Waits until all but `block_until_num_items` of the items are in their tables.

        Raises:
            DeadlineExceededError: That took over `timeout_ms`. The items are still on their way.
        """
        if operator.index(block_until_num_items) < 0:
            raise ValueError(f"block_until_num_items is {block_until_num_items}, but must be >= 0.")
        self._require_open()
        timeout = None if timeout_ms is None or timeout_ms < 0 else timeout_ms / 1000
        with _calls.python_errors():
            if not _calls.flush(self._stream, block_until_num_items, timeout):
                raise DeadlineExceededError(
                    f"The writer's items were not all confirmed in {timeout_ms} ms. A rate limiter "
                    "may be holding them back until the table is sampled, or else the server is "
                    "down, which Client.server_info(timeout=1) would show."
                )

    def end_episode(self, clear_buffers: bool = True, timeout_ms: int | None = None) -> None:
        """Flushes, and begins a new episode.

        Args:
            clear_buffers: Whether to forget the history, so that no item spans two episodes.
            timeout_ms: As for `flush`. After a time-out the episode goes on.
        """
        self.flush(timeout_ms=timeout_ms)
        self._episode = new_episode()
        self._episode_steps = 0
        self._row_is_open = False
        if clear_buffers:
            self._rows.clear()
            for field in self._fields.values():
                field.alive.clear()

    def close(self) -> None:
        """Closes the writer. Items that a rate limiter holds back stay queued."""
        self._closed = True
        self._close_stream()

    def _require_open(self) -> None:
        if self._closed:
            raise RuntimeError("This writer is closed. Get another from Client.trajectory_writer.")

    def _plan(self, data: object, arrays: Sequence[Array], known: _Plan | None) -> _Plan:
        fields = list(known.leaves) if known else self._fields_of(data)
        for field, array in zip(fields, arrays, strict=True):
            if field.spec and field.spec != (array.dtype, array.shape):
                raise ValueError(
                    f"The field {field.path} is {signatures.describe(array.dtype, array.shape)}, "
                    f"but earlier steps had {signatures.describe(*field.spec)}."
                )
        for field, array in zip(fields, arrays, strict=True):
            field.spec = Spec(array.dtype, array.shape)
        return known or _Plan(layout_for(arrays), {field: n for n, field in enumerate(fields)})

    def _fields_of(self, data: object) -> list[Field]:
        """The fields that have a value in `data`. The history grows by those that are new."""
        shape = tree.map_structure(lambda _: 0, data)
        structure = union(self._structure, shape)
        paths = [path for path, _ in tree.flatten_with_path(structure)]
        given = [path for path, leaf in tree.flatten_with_path(data) if leaf is not None]
        if misplaced := set(given) - set(paths):
            raise KeyError(
                f"The fields {sorted(misplaced, key=str)} do not fit into the nests of earlier "
                f"steps, which have {list(self._fields)}."
            )
        for path in paths:
            self._fields.setdefault(path, Field(path, self._keep_by_path.get(path, self._keep)))
        self._structure, self._build_history = structure, nest.packer(structure)
        self._histories = [ColumnHistory(self._fields[path], self._rows) for path in paths]
        return [self._fields[path] for path in given]

    def _add_to_open_row(self, step: Written) -> None:
        row = self._rows.kept[-1]
        for field in step.leaves:
            if any(field in earlier.leaves for earlier in row):
                raise ValueError(
                    f"The field {field.path} has already been set in this step, by an append with "
                    "partial_step=True. Leave it out, or make it None."
                )
        row.append(step)

    def _insert(self, table: str, priority: float, steps: Sequence[Step], form: Form) -> None:
        self._require_open()
        try:
            table = table if type(table) is str else _calls.as_text(table)
            item = Item(table, _calls.as_priority(priority), steps, form)
            if self._signatures and (table, form) not in self._accepted:
                if columns := self._signatures.columns(table):
                    source = f"the signature of the table {table!r}"
                    signatures.check(columns, form.specs, source, "The trajectory")
                self._accepted.add((table, form))
            self._stream.insert(item)
        except StatusError as error:
            raise _calls.python_error(error) from None


def _as_window(columns: Sequence[TrajectoryColumn]) -> tuple[Sequence[Step], Form] | None:
    """The steps and the form, if the columns are all the arrays of the same steps, in order."""
    steps, squeeze = columns[0].steps, columns[0].is_squeezed
    leaves, length = steps[0].leaves, len(steps)
    serials = [step.serial for step in steps if step.leaves is leaves]
    if len(leaves) != len(columns) or len(serials) != length:
        return None
    oldest = min(serials)
    for column, field in zip(columns, leaves, strict=True):
        if (
            column.steps != steps
            or column.fields.count(field) != length
            or column.is_squeezed != squeeze
            or field.has_dropped(oldest)
        ):
            return None
    return steps, window_of(steps[0].layout, length, squeeze)


def _as_cells(columns: Sequence[TrajectoryColumn]) -> tuple[Sequence[Step], Form]:
    places: dict[Step, int] = {}
    described = []
    for number, column in enumerate(columns):
        cells = []
        for step, field in zip(column.steps, column.fields, strict=True):
            if field.has_dropped(step.serial):
                raise ValueError(
                    f"Column {number} refers to a value of {field.path} that has expired: it is "
                    "older than num_keep_alive_refs allows, or its episode has ended."
                )
            if field.spec != column.fields[0].spec:
                raise ValueError(
                    f"Column {number} mixes {column.fields[0].path} and {field.path}, which differ "
                    "in dtype or shape."
                )
            cells.append((places.setdefault(step, len(places)), step.leaves[field]))
        described.append(Column(tuple(cells), column.is_squeezed))
    return list(places), form_of(tuple([step.layout for step in places]), tuple(described))
