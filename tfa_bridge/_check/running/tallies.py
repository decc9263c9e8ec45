"""The rewards, returns and episode lengths that exploring meets, in bounded memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._spaces import nest
from ..._spaces.rewards import FLOAT32_MAX
from ..report.model import Spread

_BLOCK = 1024
_BINS = 20
_PLAIN = frozenset({float, np.float64, np.float32, np.int64, np.int32})


class Tally:
    """Exact extremes and mean, and an evenly thinned sample for the histogram."""

    def __init__(self) -> None:
        self._waiting: list[float] = []
        self._sample = np.zeros(0)
        self._rng = np.random.default_rng(0)  # a fixed stride could fall in step with the episodes
        self._share = 1.0
        self._low, self._high, self._total, self._count = math.inf, -math.inf, 0.0, 0

    def add(self, *values: float) -> None:
        self._waiting += values
        if len(self._waiting) >= _BLOCK:
            self._absorb()

    def _absorb(self) -> None:
        values, self._waiting = np.array(self._waiting, float), []
        if not (values := values[np.abs(values) <= FLOAT32_MAX]).size:
            return
        self._low, self._high = min(self._low, values.min()), max(self._high, values.max())
        self._total, self._count = self._total + values.sum(), self._count + values.size
        self._sample = np.append(self._sample, values[self._rng.random(values.size) < self._share])
        if self._sample.size > 4 * _BLOCK:
            self._sample = self._sample[self._rng.random(self._sample.size) < 0.5]
            self._share /= 2

    def spread(self) -> Spread | None:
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


class Scores:
    """The parts of a vector reward are tallied together, and so are those of its return."""

    def __init__(self, structure: Any, outer: tuple[int, ...]) -> None:
        self.rewards, self.returns, self.lengths = Tally(), Tally(), Tally()
        self.returns_differ = False
        self._structure, self._outer = structure, outer
        self._shape = math.prod(outer), sum(leaf.size for leaf in nest.leaves(structure))
        self._is_plain = self._shape == (1, 1) and not outer
        self._first_return: list[float] | None = None
        self.start()

    def start(self) -> None:
        self._sums: Any = 0.0 if self._is_plain else np.zeros(self._shape)

    def add(self, reward: Any, playing: Any = ...) -> None:
        """`playing` picks the lanes of a batch that took a step, and were not just reset."""
        if self._is_plain and (
            type(reward) in _PLAIN or (type(reward) is int and abs(reward) < 2**63)
        ):
            self._sums += float(reward)
            self.rewards.add(reward)
            return
        try:
            parts = nest.flatten(self._structure, reward, "reward")
            columns = [np.asarray(part, float).reshape(self._shape[0], -1) for part in parts]
            rows = columns[0] if len(columns) == 1 else np.hstack(columns)
            rows = rows.reshape(self._shape)[playing]
        except Exception:  # reward-invalid says what is wrong with it
            return
        self.rewards.add(*rows.ravel().tolist())
        if self._is_plain:
            self._sums += rows.item()
        else:
            with np.errstate(all="ignore"):
                self._sums[playing] += rows

    def end(self, length: int, lane: int = 0) -> None:
        if self._is_plain:
            total, self._sums = [self._sums], 0.0
        else:
            total, self._sums[lane] = self._sums[lane].tolist(), 0.0
        self._first_return = self._first_return or total
        self.returns_differ = self.returns_differ or not all(
            map(math.isclose, total, self._first_return)
        )
        self.returns.add(*total)
        self.lengths.add(length)

    def ranges(self) -> dict[str, Spread]:
        tallies = {"reward": self.rewards, "return": self.returns, "episode length": self.lengths}
        return {name: spread for name, tally in tallies.items() if (spread := tally.spread())}
