"""Maps between the action that an agent gives and the one that the env takes.

All of them work under any outer axes. Elements are taken leaf by leaf in `tf.nest`'s order, and
row by row within a leaf.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._spaces import nest
from .._spaces.casting import as_numbers
from .._spaces.errors import SpaceError, at_index, first_index
from .._spaces.leaf import Leaf

_STAY_INSIDE = "Give actions that match action_spec()."


def outer_shape(leaf: Leaf, array: np.ndarray) -> tuple[int, ...]:
    rank = array.ndim - len(leaf.shape)
    if rank < 0 or array.shape[rank:] != leaf.shape:
        expected = f"a shape that ends in {leaf.shape}"
        raise SpaceError("shape", leaf.path, expected, f"shape {array.shape}", "Match the spec.")
    return array.shape[:rank]


def _refuse_nan(leaf: Leaf, array: np.ndarray, cure: str) -> None:
    if np.count_nonzero(array != array):
        found = f"NaN{at_index(first_index(array != array))}"
        raise SpaceError("bounds", leaf.path, "a number", found, cure)


class ActionMap(ABC):
    """Between some of the env's leaves (`inner`) and some of the agent's (`outer`)."""

    inner: list[Leaf]
    outer: list[Leaf]

    @abstractmethod
    def to_env(self, arrays: list[np.ndarray]) -> list[np.ndarray]: ...

    @abstractmethod
    def to_agent(self, arrays: list[np.ndarray]) -> list[np.ndarray]: ...

    def _join(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        pairs = zip(self.inner, arrays, strict=True)
        return np.concatenate(
            [a.reshape(*outer_shape(leaf, a), leaf.size) for leaf, a in pairs], -1
        )

    def _cut(self, elements: np.ndarray) -> list[np.ndarray]:
        parts, start = [], 0
        for leaf in self.inner:
            part = elements[..., start : start + leaf.size]
            parts.append(part.reshape(elements.shape[:-1] + leaf.shape))
            start += leaf.size
        return parts


class _Levels(ActionMap):
    """Numbers the values of each element from zero: all integers, or the bins of a float."""

    def __init__(self, inner: list[Leaf], sizes: list[int]) -> None:
        self.inner = inner
        self.sizes = sizes
        self._steps = self._cut(np.maximum(np.array(sizes) - 1, 1))

    def _values(self, levels: np.ndarray) -> list[np.ndarray]:
        values = []
        for leaf, level, steps in zip(self.inner, self._cut(levels), self._steps, strict=True):
            if leaf.dtype.kind == "b":
                value = level.astype(bool)
            elif leaf.is_discrete:
                value = np.add(level.astype(leaf.dtype), leaf.low)
            else:
                share = level / steps
                value = (leaf.low * (1 - share) + leaf.high * share).astype(leaf.dtype)
                value = np.clip(value, leaf.low, leaf.high)
            values.append(np.asarray(value))
        return values

    def _levels(self, arrays: list[np.ndarray]) -> np.ndarray:
        levels = []
        for leaf, array, steps in zip(self.inner, arrays, self._steps, strict=True):
            outer_shape(leaf, array)
            if leaf.is_discrete:
                leaf.require_inside(array, "Give an action that the env's spec contains.")
                level = np.subtract(array.astype(np.int64), leaf.low.astype(np.int64))
            else:
                width = leaf.high.astype(np.float64) - leaf.low
                share = (array - leaf.low.astype(np.float64)) / np.where(width > 0, width, 1)
                level = np.rint(np.clip(share, 0, 1) * steps)
            levels.append(np.asarray(level, np.int64))
        return self._join(levels)


class Joined(_Levels):
    """One scalar for all combinations; the last element counts fastest."""

    def __init__(self, inner: list[Leaf], sizes: list[int]) -> None:
        super().__init__(inner, sizes)
        count = math.prod(sizes)
        self.outer = [Leaf.of("action", (), np.int64, 0, count - 1, "category")]
        self._strides = np.array([math.prod(sizes[i + 1 :]) for i in range(len(sizes))])
        self._tables = self._values(np.arange(count)[:, None] // self._strides % np.array(sizes))

    def to_env(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        self.outer[0].require_inside(arrays[0], _STAY_INSIDE)
        index = arrays[0].astype(np.intp, copy=False)
        return [np.asarray(table.take(index, axis=0)) for table in self._tables]

    def to_agent(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        return [np.asarray(self._levels(arrays) @ self._strides)]


class Split(_Levels):
    """One scalar for each element."""

    def __init__(self, inner: list[Leaf], sizes: list[int]) -> None:
        super().__init__(inner, sizes)
        names = [
            f"{leaf.path}_{i}" if leaf.shape else leaf.path
            for leaf in inner
            for i in range(leaf.size)
        ]
        self.outer = [
            Leaf.of(name, (), np.int64, 0, size - 1, "category")
            for name, size in zip(names, sizes, strict=True)
        ]
        self._all = Leaf.of("action", (len(sizes),), np.int64, 0, np.array(sizes) - 1)

    def to_env(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        levels = np.stack(arrays, axis=-1)
        self._all.require_inside(levels, _STAY_INSIDE)
        return self._values(levels)

    def to_agent(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        levels = self._levels(arrays)
        return [levels[..., i] for i in range(len(self.outer))]


class Unchanged(ActionMap):
    """For zero-based scalars, which every agent with discrete actions takes."""

    def __init__(self, inner: list[Leaf]) -> None:
        self.inner = self.outer = inner

    def to_env(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        for leaf, array in zip(self.inner, arrays, strict=True):
            leaf.require_inside(array, _STAY_INSIDE)
        return [array.astype(leaf.dtype) for leaf, array in zip(self.inner, arrays, strict=True)]

    to_agent = to_env


class Vector(ActionMap):
    """One float32 vector, clipped. Fixed elements are left out: they make SAC's loss NaN."""

    def __init__(self, inner: list[Leaf]) -> None:
        self.inner = inner
        self._low = self._join([leaf.low for leaf in inner])
        low, high = (
            self._low.astype(np.float32),
            self._join([x.high for x in inner]).astype(np.float32),
        )
        self._free = low < high
        self.fixed_count = int((~self._free).sum())
        name = inner[0].path if len(inner) == 1 else "action/continuous"
        low, high = low[self._free], high[self._free]
        self.outer = [Leaf.of(name, low.shape, np.float32, low, high)]

    def to_env(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        elements, outer = arrays[0], outer_shape(self.outer[0], arrays[0])
        cure = "The policy has diverged: look for a NaN in its loss or its observations."
        _refuse_nan(self.outer[0], elements, cure)
        if self.fixed_count:
            elements = np.broadcast_to(self._low, outer + self._low.shape).astype(np.float64)
            elements[..., self._free] = arrays[0]
        return [
            np.asarray(np.minimum(np.maximum(part, leaf.low), leaf.high), leaf.dtype)
            for leaf, part in zip(self.inner, self._cut(elements), strict=True)
        ]

    def to_agent(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        return [self._join(arrays)[..., self._free].astype(np.float32)]


class ActionPlan:
    """The maps for a whole action, and the nest that the agent sees."""

    def __init__(self, inner: Any, maps: Sequence[ActionMap], changes: list[str]) -> None:
        self.inner = inner
        self.maps = maps
        self.changes = changes
        outer = [leaf for part in maps for leaf in part.outer]
        self.outer = outer[0] if len(outer) == 1 else tuple(outer)
        if len(maps) == 1 and isinstance(maps[0], Unchanged) and len(outer) > 1:
            self.outer = inner
        self._inner_leaves = nest.leaves(inner)
        self._outer_leaves = outer
        self._places = [[self._inner_leaves.index(leaf) for leaf in part.inner] for part in maps]

    def to_env(self, action: Any) -> Any:
        arrays = _arrays(self.outer, self._outer_leaves, action)
        values: list[Any] = [None] * len(self._inner_leaves)
        for part, places in zip(self.maps, self._places, strict=True):
            count = len(part.outer)
            for place, value in zip(places, part.to_env(arrays[:count]), strict=True):
                values[place] = value
            arrays = arrays[count:]
        return nest.pack(self.inner, values)

    def to_agent(self, action: Any) -> Any:
        arrays = _arrays(self.inner, self._inner_leaves, action)
        for leaf, array in zip(self._inner_leaves, arrays, strict=True):
            _refuse_nan(leaf, array, "Give an action that the env's spec contains.")
        parts = zip(self.maps, self._places, strict=True)
        flat = [a for part, places in parts for a in part.to_agent([arrays[i] for i in places])]
        return nest.pack(self.outer, flat)


def _arrays(structure: Any, leaves: list[Leaf], action: Any) -> list[np.ndarray]:
    parts = nest.flatten(structure, action, "action")
    return [as_numbers(part, leaf.path) for leaf, part in zip(leaves, parts, strict=True)]
