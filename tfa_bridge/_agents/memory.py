"""What an adapted env remembers of earlier observations: running statistics and stacks."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._spaces.errors import SpaceError, first_of
from .._spaces.images import Channels
from .._spaces.leaf import Leaf
from .._spaces.rewards import FLOAT32_MAX
from .ops import NUMPY, Array, Ops, Shape

LIMIT = 10  # in standard deviations
_LOW, _HIGH = np.array(-LIMIT, np.float32), np.array(LIMIT, np.float32)
_LEAST_VARIANCE = 1e-8  # of the first encoding
_LEAST_DEVIATION = 1e-30  # its inverse fits a float32

Totals = tuple[int, np.ndarray, np.ndarray]  # the count, the mean, the sum of squared deviations


def centring_dtype(leaf: Leaf) -> np.dtype:
    """Returns the dtype in which a leaf's mean is taken off.

    Float32 could round away all that a large float64 or integer changes by, as in a clock.
    """
    is_wide = leaf.dtype == np.float64 or (leaf.is_discrete and leaf.dtype.itemsize > 2)
    return np.dtype(np.float64 if is_wide else np.float32)


class Moments:
    """The running mean and variance of each element of one leaf, kept in float64.

    No array here is ever changed in place.
    """

    def __init__(self, leaf: Leaf, encoding: int = 1) -> None:
        self.leaf, self._encoding = leaf, encoding
        self.dtype = centring_dtype(leaf)
        self.set((0, np.zeros(leaf.size), np.zeros(leaf.size)))

    def set(self, totals: Totals) -> None:
        """Replaces the totals."""
        self.totals = count, mean, squares = totals
        if not count:
            factor = np.ones_like(mean)
        elif self._encoding == 1:
            factor = (squares / count + _LEAST_VARIANCE) ** -0.5
        else:  # nothing has been learnt of an element that never changed, so it stays at 0
            factor = np.sign(squares) / (np.sqrt(squares / count) + _LEAST_DEVIATION)
        self.mean = mean.astype(self.dtype).reshape(self.leaf.shape)
        self.factor = factor.astype(np.float32).reshape(self.leaf.shape)

    def with_rows(self, array: np.ndarray) -> Totals:
        """Returns the totals with these values added, which may have any outer axes."""
        rows = array.reshape(-1, self.leaf.size)
        if not len(rows):
            return self.totals
        if not np.abs(rows).max() <= FLOAT32_MAX:
            fix = "It would spoil the running mean for good: keep it finite in the env."
            found = first_of(array, ~(np.abs(array) <= FLOAT32_MAX))
            raise SpaceError("bounds", self.leaf.path, "a finite float32 number", found, fix)
        count, mean, squares = self.totals
        if not count:  # measured from zero, a large value's rounding would pass for variance
            mean = rows[0].astype(np.float64)
        count += len(rows)
        before = rows - mean
        step = before.sum(0) / count
        # Welford's update, for many values at once.
        return count, mean + step, np.maximum(squares + (before * (before - step)).sum(0), 0)

    def normalize(self, array: Array, ops: Ops = NUMPY) -> Array:
        """Returns the values in standard deviations from the mean, clipped to `LIMIT`."""
        return ops.clip(ops.multiply(ops.subtract(array, self.mean), self.factor), _LOW, _HIGH)


class Stack:
    """The last few values of one array, oldest first.

    They are kept along a new first axis, where moving them on is a plain copy. The agent sees
    an image's values along its channels, where a convolution reads them at once.

    Attributes:
        kept: The leaf that `start` and `push` give.
        result: The leaf that `show` makes of that.
    """

    def __init__(self, leaf: Leaf, channels: Channels | None, depth: int) -> None:
        self._leaf = leaf
        self._depth = depth
        self.channels: Channels | None = "last" if channels == "none" else channels
        self._frame: Shape = (leaf.size,)  # flat, since TFLite slices at most five axes
        self._shown: Shape | None = None  # where a reshape is enough
        if channels is None:
            self._shown = (depth, *leaf.shape)
        elif channels == "first" or len(leaf.shape) == 4:  # it starts with channels or frames
            self._shown = (depth * leaf.shape[0], *leaf.shape[1:])
        else:
            self._frame = (*leaf.shape, 1)[:3]
        self._axis, rest = -1 - len(self._frame), (slice(None),) * len(self._frame)
        self._without_oldest = (..., slice(1, None), *rest)
        self._without_newest = (..., slice(-1), *rest)
        # What a lane keeps of its values and the new one: as it goes on, and as it starts.
        self._places = np.array([range(1, depth + 1), [depth] * depth], np.int64)
        low, high = self.start(leaf.low), self.start(leaf.high)
        self.kept = replace(leaf, shape=low.shape, low=low, high=high)
        low, high = self.show(low), self.show(high)
        self.result = replace(leaf, shape=low.shape, low=low, high=high)

    def start(self, array: np.ndarray) -> np.ndarray:
        """Returns the stack at an episode's start, which is its first value repeated."""
        return np.concatenate([self._as_frame(array, NUMPY)] * self._depth, self._axis)

    def push(self, kept: Array, array: Array, starts: Array | None, ops: Ops = NUMPY) -> Array:
        """Adds a value and drops the oldest. `starts` marks the lanes that start an episode."""
        frame = self._as_frame(array, ops)
        if starts is None:
            return ops.concat([kept[self._without_oldest], frame], self._axis)
        places = ops.look_up(self._places, ops.cast(starts, np.int32))
        return ops.pick(ops.concat([kept, frame], self._axis), places)

    def renew(self, kept: Array, array: np.ndarray) -> np.ndarray:
        """Replaces the newest value, for a lane in which no time has passed."""
        frames = [kept[self._without_newest], self._as_frame(array, NUMPY)]
        return np.concatenate(frames, self._axis)

    def show(self, kept: Array, ops: Ops = NUMPY) -> Array:
        """Returns the stack in the shape that the agent sees. It shares no memory with `kept`."""
        if self._shown is None:
            return ops.join_channels(kept)
        shown = ops.reshape(kept, ops.outer(self.kept, kept) + self._shown)
        return shown.copy() if isinstance(shown, np.ndarray) else shown

    def _as_frame(self, array: Array, ops: Ops) -> Array:
        return ops.reshape(array, (*ops.outer(self._leaf, array), 1, *self._frame))
