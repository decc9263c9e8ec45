"""The few operations that the transforms are written in, on NumPy arrays.

`tensor_ops.py` has the same ones on tensors, so an env and an exported policy run one definition.
Indexing and arithmetic need no entry here, since arrays and tensors spell them alike.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .._spaces.casting import as_numbers, exact_cast
from .._spaces.errors import SpaceError, at_index, first_index
from .._spaces.leaf import Leaf

Array: TypeAlias = Any  # a NumPy array or a tensor; TensorFlow has no types
Nest: TypeAlias = Any  # dicts and tuples, of leaves or of arrays
Shape: TypeAlias = tuple[int, ...]

NARROW_FIX = "Networks take float32: scale it in the env, or declare float64 and normalize it."


def narrow_fix(dtype: np.dtype) -> str:
    """Says what to do about a number that this float dtype cannot hold."""
    if dtype == np.float32:
        return NARROW_FIX
    return "Count from the episode's start, or declare float64 if its last digits do not matter."


class Ops:
    """The operations on NumPy arrays, which may have any outer axes."""

    def read(self, value: object, path: str) -> Array:
        """Returns a value from the user as an array of numbers."""
        return as_numbers(value, path)

    def outer(self, leaf: Leaf, array: Array) -> Shape:
        """Returns the axes in front of the leaf's own, in the form that `reshape` takes."""
        rank = array.ndim - len(leaf.shape)
        if rank < 0 or array.shape[rank:] != leaf.shape:
            expected, found = f"a shape that ends in {leaf.shape}", f"shape {array.shape}"
            raise SpaceError("shape", leaf.path, expected, found, "Match the spec.")
        return tuple(array.shape[:rank])

    def require_inside(self, leaf: Leaf, array: Array, fix: str) -> None:
        """Raises an error that ends in `fix` if a value lies outside the leaf's bounds."""
        leaf.require_inside(array, fix)

    def refuse_nan(self, leaf: Leaf, array: Array, fix: str) -> None:
        """Raises an error that ends in `fix` if a value is NaN."""
        if np.count_nonzero(array != array):
            found = f"NaN{at_index(first_index(array != array))}"
            raise SpaceError("bounds", leaf.path, "a number", found, fix)

    def cast(self, array: Array, dtype: DTypeLike) -> Array:
        """Returns a new array of this dtype."""
        return np.asarray(array).astype(dtype)

    def narrow(self, leaf: Leaf, array: Array, dtype: np.dtype) -> Array:
        """Casts to a float dtype, and raises if that overflows a float or rounds an integer."""
        return exact_cast(array, dtype, leaf.path, narrow_fix(dtype))

    def subtract(self, array: Array, values: np.ndarray) -> Array:
        """Subtracts in the dtype of both, and rounds only the difference to float32."""
        return np.asarray(array - values, np.float32)

    def multiply(self, array: Array, factors: np.ndarray) -> Array:
        """Multiplies finite values by constants."""
        return array * factors

    def divide(self, array: Array, divisor: np.float32) -> Array:
        """Divides in float32, whatever the array's dtype."""
        return np.asarray(np.divide(array, divisor, dtype=np.float32))

    def clip(self, array: Array, low: np.ndarray, high: np.ndarray) -> Array:
        """Clips an array, and gives it the dtype of the bounds."""
        return np.asarray(np.minimum(np.maximum(array, low), high), low.dtype)

    def reshape(self, array: Array, shape: Shape) -> Array:
        """Returns the same elements in another shape."""
        return array.reshape(shape)

    def concat(self, arrays: Sequence[Array], axis: int = -1) -> Array:
        """Joins arrays along an axis."""
        return np.concatenate(arrays, axis)

    def join_channels(self, frames: Array) -> Array:
        """Turns (frame, height, width, channel) into one image with every frame's channels."""
        return np.concatenate(list(np.moveaxis(frames, -4, 0)), -1)

    def pick(self, array: Array, places: Array) -> Array:
        """Returns, in each lane, the entries at that lane's own `places`."""
        return array[places] if places.ndim == 1 else array[np.arange(len(array))[:, None], places]

    def columns(self, array: Array, indices: np.ndarray) -> Array:
        """Returns the entries at `indices` along the last axis."""
        return array.take(indices, axis=-1)

    def look_up(self, table: np.ndarray, rows: Array) -> Array:
        """Returns the chosen rows of a constant table."""
        return np.asarray(table.take(rows.astype(np.intp, copy=False), axis=0))

    def one_hot(self, columns: Array, counts: Sequence[int]) -> Array:
        """Returns rows with ones at `columns`, of which the i-th lies in the i-th of `counts`."""
        rows = np.zeros((len(columns), sum(counts)), np.float32)
        rows[np.arange(len(columns))[:, None], columns] = 1
        return rows


NUMPY = Ops()
