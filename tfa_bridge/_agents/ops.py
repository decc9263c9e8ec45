"""The few operations that the transforms are written in, on NumPy arrays.

`tensor_ops.py` has the same ones on tensors, so an env and an exported policy run one definition.
Indexing and arithmetic need no entry here, since arrays and tensors spell them alike.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .._spaces.casting import as_numbers
from .._spaces.errors import SpaceError, at_index, first_index
from .._spaces.leaf import Leaf

Array: TypeAlias = Any  # a NumPy array or a tensor; TensorFlow has no types
Nest: TypeAlias = Any  # dicts and tuples, of leaves or of arrays
Shape: TypeAlias = tuple[int, ...]


def outer_shape(leaf: Leaf, array: np.ndarray) -> Shape:
    rank = array.ndim - len(leaf.shape)
    if rank < 0 or array.shape[rank:] != leaf.shape:
        expected = f"a shape that ends in {leaf.shape}"
        raise SpaceError("shape", leaf.path, expected, f"shape {array.shape}", "Match the spec.")
    return array.shape[:rank]


class Ops:
    def read(self, value: object, path: str) -> Array:
        return as_numbers(value, path)

    def outer(self, leaf: Leaf, array: Array) -> Shape:
        """The axes in front of the leaf's own, in the form that `reshape` takes."""
        return outer_shape(leaf, array)

    def require_inside(self, leaf: Leaf, array: Array, cure: str) -> None:
        leaf.require_inside(array, cure)

    def require_index(self, leaf: Leaf, array: Array) -> None:
        """For what the agent chose from a discrete spec."""
        leaf.require_inside(array, "Give actions that match action_spec().")

    def refuse_nan(self, leaf: Leaf, array: Array, cure: str) -> None:
        if np.count_nonzero(array != array):
            found = f"NaN{at_index(first_index(array != array))}"
            raise SpaceError("bounds", leaf.path, "a number", found, cure)

    def cast(self, array: Array, dtype: DTypeLike) -> Array:
        """Always a new array."""
        return np.asarray(array).astype(dtype)

    def subtract(self, array: Array, values: np.ndarray) -> Array:
        """Both are float32, or both float64. Only the difference is rounded to float32."""
        return np.asarray(array - values, np.float32)

    def divide(self, array: Array, divisor: np.float32) -> Array:
        """In float32, whatever the array's dtype."""
        return np.asarray(np.divide(array, divisor, dtype=np.float32))

    def clip(self, array: Array, low: np.ndarray, high: np.ndarray) -> Array:
        """The result has the dtype of the bounds."""
        return np.asarray(np.minimum(np.maximum(array, low), high), low.dtype)

    def reshape(self, array: Array, shape: Shape) -> Array:
        return array.reshape(shape)

    def concat(self, arrays: Sequence[Array], axis: int = -1) -> Array:
        return np.concatenate(arrays, axis)

    def join_channels(self, frames: Array) -> Array:
        """From (frame, height, width, channel) to one image that has every frame's channels."""
        return np.concatenate(list(np.moveaxis(frames, -4, 0)), -1)

    def pick(self, array: Array, places: Array) -> Array:
        """In each lane, the entries at that lane's own `places`."""
        return array[places] if places.ndim == 1 else array[np.arange(len(array))[:, None], places]

    def columns(self, array: Array, indices: np.ndarray) -> Array:
        return array.take(indices, axis=-1)

    def look_up(self, table: np.ndarray, rows: Array) -> Array:
        return np.asarray(table.take(rows.astype(np.intp, copy=False), axis=0))

    def one_hot(self, columns: Array, counts: Sequence[int]) -> Array:
        """Rows of zeros with ones at `columns`, of which the i-th lies in the i-th of `counts`."""
        rows = np.zeros((len(columns), sum(counts)), np.float32)
        rows[np.arange(len(columns))[:, None], columns] = 1
        return rows

    def by_lane(self, chosen: Array, these: Array, others: Array) -> Array:
        """`these` in the chosen lanes. It may overwrite `others`."""
        others[chosen] = these[chosen]
        return others


NUMPY = Ops()
