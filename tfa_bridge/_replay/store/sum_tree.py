"""A sum tree: weights from which indices are drawn in proportion, a batch at a time."""

import numpy as np
import numpy.typing as npt

Indices = npt.NDArray[np.int64]
Floats = npt.NDArray[np.float64]

# A level costs a few NumPy calls whatever its width, so the tree is wide and shallow.
_BRANCHES = 32
_ROOTS = 2048


class SumTree:
    """Weights of zero or more at the indices 0, 1, 2 and so on. It grows as they are set.

    A sum is computed afresh from its children before the next draw, so rounding never builds up.
    """

    def __init__(self) -> None:
        self._levels: list[Floats] = [np.zeros(_BRANCHES)]  # the weights come first
        self._stale = np.zeros(1, bool)  # the weights' parents whose sums are out of date

    def set(self, index: int, weight: float) -> None:
        """Sets one weight."""
        if index >= len(self._levels[0]):
            self._grow(index)
        self._levels[0][index] = weight
        self._stale[index // _BRANCHES] = True

    def update(self, indices: Indices, weights: Floats) -> None:
        """Changes weights that have been set before."""
        self._levels[0][indices] = weights
        self._stale[indices // _BRANCHES] = True

    def draw(self, count: int, random: np.random.Generator) -> tuple[Indices, Floats] | None:
        """Returns `count` indices and their probabilities, or None if every weight is zero."""
        self._add_up()
        *lower, roots = self._levels
        sums = roots.cumsum()
        total = sums[-1]
        if total == 0:
            return None
        # Each level has a draw of its own in (0, 1], so rounding cannot lead to a weight of zero.
        shares = 1 - random.random((len(self._levels), count))
        indices = sums.searchsorted(shares[-1] * total)
        for level, share in zip(reversed(lower), shares, strict=False):
            sums = level.reshape(-1, _BRANCHES).take(indices, axis=0).cumsum(axis=1)
            reached = sums >= (share * sums[:, -1])[:, None]
            indices = indices * _BRANCHES + reached.argmax(axis=1)
        return indices, self._levels[0][indices] / total

    def _add_up(self) -> None:
        [stale] = self._stale.nonzero()
        if not len(stale):
            return
        parents = stale
        for below, above in zip(self._levels, self._levels[1:], strict=False):
            above[parents] = below.reshape(-1, _BRANCHES).take(parents, axis=0).sum(axis=1)
            parents = parents // _BRANCHES
        self._stale[stale] = False

    def _grow(self, index: int) -> None:
        weights = np.zeros(1 << index.bit_length())
        weights[: len(self._levels[0])] = self._levels[0]
        levels: list[Floats] = [weights]
        while len(levels[-1]) > _ROOTS:
            levels.append(levels[-1].reshape(-1, _BRANCHES).sum(axis=1))
        self._levels, self._stale = levels, np.zeros(len(weights) // _BRANCHES, bool)
