"""Steps, which hold the data, and items, which refer to shared steps.

A step's arrays are packed into one `bytes`, its record. So a step cannot change once it is written,
Python frees it with the last item that refers to it, and a batch is gathered with one `join`.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[np.generic]
_LENGTH = np.dtype("<i8")
_LARGE = 2048  # bytes, from which a second copy costs more than a Python call for each value
_ALIGNMENT = 64


def aligned_bytes(size: int) -> npt.NDArray[np.uint8]:
    """Returns new memory, so aligned that TensorFlow uses it for a tensor without copying it."""
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size]


class Spec(NamedTuple):
    """The dtype and shape of one array. Strings have the dtype `object`, and are `bytes`."""

    dtype: np.dtype[np.generic]
    shape: tuple[int, ...]


class Layout:
    """Where each array of a step lies in its record. Get one from `layout_of`.

    A string array has its lengths in its place, and its text at the end of the record.
    """

    def __init__(self, specs: tuple[Spec, ...]) -> None:
        self.specs = specs
        self.strings = [index for index, spec in enumerate(specs) if spec.dtype.hasobject]
        sizes = (
            (_LENGTH if dtype.hasobject else dtype).itemsize * math.prod(shape)
            for dtype, shape in specs
        )
        *self.offsets, self.size = itertools.accumulate(sizes, initial=0)

    def pack(self, arrays: Sequence[Array]) -> bytes:
        """Copies arrays that match the specs into a record."""
        parts = [array.tobytes() for array in arrays]
        for index in self.strings:
            texts = arrays[index].ravel().tolist()
            parts[index] = np.array([len(text) for text in texts], _LENGTH).tobytes()
            parts.extend(texts)
        return b"".join(parts)

    def read(self, record: bytes, index: int) -> Array:
        """Returns one array of a record. It may be a read-only view."""
        dtype, shape = self.specs[index]
        if not dtype.hasobject:
            return np.ndarray(shape, dtype, record, self.offsets[index])
        before = (self._lengths(record, other) for other in self.strings if other < index)
        start = self.size + sum(map(sum, before))
        ends = itertools.accumulate(self._lengths(record, index), initial=start)
        return np.array([record[a:b] for a, b in itertools.pairwise(ends)], object).reshape(shape)

    def _lengths(self, record: bytes, index: int) -> list[int]:
        count = math.prod(self.specs[index].shape)
        lengths: list[int] = np.frombuffer(record, _LENGTH, count, self.offsets[index]).tolist()
        return lengths


@functools.lru_cache(maxsize=4096)
def layout_of(specs: tuple[Spec, ...]) -> Layout:
    """Returns the layout for arrays of these specs, which all such steps share."""
    return Layout(specs)


class Step:
    """The arrays of one `append` call. Steps compare by identity, and take weak references."""

    __slots__ = ("__weakref__", "episode", "index", "layout", "record")

    def __init__(self, layout: Layout, record: bytes, episode: int, index: int) -> None:
        self.layout = layout
        self.record = record
        self.episode = episode  # a uint64 that names the episode
        self.index = index  # the step's place in its episode

    def arrays(self) -> list[Array]:
        """Returns the step's arrays, which may be read-only views."""
        return [self.layout.read(self.record, leaf) for leaf in range(len(self.layout.specs))]


class Column(NamedTuple):
    """One array of an item: arrays of its steps, stacked along a new first axis."""

    cells: tuple[tuple[int, int], ...]  # each is (which step of the item, which array of the step)
    squeeze: bool  # there is one cell, and no new axis


class Form:
    """How an item's columns are made of its steps. Get one from `form_of` or `window_of`."""

    def __init__(self, layouts: tuple[Layout, ...], columns: tuple[Column, ...]) -> None:
        self.layouts = layouts  # one for each step
        self.columns = columns
        self.specs = tuple(map(self._spec, columns))
        self.squeezed = tuple(column.squeeze for column in columns)
        *starts, self._size = itertools.accumulate((each.size for each in layouts), initial=0)
        joins = not any(each.strings or each.size > _LARGE for each in layouts)
        self._views = [self._view(column, starts) if joins else None for column in columns]
        self._joins = any(self._views)

    def gather(self, items: Sequence[Sequence[bytes]]) -> list[Array]:
        """Returns a new array for each column, with a row for each item's records."""
        count = len(items)
        joined = b"".join(itertools.chain.from_iterable(items)) if self._joins else b""
        return [
            np.ndarray((count, *spec.shape), spec.dtype, joined, *view).copy()
            if view
            else self._gather_cells(items, column, spec)
            for column, spec, view in zip(self.columns, self.specs, self._views, strict=True)
        ]

    def _gather_cells(self, items: Sequence[Sequence[bytes]], column: Column, spec: Spec) -> Array:
        """Copies each value once, which is best for images."""
        shape = (len(items), *spec.shape)
        if spec.dtype.hasobject:
            read = [(self.layouts[step].read, step, leaf) for step, leaf in column.cells]
            texts = [get(records[step], leaf) for records in items for get, step, leaf in read]
            return np.stack(texts).reshape(shape)
        size = spec.dtype.itemsize * math.prod(spec.shape) // len(column.cells)
        starts = ((step, self.layouts[step].offsets[leaf]) for step, leaf in column.cells)
        spans = [(step, slice(start, start + size)) for step, start in starts]
        if size <= _LARGE:
            parts = [records[step][span] for records in items for step, span in spans]
            return np.ndarray(shape, spec.dtype, bytearray().join(parts))
        memory = aligned_bytes(size * len(spans) * len(items))
        target, start = memory.data, 0
        for records in items:
            for step, span in spans:
                target[start : start + size] = memoryview(records[step])[span]
                start += size
        return memory.view(spec.dtype).reshape(shape)

    def _spec(self, column: Column) -> Spec:
        step, leaf = column.cells[0]
        dtype, shape = self.layouts[step].specs[leaf]
        return Spec(dtype, shape if column.squeeze else (len(column.cells), *shape))

    def _view(self, column: Column, starts: list[int]) -> tuple[int, tuple[int, ...]] | None:
        """The column's offset and strides in joined records, if its cells are evenly spaced."""
        offsets = [starts[step] + self.layouts[step].offsets[leaf] for step, leaf in column.cells]
        gaps = {after - before for before, after in itertools.pairwise(offsets)}
        dtype, shape = self._spec(column._replace(squeeze=True))
        if len(gaps) > 1 or 0 in shape:
            return None
        inner = [dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        between = [] if column.squeeze else [max(gaps, default=0)]
        return offsets[0], (self._size, *between, *inner)


@functools.lru_cache(maxsize=1024)
def form_of(layouts: tuple[Layout, ...], columns: tuple[Column, ...]) -> Form:
    """Returns the form with these columns, which all such items share."""
    return Form(layouts, columns)


@functools.cache
def _cell(step: int, leaf: int) -> tuple[int, int]:
    """Episodes of many lengths have a form each, so the forms share their cells."""
    return step, leaf


@functools.lru_cache(maxsize=1024)
def window_of(layout: Layout, length: int, squeeze: bool = False) -> Form:
    """Returns the form of an item that is every array of `length` steps of one layout."""
    columns = (
        Column(tuple(_cell(step, leaf) for step in range(length)), squeeze)
        for leaf in range(len(layout.specs))
    )
    return form_of((layout,) * length, tuple(columns))


class Item(NamedTuple):
    """An item on its way to a table. The backend gives it its key."""

    table: str
    priority: float
    steps: Sequence[Step]
    form: Form
