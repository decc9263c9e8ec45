"""Spaces whose value is one array: Box, Discrete, MultiDiscrete and MultiBinary."""

from __future__ import annotations

from numbers import Number
from operator import contains
from typing import Any

import numpy as np
from numpy import ndarray

from .casting import as_numbers, cast, exact_cast
from .codec import Codec, Visitor, batch_shape_error
from .errors import SpaceError, first_index, show
from .leaf import Leaf

_ACTION_FIX = "Give actions that match action_spec(); tfa_bridge.adapt fits an agent to it."
_VALUE_FIX = "Give a value of the space, or declare a space that holds this one."
_FEW = 48  # up to this many indices, Python's comparisons beat NumPy's


class ArrayCodec(Codec):
    """The codec of a space whose value is one array."""

    def __init__(self, leaf: Leaf, space_dtype: Any = None, *, keep_dtype: bool = False) -> None:
        self.path = leaf.path
        self.structure = self.leaf = leaf
        self._shape = leaf.shape
        self._dtype = leaf.dtype
        self._space_dtype = leaf.dtype if space_dtype is None else np.dtype(space_dtype)
        self._numeric = leaf.is_numeric
        self._keep_dtype = keep_dtype

    def encode(self, value: Any) -> ndarray:
        if type(value) is ndarray and value.dtype == self._dtype and value.shape == self._shape:
            return value.copy()
        return self._to_spec(value, self._shape)

    def encode_batch(self, batch: Any, size: int) -> ndarray:
        shape = (size, *self._shape)
        if type(batch) is ndarray and batch.dtype == self._dtype and batch.shape == shape:
            return batch.copy()
        return self._to_spec(_without_objects(batch), shape)

    def decode(self, arrays: Any) -> Any:
        array = self._as_array(arrays, self._space_dtype)
        if array.shape != self._shape:
            if array.shape != (1, *self._shape) and not array.size == self.leaf.size == 1:
                raise self._action_shape_error(array.shape)
            array = array.reshape(self._shape)
        return self._to_space(array)

    def decode_batch(self, arrays: Any, size: int) -> ndarray:
        array = self._as_array(arrays, self._space_dtype)
        shape = (size, *self._shape)
        if array.shape != shape:
            if self.leaf.size != 1 or array.shape not in ((size,), (size, 1)):
                raise batch_shape_error(self.leaf, array.shape, size)
            array = array.reshape(shape)
        return self._to_space(array)

    def decode_each(self, arrays: Any, size: int) -> list[Any]:
        batch = self.decode_batch(arrays, size)
        return list(batch) if self._shape else [batch[i, ...] for i in range(size)]

    def may_be_pair(self, outer: tuple[int, ...]) -> bool:
        return False

    def _walk(self, value: Any, visitor: Visitor, outer: tuple[int, ...]) -> None:
        visitor.array(self.leaf, self._space_dtype, value, outer)

    def _as_array(self, value: Any, dtype: np.dtype[Any]) -> ndarray:
        return as_numbers(value, self.path, dtype) if self._numeric else np.asarray(value, dtype)

    def _to_spec(self, value: Any, shape: tuple[int, ...]) -> ndarray:
        array = self._as_array(value, self._dtype)
        if array.shape != shape:
            raise shape_error(self.leaf, shape, array.shape)
        return self._cast(array, array.dtype if self._keep_dtype else self._dtype, _VALUE_FIX)

    def _to_space(self, array: ndarray) -> ndarray:
        return self._cast(array, self._space_dtype, _ACTION_FIX)

    def _cast(self, array: ndarray, dtype: np.dtype[Any], fix: str) -> ndarray:
        return array.copy() if array.dtype is dtype else exact_cast(array, dtype, self.path, fix)

    def _action_shape_error(self, found: tuple[int, ...]) -> SpaceError:
        fix = "Give an action of the shape in action_spec()."
        if found and found[1:] == self._shape:
            fix = (
                f"It looks like a batch of {found[0]}, but this env is not batched: give one "
                "action, or make a batch with tfa_bridge.load_batch."
            )
        return SpaceError("shape", self.path, f"shape {self._shape}", f"shape {found}", fix)


class NarrowedBoxCodec(ArrayCodec):
    """A float Box whose spec has a narrower dtype, so that the spec's bounds are rounded."""

    def __init__(self, leaf: Leaf, low: ndarray, high: ndarray, *, keep_dtype: bool) -> None:
        super().__init__(leaf, low.dtype, keep_dtype=keep_dtype)
        self._space_bounds = low, high

    def _to_space(self, array: ndarray) -> ndarray:
        # An action on a rounded bound must not land just outside the true one.
        in_spec = (array >= self.leaf.low) & (array <= self.leaf.high)
        result = super()._to_space(array)
        return np.where(in_spec, np.clip(result, *self._space_bounds), result)


