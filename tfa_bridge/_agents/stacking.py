"""The last few values of one array, oldest first."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._spaces.leaf import Leaf
from .images import Channels
from .ops import NUMPY, Array, Ops


class Stack:
    """An image grows along its channels, where a convolution reads them all at once.

    Any other array gets a new first axis.
    """

    def __init__(self, leaf: Leaf, channels: Channels | None, depth: int) -> None:
        self._leaf = leaf
        self._depth = depth
        self.channels: Channels | None = "last" if channels == "none" else channels
        self._frame = {None: (1, *leaf.shape), "none": (*leaf.shape, 1)}.get(channels, leaf.shape)
        is_last = self.channels == "last" and len(self._frame) == 3
        self._axis = -1 if is_last else -len(self._frame)
        width, rest = self._frame[self._axis], (slice(None),) * (-1 - self._axis)
        self._without_oldest = (..., slice(width, None), *rest)
        self._without_newest = (..., slice(-width), *rest)
        low, high = self.start(leaf.low), self.start(leaf.high)
        self.result = replace(leaf, shape=low.shape, low=low, high=high)

    def start(self, array: Array, ops: Ops = NUMPY) -> Array:
        """At an episode's start there is no past, so its first value stands in for that."""
        return ops.concat([self._as_frame(array, ops)] * self._depth, self._axis)

    def push(self, stacked: Array, array: Array, starts: Array | None, ops: Ops = NUMPY) -> Array:
        """`starts` marks the lanes in which an episode starts; None stands for no lane."""
        pushed = ops.concat([stacked[self._without_oldest], self._as_frame(array, ops)], self._axis)
        return pushed if starts is None else ops.by_lane(starts, self.start(array, ops), pushed)

    def renew(self, stacked: Array, array: np.ndarray) -> np.ndarray:
        """With the newest value replaced, for a lane in which no time has passed."""
        frames = [stacked[self._without_newest], self._as_frame(array, NUMPY)]
        return np.concatenate(frames, self._axis)

    def _as_frame(self, array: Array, ops: Ops) -> Array:
        return ops.reshape(array, ops.outer(self._leaf, array) + self._frame)
