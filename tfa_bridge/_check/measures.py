"""Checksums, ranges and histograms: they stand in for values, so that memory does not grow."""

import math
import zlib
from typing import Any

import numpy as np

from .._spaces import nest
from .._spaces.codec import Codec
from .._spaces.errors import SpaceError
from .._spaces.leaf import Leaf
from .._spaces.rewards import FLOAT32_MAX
from .report import Spread

_BLOCK = 1024
_BINS = 20

Range = tuple[np.ndarray, np.ndarray]  # the least and the greatest value of each element


def widen(seen: Range | None, array: np.ndarray, *, is_batch: bool) -> Range:
    """Extends a range by an array, or by each row of a batch. NaN is left out."""
    low, high = (np.fmin.reduce(array), np.fmax.reduce(array)) if is_batch else (array, array)
    seen = seen or (low, high)
    return np.fmin(seen[0], low), np.fmax(seen[1], high)


def checksum(value: Any, start: int = 0) -> int:
    """A checksum of any nest of arrays and plain values. Other objects count by their type."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind != "O":
            return zlib.crc32(value.tobytes(), start)
        value = value.tolist()
    if isinstance(value, dict):
        value = [item for pair in value.items() for item in pair]
    if isinstance(value, (tuple, list)):
        for item in value:
            start = checksum(item, start)
        return start
    if isinstance(value, (float, int, str, bytes)):
        return zlib.crc32(str(value).encode(errors="replace"), start)
    if hasattr(value, "__array__"):
        return checksum(np.asarray(value), start)
    return zlib.crc32(type(value).__name__.encode(), start)


class Checksums:
    """Gives one checksum for each leaf of an observation."""

    def __init__(self, codec: Codec, outer: tuple[int, ...]) -> None:
        self.paths = [leaf.path for leaf in nest.leaves(codec.structure)]
        self._column = {path: i for i, path in enumerate(self.paths)}
        self._codec = codec
        self._outer = outer
        self._row: list[int] = []

    def of(self, observation: Any) -> list[int]:
        self._row = [0] * len(self.paths)
        self._codec.walk(observation, self, self._outer)
        return self._row

    def array(self, leaf: Leaf, dtype: np.dtype[Any], value: Any, outer: tuple[int, ...]) -> None:
        column = self._column[leaf.path]
        self._row[column] = checksum(value, self._row[column])

    def fault(self, error: SpaceError) -> None:
        """Ignores a fault, which the rule for observations reports."""


class Histogram:
    """Keeps the exact extremes and mean of many numbers, and a sample for their histogram."""

    def __init__(self) -> None:
        self._waiting: list[float] = []
        self._sample = np.zeros(0)
        self._rng = np.random.default_rng(0)  # a fixed stride could fall in step with the episodes
        self._share = 1.0
        self._low, self._high, self._total, self._count = math.inf, -math.inf, 0.0, 0

    def add(self, values: list[float]) -> None:
        self._waiting += values
        if len(self._waiting) >= _BLOCK:
            self._absorb()

    def _absorb(self) -> None:
        values, self._waiting = np.array(self._waiting, float), []
        values = values[np.abs(values) <= FLOAT32_MAX]
        self._low, self._high = values.min(initial=self._low), values.max(initial=self._high)
        self._total, self._count = self._total + values.sum(), self._count + values.size
        self._sample = np.append(self._sample, values[self._rng.random(values.size) < self._share])
        if self._sample.size > 4 * _BLOCK:
            self._sample = self._sample[self._rng.random(self._sample.size) < 0.5]
            self._share /= 2

    def spread(self) -> Spread | None:
        """What a report shows of the numbers, or None if there were none."""
        self._absorb()
        if not self._count:
            return None
        low, high, counts = float(self._low), float(self._high), np.ones(1)
        if high > low:
            is_whole = not np.any(self._sample % 1) and not low % 1 and not high % 1
            bins = min(_BINS, int(high - low) + 1) if is_whole else _BINS
            counts = np.histogram((self._sample - low) / (high - low), bins, (0, 1))[0]
            counts[[0, -1]] = np.maximum(counts[[0, -1]], 1)  # the sample may lack the extremes
        shares = tuple(float(f"{share:.3g}") for share in counts / counts.sum())
        return Spread(low, high, float(self._total / self._count), self._count, shares)
