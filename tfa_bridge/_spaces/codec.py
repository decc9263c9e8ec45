"""What every kind of space provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np

from . import nest
from .errors import SpaceError, show
from .leaf import Leaf


class Visitor(Protocol):
    """Receives each part of a value, just as the env gave it."""

    def array(self, leaf: Leaf, dtype: np.dtype[Any], value: Any, outer: tuple[int, ...]) -> None:
        """Receives one array, with the dtype that the space declares and the batch's shape."""

    def fault(self, error: SpaceError) -> None:
        """Receives the error for a part that cannot be read."""


class Codec(ABC):
    """Turns an env's values into nests of fresh arrays (encode), and back (decode).

    A "batch" is the form that vector envs use: arrays with a first axis inside the space's own
    dicts and tuples, and a plain tuple of values for every other kind of space.
    """

    path: str
    structure: Any  # a nest of Leaf

    @abstractmethod
    def encode(self, value: Any) -> Any:
        """Turns one value of the space into a nest of new arrays that match the specs."""

    @abstractmethod
    def decode(self, arrays: Any) -> Any:
        """Turns a nest of arrays into one value of the space."""

    def encode_batch(self, batch: Any, size: int) -> Any:
        """Encodes a vector env's batch of `size` values, into arrays with that first axis."""
        self._require_batch(batch, size)
        return nest.stack(self.structure, [self.encode(value) for value in batch])

    def decode_batch(self, arrays: Any, size: int) -> Any:
        """Decodes arrays with a first axis of `size`, into a vector env's batch."""
        return tuple(self.decode_each(arrays, size))

    def decode_each(self, arrays: Any, size: int) -> list[Any]:
        """Decodes arrays with a first axis of `size`, into a list with a value for each row."""
        columns = [np.asarray(part) for part in nest.flatten(self.structure, arrays, self.path)]
        for leaf, column in zip(nest.leaves(self.structure), columns, strict=True):
            if column.shape[:1] != (size,):
                raise batch_shape_error(leaf, column.shape, size)
        rows = ([column[i] for column in columns] for i in range(size))
        return [self.decode(nest.pack(self.structure, row)) for row in rows]

    def batch_size(self, batch: Any) -> int:
        """Counts the values in a vector env's batch."""
        self._require_batch(batch, None)
        return len(batch)

    def walk(self, value: Any, visitor: Visitor, outer: tuple[int, ...] = ()) -> None:
        """Shows `visitor` all of `value` (a batch, given `outer`), going on after a fault."""
        try:
            self._walk(value, visitor, outer)
        except SpaceError as error:
            visitor.fault(error)

    def fits(self, value: Any, outer: tuple[int, ...] = ()) -> bool:
        """Whether `value` has this space's structure and shapes."""
        visitor = _ShapeVisitor()
        self.walk(value, visitor, outer)
        return visitor.fits

    def may_be_pair(self, outer: tuple[int, ...]) -> bool:
        """Whether a value could be taken for the (observation, info) of a reset."""
        return True

    def _walk(self, value: Any, visitor: Visitor, outer: tuple[int, ...]) -> None:
        if not outer:
            self._walk_one(value, visitor)
            return
        self._require_batch(value, outer[0])
        for item in value:
            self.walk(item, visitor)

    def _walk_one(self, value: Any, visitor: Visitor) -> None:
        arrays = nest.leaves(self.encode(value))
        for leaf, array in zip(nest.leaves(self.structure), arrays, strict=True):
            visitor.array(leaf, leaf.dtype, array, ())

    def _require_batch(self, batch: Any, size: int | None) -> None:
        if not nest.is_sequence(batch) or size not in (None, len(batch)):
            expected = "a sequence of values" if size is None else f"a sequence of {size} values"
            fix = "Give a tuple or an array with one entry for each."
            raise SpaceError("structure", self.path, expected, show(batch), fix)


class _ShapeVisitor:
    fits = True

    def array(self, leaf: Leaf, dtype: np.dtype[Any], value: Any, outer: tuple[int, ...]) -> None:
        try:
            array = np.asarray(value)
        except Exception:  # an object's own conversion may raise anything
            self.fits = False
        else:
            numeric = array.dtype.kind in "fiub"
            self.fits &= array.shape == outer + leaf.shape and numeric == leaf.is_numeric

    def fault(self, error: SpaceError) -> None:
        self.fits = False


def batch_shape_error(leaf: Leaf, found: tuple[int, ...], size: int) -> SpaceError:
    """Builds the error for an array that has not one row for each lane."""
    expected = f"shape {(size, *leaf.shape)}, for a batch size of {size}"
    return SpaceError("shape", leaf.path, expected, f"shape {found}", "Give one for each lane.")
