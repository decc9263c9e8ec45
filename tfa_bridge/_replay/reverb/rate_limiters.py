"""Rate limiters: the rules by which a table makes its writers and its readers wait."""

import logging
import numbers
import operator
import sys

from ..store.limiter import Limiter
from ._calls import as_number


class RateLimiter:
    """Keeps `inserts * samples_per_insert - samples` between `min_diff` and `max_diff`.

    No sample is allowed while the table has fewer than `min_size_to_sample` items.

    Raises:
        ValueError: `samples_per_insert` or `min_size_to_sample` is not positive, or the range is so
            narrow that inserts and samples would wait for ever.
    """

    def __init__(
        self, samples_per_insert: float, min_size_to_sample: int, min_diff: float, max_diff: float
    ) -> None:
        self.internal_limiter = Limiter(
            as_number(samples_per_insert),
            operator.index(min_size_to_sample),
            as_number(min_diff),
            as_number(max_diff),
        )
        self.internal_limiter.check()

    def __repr__(self) -> str:
        return f"Rate{self.internal_limiter!r}"


class MinSize(RateLimiter):
    """Makes samples wait until the table has `min_size_to_sample` items. Inserts never wait."""

    def __init__(self, min_size_to_sample: int) -> None:
        super().__init__(1.0, min_size_to_sample, -sys.float_info.max, sys.float_info.max)


class SampleToInsertRatio(RateLimiter):
    """Makes writers or readers wait, so that each item is sampled about so many times.

    Args:
        samples_per_insert: The ratio to keep.
        min_size_to_sample: Below this size, samples wait and inserts do not.
        error_buffer: How far `inserts * samples_per_insert - samples` may stray, either way, from
            `min_size_to_sample * samples_per_insert`. A pair gives its two bounds directly.

    Raises:
        ValueError: The bounds could make both sides wait for ever.
    """

    def __init__(
        self,
        samples_per_insert: float,
        min_size_to_sample: int,
        error_buffer: float | tuple[float, float],
    ) -> None:
        start = samples_per_insert * min_size_to_sample
        if isinstance(error_buffer, int | float | numbers.Real):
            low, high = start - error_buffer, start + error_buffer
        else:
            low, high = error_buffer
        if high - low < (width := 2 * max(1.0, samples_per_insert)):
            raise ValueError(
                f"error_buffer allows {low} to {high}, in which inserts and samples could both "
                f"wait for ever. The range must be at least {width} wide."
            )
        if low > start:
            raise ValueError(
                f"error_buffer starts at {low}, so sampling could never begin. It must start at or "
                f"below samples_per_insert * min_size_to_sample, which is {start}."
            )
        super().__init__(samples_per_insert, min_size_to_sample, low, high)
        if high < start:
            logging.getLogger("tfa_bridge").warning(
                "error_buffer ends at %s, below samples_per_insert * min_size_to_sample (%s). Once "
                "sampling can begin, inserts will wait until another thread samples.",
                high,
                start,
            )


class Queue(RateLimiter):
    """Lets each item be sampled once, and at most `size` be unread. `Table.queue` uses it."""

    def __init__(self, size: int) -> None:
        super().__init__(1.0, 1, 0.0, size)


class Stack(RateLimiter):
    """Lets each item be sampled once, and at most `size` be unread. `Table.stack` uses it."""

    def __init__(self, size: int) -> None:
        super().__init__(1.0, 1, 0.0, size)
