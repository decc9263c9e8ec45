"""Spaces whose value is one array: Box, Discrete, MultiDiscrete and MultiBinary."""

from __future__ import annotations

from numbers import Number
from typing import Any

import numpy as np
from numpy import ndarray

from .casting import as_numbers, cast
from .codec import Codec, Visitor, batch_shape_error
from .errors import SpaceError, at_index, first_index, first_of, show, warn
from .leaf import Leaf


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
        self._warned = False

    def encode(self, value: Any) -> ndarray:
        if type(value) is ndarray and value.dtype == self._dtype and value.shape == self._shape:
            return value.copy()
        return self._to_spec(value, self._shape)

    def encode_batch(self, batch: Any, size: int) -> ndarray:
        shape = (size, *self._shape)
        if type(batch) is ndarray:
            if batch.dtype == self._dtype and batch.shape == shape:
                return batch.copy()
            if batch.dtype.kind == "O" and batch.ndim == 1 and self._numeric:
                batch = list(batch)
        return self._to_spec(batch, shape)

    def decode(self, arrays: Any) -> Any:
        array = self._as_array(arrays)
        if array.shape != self._shape:
            if array.shape != (1, *self._shape) and not array.size == self.leaf.size == 1:
                raise self._action_shape_error(array.shape)
            array = array.reshape(self._shape)
        return self._to_space(array)

    def decode_batch(self, arrays: Any, size: int) -> ndarray:
        array = self._as_array(arrays)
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

    def _as_array(self, value: Any) -> ndarray:
        return as_numbers(value, self.path) if self._numeric else np.asarray(value, self._dtype)

    def _to_spec(self, value: Any, shape: tuple[int, ...]) -> ndarray:
        array = self._as_array(value)
        if array.shape != shape:
            raise shape_error(self.leaf, shape, array.shape)
        if self._keep_dtype:
            return array.copy()
        result, changed = cast(array, self._dtype)
        if changed is not None and not self._warned:
            self._warned = True
            index = first_index(changed)
            warn(
                f"{self.path}: the cast to {self._dtype} changed {array[index]!s}"
                f"{at_index(index)} into {result[index]!s}. Declare a dtype that holds the env's "
                "values. Later changes to this leaf are not reported.",
                topic=("cast", self.path),
            )
        return result

    def _to_space(self, array: ndarray) -> ndarray:
        result, changed = cast(array, self._space_dtype)
        if changed is not None:
            whole = "a whole number" if self._space_dtype.kind in "iub" else "a number"
            expected = f"{whole} that fits {self._space_dtype}"
            fix = "Give actions that match action_spec(); tfa_bridge.adapt fits an agent to it."
            raise SpaceError("dtype", self.path, expected, first_of(array, changed), fix)
        return result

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


class DiscreteCodec(ArrayCodec):
    """The codec of a Discrete space. It decodes to hashable scalars, which envs use as keys."""

    def __init__(self, leaf: Leaf, space_dtype: Any = None, *, keep_dtype: bool = False) -> None:
        super().__init__(leaf, space_dtype, keep_dtype=keep_dtype)
        self._low, self._high = int(leaf.low), int(leaf.high)
        self._takes_int = self._space_dtype == np.int64
        self._warned_of_range = False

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
        values: list[Any] = array.tolist()
        if values and not self._warned_of_range:
            for value in (min(values), max(values)):
                if not self._low <= value <= self._high:
                    self._warned_of_range = True
                    warn(
                        f"{self.path}: expected a value in [{self._low}, {self._high}], found "
                        f"{value}; the env gets it as it is. tfa_bridge.adapt keeps an agent "
                        "inside the space."
                    )
                    break
        return values if self._takes_int else list(array)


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
