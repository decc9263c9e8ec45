"""The last few values of one array, oldest first."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._spaces.leaf import Leaf
from .images import Channels
from .ops import NUMPY, Array, Ops, Shape


class Stack:
    """The values are kept along a new first axis, where moving them on is a plain copy.

    The agent sees an image's values along its channels, where a convolution reads them at once.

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
        """At an episode's start there is no past, so its first value stands in for that."""
        return np.concatenate([self._as_frame(array, NUMPY)] * self._depth, self._axis)

    def push(self, kept: Array, array: Array, starts: Array | None, ops: Ops = NUMPY) -> Array:
        """`starts` marks the lanes in which an episode starts; None stands for no lane."""
        frame = self._as_frame(array, ops)
        if starts is None:
            return ops.concat([kept[self._without_oldest], frame], self._axis)
        places = ops.look_up(self._places, ops.cast(starts, np.int32))
        return ops.pick(ops.concat([kept, frame], self._axis), places)

    def renew(self, kept: Array, array: np.ndarray) -> np.ndarray:
        """With the newest value replaced, for a lane in which no time has passed."""
        frames = [kept[self._without_newest], self._as_frame(array, NUMPY)]
        return np.concatenate(frames, self._axis)

    def show(self, kept: Array, ops: Ops = NUMPY) -> Array:
        """It shares no memory with `kept`."""
        if self._shown is None:
            return ops.join_channels(kept)
        shown = ops.reshape(kept, ops.outer(self.kept, kept) + self._shown)
        return ops.cast(shown, self._leaf.dtype)

    def _as_frame(self, array: Array, ops: Ops) -> Array:
        return ops.reshape(array, (*ops.outer(self._leaf, array), 1, *self._frame))
