"""Selectors: the rules by which a table chooses the item to sample, and the item to remove."""

import math

from ..info import HeapOptions, PrioritizedOptions, SelectorOptions


class Selector:
    """A rule for choosing an item. It holds no items, so tables can share one."""

    def __init__(self, options: SelectorOptions) -> None:
        self.options = options

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Fifo(Selector):
    """Chooses the oldest item."""

    def __init__(self) -> None:
        super().__init__(SelectorOptions("fifo", is_deterministic=True))


class Lifo(Selector):
    """Chooses the newest item."""

    def __init__(self) -> None:
        super().__init__(SelectorOptions("lifo", is_deterministic=True))


class Uniform(Selector):
    """Chooses every item with the same probability."""

    def __init__(self) -> None:
        super().__init__(SelectorOptions("uniform"))


class Prioritized(Selector):
    """Chooses an item in proportion to its priority raised to `priority_exponent`.

    A priority of zero is never chosen, unless every priority is zero.
    """

    def __init__(self, priority_exponent: float) -> None:
        if not math.isfinite(priority_exponent):
            raise ValueError(f"priority_exponent must be finite, but it is {priority_exponent}.")
        exponent = PrioritizedOptions(float(priority_exponent))
        super().__init__(SelectorOptions("prioritized", prioritized=exponent))

    def __repr__(self) -> str:
        return f"Prioritized(priority_exponent={self.options.prioritized.priority_exponent})"


class Heap(Selector):
    """Chooses the lowest priority if `min_heap` is true, and otherwise the highest."""

    def __init__(self, min_heap: bool) -> None:
        heap = HeapOptions(bool(min_heap))
        super().__init__(SelectorOptions("heap", is_deterministic=True, heap=heap))


class MinHeap(Heap):
    """Chooses the item with the lowest priority."""

    def __init__(self) -> None:
        super().__init__(min_heap=True)


class MaxHeap(Heap):
    """Chooses the item with the highest priority."""

    def __init__(self) -> None:
        super().__init__(min_heap=False)
