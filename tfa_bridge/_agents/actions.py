"""Maps between the action that an agent gives and the one that the env takes.

All of them work under any outer axes. Elements are taken leaf by leaf in `tf.nest`'s order, and
row by row within a leaf. The way to the env is written in `Ops`, since an export takes it too.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from .._spaces import nest
from .._spaces.leaf import Leaf
from .ops import NUMPY, Array, Nest, Ops, Shape

_FROM_AGENT = "Give actions that match action_spec()."
_FROM_ENV = "Give an action that the env's spec contains."


class ActionMap(ABC):
    """A map between some of the env's leaves (`inner`) and some of the agent's (`outer`)."""

    inner: list[Leaf]
    outer: list[Leaf]

    @abstractmethod
    def to_env(self, arrays: list[Array], ops: Ops) -> list[Array]:
        """Turns the arrays of the `outer` leaves into those of the `inner` ones."""

    @abstractmethod
    def to_agent(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """Turns the arrays of the `inner` leaves into those of the `outer` ones."""

    def _join(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        pairs = zip(self.inner, arrays, strict=True)
        return np.concatenate([a.reshape(*NUMPY.outer(x, a), x.size) for x, a in pairs], -1)

    def _cut(self, elements: Array, outer: Shape = (), ops: Ops = NUMPY) -> list[Array]:
        parts, start = [], 0
        for leaf in self.inner:
            parts.append(ops.reshape(elements[..., start : start + leaf.size], outer + leaf.shape))
            start += leaf.size
        return parts


class _Levels(ActionMap):
    """Numbers the values of each element from zero: all integers, or the bins of a float."""

    def __init__(self, inner: list[Leaf], sizes: list[int]) -> None:
        self.inner = inner
        self.sizes = sizes
        self._steps = self._cut(np.maximum(np.array(sizes) - 1, 1))

    def _values(self, levels: Array, outer: Shape, ops: Ops = NUMPY) -> list[Array]:
        values, parts = [], self._cut(levels, outer, ops)
        for leaf, level, steps in zip(self.inner, parts, self._steps, strict=True):
            if leaf.is_discrete:  # in int64, the sum wraps round to the right value of any dtype
                value = ops.cast(level + leaf.low.astype(np.int64), leaf.dtype)
            else:  # only to fill the tables of `Joined`
                share = level / steps
                value = (leaf.low * (1 - share) + leaf.high * share).astype(leaf.dtype)
                value = np.asarray(np.clip(value, leaf.low, leaf.high))
            values.append(value)
        return values

    def _levels(self, arrays: list[np.ndarray]) -> np.ndarray:
        levels = []
        for leaf, array, steps in zip(self.inner, arrays, self._steps, strict=True):
            NUMPY.outer(leaf, array)
            if leaf.is_discrete:
                leaf.require_inside(array, _FROM_ENV)
                level = np.subtract(array.astype(np.int64), leaf.low.astype(np.int64))
            else:
                width = leaf.high.astype(np.float64) - leaf.low
                share = (array - leaf.low.astype(np.float64)) / np.where(width > 0, width, 1)
                level = np.rint(np.clip(share, 0, 1) * steps)
            levels.append(np.asarray(level, np.int64))
        return self._join(levels)


class Joined(_Levels):
    """Gives the agent one scalar for all combinations. The last element counts fastest."""

    def __init__(self, inner: list[Leaf], sizes: list[int]) -> None:
        super().__init__(inner, sizes)
        count = math.prod(sizes)
        self.outer = [Leaf.of("action", (), np.int64, 0, count - 1, "category")]
        self._strides = np.array([math.prod(sizes[i + 1 :]) for i in range(len(sizes))])
        levels = np.arange(count)[:, None] // self._strides % np.array(sizes)
        self._tables = self._values(levels, (count,))

    def to_env(self, arrays: list[Array], ops: Ops) -> list[Array]:
        ops.require_inside(self.outer[0], arrays[0], _FROM_AGENT)
        return [ops.look_up(table, arrays[0]) for table in self._tables]

    def to_agent(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        return [np.asarray(self._levels(arrays) @ self._strides)]


class Split(_Levels):
    """Gives the agent one zero-based scalar for each element."""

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

    def to_env(self, arrays: list[Array], ops: Ops) -> list[Array]:
        levels = ops.concat([array[..., None] for array in arrays])
        ops.require_inside(self._all, levels, _FROM_AGENT)
        return self._values(ops.cast(levels, np.int64), ops.outer(self._all, levels), ops)

    def to_agent(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        levels = self._levels(arrays)
        return [levels[..., i] for i in range(len(self.outer))]


class Unchanged(ActionMap):
    """Passes on zero-based scalars, which every agent with discrete actions takes."""

    def __init__(self, inner: list[Leaf]) -> None:
        self.inner = self.outer = inner

    def to_env(self, arrays: list[Array], ops: Ops) -> list[Array]:
        for leaf, array in zip(self.inner, arrays, strict=True):
            ops.require_inside(leaf, array, _FROM_AGENT)
        return [ops.cast(array, x.dtype) for x, array in zip(self.inner, arrays, strict=True)]

    def to_agent(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        return self.to_env(arrays, NUMPY)


class Vector(ActionMap):
    """Gives the agent one clipped float32 vector, without the elements whose bounds are equal.

    Those would make SAC's loss NaN.
    """

    def __init__(self, inner: list[Leaf]) -> None:
        self.inner = inner
        low = self._join([leaf.low for leaf in inner]).astype(np.float32)
        high = self._join([leaf.high for leaf in inner]).astype(np.float32)
        self._free = low < high
        self.fixed_count = int((~self._free).sum())
        # A fixed element copies any other, and is then clipped to its one value.
        self._sources = np.maximum(np.cumsum(self._free) - 1, 0)
        pairs = zip(inner, self._cut(self._free), strict=True)
        self._highs = [np.where(is_free, leaf.high, leaf.low) for leaf, is_free in pairs]
        name = inner[0].path if len(inner) == 1 else "action/continuous"
        low, high = low[self._free], high[self._free]
        self.outer = [Leaf.of(name, low.shape, np.float32, low, high)]

    def to_env(self, arrays: list[Array], ops: Ops) -> list[Array]:
        elements, outer = arrays[0], ops.outer(self.outer[0], arrays[0])
        fix = "The policy has diverged: look for a NaN in its loss or its observations."
        ops.refuse_nan(self.outer[0], elements, fix)
        if self.fixed_count:
            elements = ops.columns(elements, self._sources)
        parts = zip(self._cut(elements, outer, ops), self.inner, self._highs, strict=True)
        return [ops.clip(part, leaf.low, high) for part, leaf, high in parts]

    def to_agent(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        return [self._join(arrays)[..., self._free].astype(np.float32)]


class ActionPlan:
    """The maps for a whole action, and the nest that the agent sees."""

    def __init__(self, inner: Nest, maps: Sequence[ActionMap], changes: list[str]) -> None:
        self.inner = inner
        self.maps = maps
        self.changes = changes
        outer = [leaf for part in maps for leaf in part.outer]
        self.outer = outer[0] if len(outer) == 1 else tuple(outer)
        if len(maps) == 1 and isinstance(maps[0], Unchanged) and len(outer) > 1:
            self.outer = inner
        self._inner_leaves = nest.leaves(inner)
        self._outer_leaves = outer

    def to_env(self, action: Nest, ops: Ops = NUMPY) -> Nest:
        """Returns the env's action for the agent's."""
        if len(self.maps) == 1 and type(self.outer) is Leaf:  # the usual case has no nest to walk
            values = self.maps[0].to_env([ops.read(action, self.outer.path)], ops)
            return nest.pack(self.inner, values)
        arrays = _by_leaf(self.outer, self._outer_leaves, action, ops)
        for part in self.maps:
            values = part.to_env([arrays[leaf] for leaf in part.outer], ops)
            arrays.update(zip(part.inner, values, strict=True))
        return nest.pack(self.inner, [arrays[leaf] for leaf in self._inner_leaves])

    def to_agent(self, action: Nest) -> Nest:
        """Returns the agent's action for the env's."""
        arrays = _by_leaf(self.inner, self._inner_leaves, action, NUMPY)
        for leaf, array in arrays.items():
            NUMPY.refuse_nan(leaf, array, _FROM_ENV)
        flat = [a for part in self.maps for a in part.to_agent([arrays[x] for x in part.inner])]
        return nest.pack(self.outer, flat)


def _by_leaf(structure: Nest, leaves: list[Leaf], action: Nest, ops: Ops) -> dict[Leaf, Array]:
    parts = nest.flatten(structure, action, "action")
    return {leaf: ops.read(part, leaf.path) for leaf, part in zip(leaves, parts, strict=True)}
