"""The actions that the checker tries, as nests of arrays that match the action spec."""

from __future__ import annotations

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


class ActionSpace:
    """Gives random and notable actions. `outer` is the shape of the batch."""

    def __init__(self, structure: Any, outer: tuple[int, ...]) -> None:
        self._structure = structure
        self._leaves: list[Leaf] = nest.leaves(structure)
        self._outer = outer
        self.sizes = mask.sizes if (mask := Mask.of(structure)) else None

    def random(self, seed: int) -> Iterator[Any]:
        return random_stream(self._structure, np.random.default_rng(seed), self._outer)

    def notable(self) -> tuple[list[Any], list[Any]]:
        """The actions to try once each, and those to hold for a long time."""
        if not all(leaf.is_numeric for leaf in self._leaves):
            return [], []
        ends = [_finite_bounds(leaf) for leaf in self._leaves]
        low, high = ([x for end in ends for x in end[side].ravel().tolist()] for side in (0, 1))
        middle = [x for leaf in self._leaves for x in leaf.filler().ravel().tolist()]
        if self.sizes and math.prod(self.sizes) <= _MOST_SWEPT:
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
