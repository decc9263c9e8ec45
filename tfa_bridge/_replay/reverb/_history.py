"""A trajectory writer's recent values, and the columns that are cut from them."""

from __future__ import annotations

import collections
import operator
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, SupportsIndex

import numpy as np

from ..steps import Array, Layout, Spec, Step

Path = tuple[Hashable, ...]


class Written(Step):
    """A step that knows which of its arrays belongs to which of the writer's fields."""

    __slots__ = ("leaves", "serial")

    def __init__(
        self,
        layout: Layout,
        record: bytes,
        episode: int,
        index: int,
        leaves: dict[Field, int],
        serial: int,
    ) -> None:
        self.layout = layout
        self.record = record
        self.episode = episode
        self.index = index
        self.leaves = leaves
        self.serial = serial  # counts the writer's appends, through all its episodes


class Field:
    """One leaf of the appended nests: its dtype and shape, and which of its values are alive."""

    def __init__(self, path: Path, keep: int) -> None:
        self.path = path
        self.spec: Spec | None = None
        self.alive: collections.deque[int] = collections.deque(maxlen=keep)  # steps' serials

    def has_dropped(self, serial: int) -> bool:
        """Says whether the value in the step of this serial can no longer be referred to."""
        return not self.alive or serial < self.alive[0]


class CellRef(NamedTuple):
    """A reference to one value that was appended."""

    step: Written
    field: Field

    @property
    def expired(self) -> bool:
        """Whether the writer has let go of the value."""
        return self.field.has_dropped(self.step.serial)

    @property
    def shape(self) -> list[int]:
        """The value's shape."""
        return list(self.step.layout.specs[self._leaf()].shape)

    @property
    def dtype(self) -> np.dtype[np.generic]:
        """The value's dtype."""
        return self.step.layout.specs[self._leaf()].dtype

    def numpy(self) -> Array:
        """Returns a copy of the value."""
        return self.step.layout.read(self.step.record, self._leaf()).copy()

    def _leaf(self) -> int:
        if self.expired:
            raise RuntimeError(f"A reference to {self.field.path} has expired.")
        return self.step.leaves[self.field]


class TrajectoryColumn:
    """References to appended values, which become one array of an item.

    Indexing `TrajectoryWriter.history` makes one, and so does indexing another.

    Args:
        data_references: The references, as iterating over a column gives them.
        squeeze: Whether the one value is the whole array, with no axis of steps.
        path: Where the column came from, for the error's message.

    Raises:
        ValueError: A reference is None, or `squeeze` is set and there is not exactly one.
    """

    __slots__ = ("fields", "is_squeezed", "steps")

    def __init__(
        self,
        data_references: Sequence[CellRef | None],
        *,
        squeeze: bool = False,
        path: tuple[object, ...] | None = None,
    ) -> None:
        references = [each for each in data_references if each is not None]
        if squeeze and len(data_references) != 1:
            raise ValueError(f"A squeezed column has one reference, not {len(data_references)}.")
        if len(references) < len(data_references):
            raise ValueError(
                f"The column at {path} refers to a step that has no such value: it was not "
                "appended, or it is older than num_keep_alive_refs allows."
            )
        self.steps = [step for step, _ in references]
        self.fields = [field for _, field in references]
        self.is_squeezed = squeeze

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[CellRef]:
        return map(CellRef, self.steps, self.fields)

    def __getitem__(self, val: SupportsIndex | slice | list[int]) -> TrajectoryColumn:
        references = list(self)
        if isinstance(val, slice):
            return TrajectoryColumn(references[val])
        if isinstance(val, list):
            return TrajectoryColumn([references[index] for index in val])
        return TrajectoryColumn([references[val]], squeeze=True)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array that the column stands for."""
        inner = CellRef(self.steps[0], self.fields[0]).shape
        return tuple(inner) if self.is_squeezed else (len(self), *inner)

    @property
    def dtype(self) -> np.dtype[np.generic]:
        """The dtype of the array that the column stands for."""
        return CellRef(self.steps[0], self.fields[0]).dtype

    def numpy(self) -> Array:
        """Returns a copy of the values as one array.

        Raises:
            RuntimeError: A reference has expired.
        """
        values = [reference.numpy() for reference in self]
        return values[0] if self.is_squeezed else np.stack(values)


class Rows:
    """The latest steps of an episode. A row is the appends of one step, which is mostly one."""

    def __init__(self, keep: int) -> None:
        self.keep = keep
        self.count = 0  # with the rows that are no longer kept
        self.kept: list[list[Written]] = []

    def start(self, step: Written) -> None:
        """Begins a new row."""
        self.kept.append([step])
        self.count += 1
        if len(self.kept) > self.keep:
            del self.kept[0]

    def clear(self) -> None:
        """Forgets every row."""
        self.kept = []
        self.count = 0


class ColumnHistory:
    """One field's values in this episode, indexed as a list is. Indexing gives a column."""

    def __init__(self, field: Field, rows: Rows) -> None:
        self._field = field
        self._rows = rows

    def path(self) -> Path:
        """Returns the field's place in the appended nests."""
        return self._field.path

    def __len__(self) -> int:
        return self._rows.count

    def __iter__(self) -> Iterator[CellRef | None]:
        return map(self._reference, range(len(self)))

    def __repr__(self) -> str:
        return f"ColumnHistory(path={self._field.path}, length={len(self)})"

    def __getitem__(self, val: SupportsIndex | slice | list[int]) -> TrajectoryColumn:
        if isinstance(val, slice):
            if column := self._latest(val):
                return column
            indices: Sequence[int] = self._slice(val)
        else:
            indices = [self._index(index) for index in (val if isinstance(val, list) else [val])]
        references = [self._reference(index) for index in indices]
        squeeze = not isinstance(val, slice | list)
        return TrajectoryColumn(references, squeeze=squeeze, path=(*self._field.path, val))

    def _latest(self, span: slice) -> TrajectoryColumn | None:
        """The usual `[-n:]` or `[:]`, without a reference for each value."""
        field, kept = self._field, self._rows.kept
        length = self._rows.count if span.start is None else -span.start
        if span.stop is not None or span.step is not None or not 0 < length <= len(kept):
            return None
        steps = [row[0] for row in kept[-length:] if field in row[0].leaves]
        if len(steps) < length:
            return None
        column = TrajectoryColumn.__new__(TrajectoryColumn)
        column.steps, column.fields, column.is_squeezed = steps, [field] * length, False
        return column

    def _slice(self, span: slice) -> Sequence[int]:
        count = len(self)
        if span.start is not None and span.start < -count:  # a short window is an error
            return [-1]
        indices = range(count)[span]
        if span.start is None and span.stop is not None:  # Reverb starts at the oldest kept
            oldest = count - len(self._rows.kept)
            return [index for index in indices if index >= oldest]
        return indices

    def _index(self, value: SupportsIndex) -> int:
        index = operator.index(value)
        if index >= len(self):
            raise IndexError(f"The episode has {len(self)} steps, so none has the index {index}.")
        return index + len(self) if index < 0 else index

    def _reference(self, index: int) -> CellRef | None:
        place = index - (self._rows.count - len(self._rows.kept))
        row = self._rows.kept[place] if place >= 0 else []
        return next(
            (CellRef(step, self._field) for step in row if self._field in step.leaves), None
        )
