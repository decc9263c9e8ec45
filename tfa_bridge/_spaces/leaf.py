"""One array of a space: where it sits, and what it may hold."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import ml_dtypes
import numpy as np

from .errors import SpaceError, at_index, first_index

# A "category" has no order (Discrete), a "flag" is 0 or 1, a "character" is part of a string.
Kind = Literal["number", "category", "flag", "character"]

_FEW = 16  # up to this many elements, Python's comparisons beat NumPy's


@dataclass(frozen=True, eq=False)
class Leaf:
    """One array of a space, with its path, shape, dtype and bounds."""

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    low: np.ndarray  # both of the leaf's shape and dtype, and inclusive
    high: np.ndarray
    kind: Kind = "number"
    bounded: bool = True  # False where the spec is a plain ArraySpec

    @classmethod
    def of(
        cls, path: str, shape: Any, dtype: Any, low: Any, high: Any, kind: Kind = "number"
    ) -> Leaf:
        """Builds a leaf, with its bounds cast to `dtype` and broadcast to `shape`."""
        shape, dtype = tuple(int(size) for size in shape), native(np.dtype(dtype))
        low, high = (np.broadcast_to(np.array(bound, dtype), shape) for bound in (low, high))
        return cls(path, shape, dtype, low, high, kind)

    @classmethod
    def unbounded(cls, path: str, shape: Any, dtype: Any) -> Leaf:
        """Builds a leaf that may hold any value of `dtype`."""
        return replace(cls.of(path, shape, dtype, *widest_bounds(np.dtype(dtype))), bounded=False)

    @classmethod
    def of_spec(cls, path: str, spec: Any) -> Leaf:
        """Reads a TF-Agents array or tensor spec."""
        dtype = getattr(spec.dtype, "as_numpy_dtype", spec.dtype)
        if hasattr(spec, "minimum"):
            return cls.of(path, spec.shape, dtype, spec.minimum, spec.maximum)
        return cls.unbounded(path, spec.shape, dtype)

    @property
    def size(self) -> int:
        return self.low.size

    @property
    def is_discrete(self) -> bool:
        return self.dtype.kind in "iub"

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind not in "OSUc"

    @property
    def is_uniform(self) -> bool:
        """Whether all elements share one pair of bounds."""
        return all((bound == bound.flat[:1]).all() for bound in (self.low, self.high))

    def counts(self) -> list[int]:
        """How many values each element of a discrete leaf has, safe from overflow."""
        bounds = zip(self.low.ravel().tolist(), self.high.ravel().tolist(), strict=True)
        return [high - low + 1 for low, high in bounds]

    def filler(self, outer: tuple[int, ...] = ()) -> np.ndarray:
        """Builds the value nearest to zero that the bounds allow, as padding or a placeholder."""
        filler = np.zeros(outer + self.shape, self.dtype)
        return np.clip(filler, self.low, self.high, out=filler) if self.is_numeric else filler

    @cached_property
    def nearest_to_zero(self) -> np.ndarray:
        """One `filler`, which is shared and so must only be read."""
        return self.filler()

    def repeated(self, times: int) -> Leaf:
        """Gives the same leaf with a new first axis of length `times`."""
        shape = (times, *self.shape)
        low, high = (np.broadcast_to(bound, shape) for bound in (self.low, self.high))
        return replace(self, shape=shape, low=low, high=high)

    def outside(self, array: np.ndarray) -> np.ndarray | None:
        """Marks the elements that are out of bounds or NaN, or gives None if there are none."""
        may_be_fraction = array.dtype.kind == "f" and (self.is_discrete or self.kind != "number")
        if array.size <= _FEW and not may_be_fraction:
            for value, (low, high) in zip(array.ravel().tolist(), self._few_bounds, strict=False):
                if not low <= value <= high:
                    break
            else:
                return None
        inside = (array >= self.low) & (array <= self.high)
        if may_be_fraction:
            inside &= array == np.floor(array)
        return None if np.count_nonzero(inside) == array.size else np.asarray(~inside)

    @cached_property
    def _few_bounds(self) -> list[tuple[float, float]]:
        low, high = (bound.flat[:_FEW].tolist() for bound in (self.low, self.high))
        return (list(zip(low, high, strict=True)) * _FEW)[:_FEW]

    def require_inside(self, array: np.ndarray, fix: str) -> None:
        if (outside := self.outside(array)) is not None:
            raise self.bounds_error(array, outside, fix)

    def bounds_error(self, array: np.ndarray, outside: Any, fix: str) -> SpaceError:
        """Describes the first element that `outside` marks; `array` may have outer axes."""
        index = first_index(outside)
        own = index[len(index) - len(self.shape) :]
        count = int(np.sum(outside))
        others = f" (and {count - 1} more)" if count > 1 else ""
        expected = f"a value in [{self.low[own]!s}, {self.high[own]!s}]"
        found = f"{array[index]!s}{at_index(index)}{others}"
        return SpaceError("bounds", self.path, expected, found, fix)


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Gives a dtype in this machine's byte order, the only one that TensorFlow reads."""
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def widest_bounds(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """Gives the least and the greatest value of a dtype."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    if dtype.kind in "fV":  # "V" is bfloat16
        return -np.inf, np.inf
    return 0, 1


def largest_float(dtype: np.dtype[Any]) -> float:
    """Gives the greatest finite value of a float dtype."""
    return float(ml_dtypes.finfo(dtype).max)


def child_path(path: str, key: Any) -> str:
    """Adds a key to a path."""
    return f"{path}/{key}" if path else str(key)