class IndexCodec(ArrayCodec):
    """The codec of an array of indices or flags. One outside its bounds stands for nothing."""

    def __init__(self, leaf: Leaf, space_dtype: Any = None, *, keep_dtype: bool = False) -> None:
        super().__init__(leaf, space_dtype, keep_dtype=keep_dtype)
        bounds = zip(leaf.low.flat[:_FEW].tolist(), leaf.high.flat[:_FEW].tolist(), strict=True)
        ranges = (range(int(low), int(high) + 1) for low, high in bounds)
        # A set answers sooner than a range. They repeat for the rows of a batch.
        self._choices = [x if x[_FEW:] else frozenset(x) for x in ranges] * (
            _FEW // (leaf.size or 1)
        )
        self._are_flags = leaf.kind == "flag"
        # A space's bounds may lie past its own dtype, and then an index in them may still not fit.
        self._bounds_fit = cast(np.asarray(leaf.high), self._space_dtype)[1] is None

    def encode(self, value: Any) -> ndarray:
        if type(value) is ndarray and value.shape == self._shape and self._surely_fits(value):
            return value.astype(value.dtype if self._keep_dtype else self._dtype, "C")
        return self._to_spec(value, self._shape)

    def decode(self, arrays: Any) -> Any:
        if type(arrays) is ndarray and arrays.shape == self._shape and self._surely_fits(arrays):
            return arrays.astype(self._space_dtype, "C")
        return super().decode(arrays)

    def encode_batch(self, batch: Any, size: int) -> ndarray:
        return self._to_spec(_without_objects(batch), (size, *self._shape))

    def _cast(self, array: ndarray, dtype: np.dtype[Any], fix: str) -> ndarray:
        if self._surely_fits(array):
            return array.astype(dtype, order="C")
        result = exact_cast(array, dtype, self.path, fix)
        self.leaf.require_inside(array, fix)
        return result

    def _surely_fits(self, array: ndarray) -> bool:
        """Whether these are integers inside the bounds, which no cast of this codec can change."""
        if array.dtype.kind not in "iub" or not self._bounds_fit:
            return False
        if self._are_flags and array.itemsize == 1:
            return not array.tobytes().translate(None, b"\0\1")
        if array.size > _FEW:
            return self.leaf.outside(array) is None
        values = array.tolist() if array.ndim == 1 else array.ravel().tolist()
        return all(map(contains, self._choices, values))


class DiscreteCodec(IndexCodec):
    """The codec of a Discrete space. It decodes to hashable scalars, which envs use as keys."""

    def __init__(self, leaf: Leaf, space_dtype: Any = None, *, keep_dtype: bool = False) -> None:
        super().__init__(leaf, space_dtype, keep_dtype=keep_dtype)
        self._low, self._high = int(leaf.low), int(leaf.high)
        self._takes_int = self._space_dtype == np.int64

    def encode(self, value: Any) -> ndarray:
        if type(value) in _INTEGERS and self._low <= value <= self._high and not self._keep_dtype:
            return np.array(value, self._dtype)
        return self._to_spec(value, ())

    def decode(self, arrays: Any) -> Any:
        kind = type(arrays)
        value = arrays.tolist() if kind is ndarray or kind in _NUMPY_INTEGERS else arrays
        if type(value) is int and self._low <= value <= self._high and self._takes_int:
            return value
        return self._scalars(super().decode(arrays).reshape(1))[0]

    def decode_each(self, arrays: Any, size: int) -> list[Any]:
        return self._scalars(self.decode_batch(arrays, size))

    def _scalars(self, array: ndarray) -> list[Any]:
        return array.tolist() if self._takes_int else list(array)


def array_codec(leaf: Leaf, space_dtype: Any = None, *, keep_dtype: bool = False) -> ArrayCodec:
    """Builds the codec that a leaf's kind asks for."""
    kind = ArrayCodec if leaf.kind == "number" else IndexCodec
    return kind(leaf, space_dtype, keep_dtype=keep_dtype)


def _without_objects(batch: Any) -> Any:
    """Gives a list for an array that holds each lane's value as an object."""
    is_boxed = type(batch) is ndarray and batch.dtype.kind == "O" and batch.ndim == 1
    return list(batch) if is_boxed else batch


_NUMPY_INTEGERS = frozenset({np.int64, np.int32})
_INTEGERS = _NUMPY_INTEGERS | {int}


def shape_error(leaf: Leaf, expected: tuple[int, ...], found: tuple[int, ...]) -> SpaceError:
    """Builds the error for a value of the wrong shape, with the fix that fits the two shapes."""
    fix = "Return the declared shape, or declare the shape that is returned."
    if [size for size in found if size != 1] == [size for size in expected if size != 1]:
        fix = f"Only axes of length 1 differ: reshape the value to {expected}."
    elif leaf.kind == "category" and not leaf.shape and found[:-1] == expected:
        fix = (
            "Discrete holds one integer. Declare a mask or a one-hot vector as "
            f"MultiBinary({found[-1]})."
        )
    elif sorted(found) == sorted(expected):
        fix = "The axes are in another order: transpose the value, or declare this order."
    return SpaceError("shape", leaf.path, f"shape {expected}", f"shape {found}", fix)


class ArrayCheck:
    """Raises a SpaceError for a value whose shape, dtype or bounds are not just the leaf's."""

    def __init__(self, leaf: Leaf, outer: tuple[int, ...]) -> None:
        self._leaf = leaf
        self._shape = outer + leaf.shape
        self._dtype = leaf.dtype
        self._is_batched = bool(outer)
        self._compares = leaf.is_numeric and (leaf.bounded or leaf.dtype.kind == "f")

    def __call__(self, value: Any) -> None:
        if type(value) is not np.ndarray:
            if not isinstance(value, (np.ndarray, np.generic, Number)):
                fix = f"Return np.array(value, dtype=np.{self._dtype})."
                raise SpaceError("structure", self._leaf.path, "a NumPy array", show(value), fix)
            value = np.asarray(value)
        if value.shape != self._shape:
            raise shape_error(self._leaf, self._shape, value.shape)
        if value.dtype != self._dtype and (self._leaf.is_numeric or value.dtype.kind not in "OSU"):
            fix = f"Return np.array(value, dtype=np.{self._dtype}), or change the spec's dtype."
            raise SpaceError(
                "dtype", self._leaf.path, f"dtype {self._dtype}", str(value.dtype), fix
            )
        if self._compares and (outside := self._leaf.outside(value)) is not None:
            fix = "Keep the value inside its bounds, or widen them."
            error = self._leaf.bounds_error(value, outside, fix)
            error.lane = first_index(outside)[0] if self._is_batched else None
            raise error
