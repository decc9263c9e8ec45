"""Checksums stand in for observations, so that memory does not grow with the budget."""

from __future__ import annotations

import random
import zlib
from typing import Any

import numpy as np

from ..._sources.global_random import seed_globals
from ..._spaces import nest
from ..._spaces.codec import Codec
from ..._spaces.errors import SpaceError
from ..._spaces.leaf import Leaf


def checksum(value: Any, start: int = 0) -> int:
    """Of any nest of arrays and plain values; other objects count by their type alone."""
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


def generator_checksum(generator: Any) -> int:
    """Of the state of a generator, or of the module `random` or `np.random`."""
    if isinstance(generator, np.random.Generator):
        return checksum(generator.bit_generator.state)
    if hasattr(generator, "getstate"):
        return hash(generator.getstate())
    return checksum(generator.get_state(legacy=False))


def has_drawn_since(seed: int) -> bool:
    """Whether a global generator has moved since it was given `seed`. This moves both."""
    following = random.random(), np.random.random()
    seed_globals(seed)
    return following != (random.random(), np.random.random())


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
        pass
