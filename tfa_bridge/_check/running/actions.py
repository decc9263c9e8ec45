"""The actions that the checker tries, as nests of arrays that match the action spec."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..._sampling.arrays import open_ends, random_stream
from ..._spaces import nest
from ..._spaces.leaf import Leaf
from ..._spaces.masks import Mask

_MOST_SWEPT = 1024
_MOST_HELD = 18  # Atari's full set
_MOST_CORNERS = 64
_FAR = 10.0  # stands in for a bound that is infinite

Element = tuple[int, tuple[int, ...]]  # the number of a leaf of the action, and an index into it


class ActionSpace:
    """Gives random and notable actions. `outer` is the shape of the batch."""

    def __init__(self, structure: Any, outer: tuple[int, ...]) -> None:
        self._structure = structure
        self._leaves: list[Leaf] = nest.leaves(structure)
        self._outer = outer
        self._sizes = mask.sizes if (mask := Mask.of(structure)) else None

    def random(self, seed: int) -> Iterator[Any]:
        return random_stream(self._structure, np.random.default_rng(seed), self._outer)

    def to_plain(self, arrays: Any) -> Any:
        """Converts an action to the form that `replay` takes: its array, or a tuple of them."""
        parts = nest.leaves(arrays)
        return parts[0] if len(parts) == 1 else tuple(parts)

    def from_plain(self, action: Any) -> Any:
        """The inverse of `to_plain`; None if the spec does not hold the action."""
        parts, arrays = [action] if len(self._leaves) == 1 else action, []
        if not nest.is_sequence(parts) or len(parts) != len(self._leaves):
            return None
        for leaf, array in zip(self._leaves, map(np.asarray, parts), strict=True):
            if array.shape != self._outer + leaf.shape:
                return None
            array = array if leaf.is_discrete else array.astype(leaf.dtype)
            if leaf.is_numeric and leaf.outside(array) is not None:
                return None
            arrays.append(array.astype(leaf.dtype))
        return nest.pack(self._structure, arrays)

    def elements(self) -> list[Element]:
        """The elements of the action that can take more than one value."""
        return [
            (number, tuple(index))
            for number, leaf in enumerate(self._leaves)
            if leaf.is_numeric
            for index in np.argwhere(leaf.low < leaf.high).tolist()
        ]

    def varied(self, seed: int, elements: list[Element], way: int) -> Iterator[Any]:
        """Yields the actions of `random(seed)`, with other values at `elements`.

        The new values are random where `way % 3` is 0, the lower bounds at 1 and the upper at 2.
        """
        ends = {number: _finite_bounds(self._leaves[number]) for number in dict(elements)}
        for action, other in zip(self.random(seed), self.random(seed + 2**31), strict=False):
            arrays, others = list(map(np.array, nest.leaves(action))), nest.leaves(other)
            for number, index in elements:
                at: Any = (..., *index)
                low, high = ends[number]
                value = (others[number][at], low[index], high[index])[way % 3]
                if way % 3 == 0:
                    opposite = np.where(value == low[index], high[index], low[index])
                    value = np.where(value == arrays[number][at], opposite, value)
                arrays[number][at] = value
            yield nest.pack(self._structure, arrays)

    def notable(self) -> tuple[list[Any], list[Any]]:
        """Lists the actions to try once each, such as the corners, and those to repeat for long."""
        if not all(leaf.is_numeric for leaf in self._leaves):
            return [], []
        ends = [_finite_bounds(leaf) for leaf in self._leaves]
        low, high = ([x for end in ends for x in end[side].ravel().tolist()] for side in (0, 1))
        middle = [x for leaf in self._leaves for x in leaf.filler().ravel().tolist()]
        if self._sizes and math.prod(self._sizes) <= _MOST_SWEPT:
            levels = [range(a, b + 1) for a, b in zip(low, high, strict=True)]
            held = rows = list(itertools.product(*levels))
            if len(rows) > _MOST_HELD:
                held = [rows[0], rows[-1], *rows[1 :: len(rows) // 6]]
        else:
            corners = list(_corners(low, high))
            held = list(dict.fromkeys([tuple(low), tuple(high), tuple(middle), *corners]))[:8]
            rows = [*held, *corners, *self._one_at_a_time(low, high, middle)]
        return [self._pack(row) for row in rows], [self._pack(row) for row in held]

    def _one_at_a_time(self, low: list[Any], high: list[Any], middle: list[Any]) -> list[Any]:
        def rows() -> Iterator[tuple[Any, ...]]:
            for i, (least, most) in enumerate(zip(low, high, strict=True)):
                is_small = isinstance(least, int) and most - least < _MOST_CORNERS
                for value in range(least, most + 1) if is_small else (least, most):
                    yield (*middle[:i], value, *middle[i + 1 :])

        return list(itertools.islice(rows(), min(_MOST_SWEPT, 2**18 // max(len(low), 1))))

    def _pack(self, row: Iterable[Any]) -> Any:
        values, arrays = iter(row), []
        for leaf in self._leaves:
            array = np.array(list(itertools.islice(values, leaf.size)), leaf.dtype)
            arrays.append(np.broadcast_to(array.reshape(leaf.shape), self._outer + leaf.shape))
        return nest.pack(self._structure, arrays)


def _finite_bounds(leaf: Leaf) -> tuple[np.ndarray, np.ndarray]:
    if leaf.is_discrete:
        return leaf.low, leaf.high
    no_low, no_high = open_ends(leaf.dtype, leaf.low, leaf.high)
    middle = leaf.filler()
    return np.where(no_low, middle - _FAR, leaf.low), np.where(no_high, middle + _FAR, leaf.high)


def _corners(low: list[Any], high: list[Any]) -> Iterator[tuple[Any, ...]]:
    sides = list(zip(low, high, strict=True))
    if 2 ** len(sides) <= _MOST_CORNERS:
        yield from itertools.product(*sides)
        return
    for picks in np.random.default_rng(0).integers(2, size=(_MOST_CORNERS, len(sides))):
        yield tuple(side[pick] for side, pick in zip(sides, picks, strict=True))
