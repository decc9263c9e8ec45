"""The running mean and variance of one float leaf."""

from __future__ import annotations

import numpy as np

from .._spaces.errors import SpaceError, at_index, first_index
from .._spaces.leaf import Leaf
from .._spaces.rewards import FLOAT32_MAX
from .ops import NUMPY, Array, Ops

LIMIT = 10  # in standard deviations
_LOW, _HIGH = np.array(-LIMIT, np.float32), np.array(LIMIT, np.float32)
_LEAST_VARIANCE = 1e-8

Totals = tuple[int, np.ndarray, np.ndarray]  # the count, the mean, the sum of squared deviations


def centring_dtype(leaf: Leaf) -> np.dtype:
    """Float32 could round away all that a large float64 value changes by, as in a clock."""
    return np.dtype(np.float64 if leaf.dtype == np.float64 else np.float32)


class Moments:
    """They are kept in float64 for each element. No array here is ever changed in place."""

    def __init__(self, leaf: Leaf) -> None:
        self.leaf = leaf
        self.dtype = centring_dtype(leaf)
        self.set((0, np.zeros(leaf.size), np.zeros(leaf.size)))

    def set(self, totals: Totals) -> None:
        self.totals = count, mean, squares = totals
        variance = squares / count + _LEAST_VARIANCE if count else np.ones_like(mean)
        self._mean = mean.astype(self.dtype).reshape(self.leaf.shape)
        self._factor = (variance**-0.5).astype(np.float32).reshape(self.leaf.shape)

    def with_rows(self, array: np.ndarray) -> Totals:
        """The totals that these values would lead to, under any outer axes."""
        rows = array.reshape(-1, self.leaf.size)
        if not len(rows):
            return self.totals
        if not np.abs(rows).max() <= FLOAT32_MAX:
            index = first_index(~(np.abs(array) <= FLOAT32_MAX))
            cure = "It would spoil the running mean for good: keep it finite in the env."
            found = f"{array[index]!s}{at_index(index)}"
            raise SpaceError("bounds", self.leaf.path, "a finite float32 number", found, cure)
        count, mean, squares = self.totals
        if not count:  # measured from zero, a large value's rounding would pass for variance
            mean = rows[0].astype(np.float64)
        count += len(rows)
        before = rows - mean
        step = before.sum(0) / count
        # Welford's update, for many values at once.
        return count, mean + step, np.maximum(squares + (before * (before - step)).sum(0), 0)

    def normalize(self, array: Array, ops: Ops = NUMPY) -> Array:
        return ops.clip(ops.subtract(array, self._mean) * self._factor, _LOW, _HIGH)
