"""The rate limiter, which says when a table may take an insert or give a sample."""

from __future__ import annotations

import bisect
from typing import NamedTuple


class Limiter(NamedTuple):
    """Keeps `inserts * samples_per_insert - samples` between `min_diff` and `max_diff`.

    Until the table holds `min_size_to_sample` items, it allows every insert and no sample.
    """

    samples_per_insert: float
    min_size_to_sample: int
    min_diff: float
    max_diff: float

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
