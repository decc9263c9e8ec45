"""The rate limiter, which says when a table may take an insert or give a sample."""

import bisect
import math
from typing import NamedTuple

import numpy as np


class Limiter(NamedTuple):
    """Keeps `inserts * samples_per_insert - samples` between `min_diff` and `max_diff`.

    Until the table holds `min_size_to_sample` items, it allows every insert and no sample.
    """

    samples_per_insert: float
    min_size_to_sample: int
    min_diff: float
    max_diff: float

    def check(self, max_size: float = math.inf) -> None:
        """Raises ValueError if a table of this size would wait for ever, whatever its users do."""
        rate, least, low, high = self
        if not 0 < rate < math.inf:
            raise ValueError(f"samples_per_insert must be positive and finite, but it is {rate}.")
        if not 1 <= least <= max_size:
            raise ValueError(
                f"min_size_to_sample is {least}, so nothing could ever be sampled. It must be at "
                "least 1, and at most the table's max_size."
            )
        greatest = rate * max(least, np.floor(high / rate))  # that inserts alone can reach
        if not (high - low >= max(1.0, rate) and greatest - 1 >= low):
            raise ValueError(
                f"This rate limiter keeps inserts * {rate} - samples between {low} and {high}, "
                f"which leaves no room for an insert to add {rate} and a sample to take 1. Widen "
                "the range, or give a Queue or a Stack a size of 1 or more."
            )

    def can_insert(self, count: int, size: int, inserts: int, samples: int) -> bool:
        """Says whether a table with these totals may take `count` more items."""
        return (
            size + count <= self.min_size_to_sample
            or (inserts + count) * self.samples_per_insert - samples <= self.max_diff
        )

    def samples_allowed(self, count: int, size: int, inserts: int, samples: int) -> int:
        """Returns how many of `count` samples a table with these totals may give."""
        if size < self.min_size_to_sample:
            return 0
        diff = inserts * self.samples_per_insert - samples
        if diff - count >= self.min_diff:
            return count
        return bisect.bisect(range(1, count), False, key=lambda n: diff - n < self.min_diff)
