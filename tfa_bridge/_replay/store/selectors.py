"""Selectors, which choose the item to sample or to remove. They know an item by its slot."""

import abc
import collections
import heapq
import itertools
import math

import numpy as np

from ..info import SelectorOptions
from .sum_tree import Floats, Indices, SumTree


class Selector(abc.ABC):
    """An index over a table's items that chooses among them."""

    def __init__(self, options: SelectorOptions, random: np.random.Generator) -> None:
        self._options = options
        self._random = random

    @abc.abstractmethod
    def insert(self, slot: int, priority: float) -> None:
        """Adds an item."""

    @abc.abstractmethod
    def delete(self, slot: int) -> None:
        """Forgets an item."""

    @abc.abstractmethod
    def choose(self) -> tuple[int, float]:
        """Returns an item and the probability that it had. There must be one."""

    def choose_many(self, count: int) -> tuple[Indices, Floats]:
        """Chooses `count` times, with replacement."""
        slot, probability = self.choose()
        return np.full(count, slot), np.full(count, probability)

    def update(self, slots: Indices, priorities: Floats) -> None:
        """Takes note of new priorities, in order."""
        return None

    def requirement(self, priority: float) -> str | None:
        """Returns what a priority must be, if this one cannot be used."""
        return None


class Queued(Selector):
    """Chooses the oldest item (fifo) or the newest (lifo)."""

    def __init__(self, options: SelectorOptions, random: np.random.Generator) -> None:
        super().__init__(options, random)
        self._slots: collections.OrderedDict[int, None] = collections.OrderedDict()
        self._oldest_first = options.fifo

    def insert(self, slot: int, priority: float) -> None:
        self._slots[slot] = None

    def delete(self, slot: int) -> None:
        del self._slots[slot]

    def choose(self) -> tuple[int, float]:
        return next(iter(self._slots) if self._oldest_first else reversed(self._slots)), 1.0


class Uniform(Selector):
    """Chooses every item with the same probability."""

    def __init__(self, options: SelectorOptions, random: np.random.Generator) -> None:
        super().__init__(options, random)
        self._size = 0
        self._slots: Indices = np.zeros(64, np.int64)  # the first `_size` are in use
        self._places: Indices = np.zeros(64, np.int64)  # where each slot is in `_slots`

    def insert(self, slot: int, priority: float) -> None:
        if slot >= len(self._places):
            self._slots = np.resize(self._slots, 2 * slot)
            self._places = np.resize(self._places, 2 * slot)
        self._slots[self._size] = slot
        self._places[slot] = self._size
        self._size += 1

    def delete(self, slot: int) -> None:
        self._size -= 1
        place, last = self._places.item(slot), self._slots.item(self._size)
        self._slots[place] = last
        self._places[last] = place

    def choose(self) -> tuple[int, float]:
        return self._slots.item(int(self._random.random() * self._size)), 1 / self._size

    def choose_many(self, count: int) -> tuple[Indices, Floats]:
        places = (self._random.random(count) * self._size).astype(np.int64)
        return self._slots[places], np.full(count, 1 / self._size)


class Prioritized(Uniform):
    """Chooses in proportion to a power of the priority, or uniformly if all priorities are zero."""

    def __init__(self, options: SelectorOptions, random: np.random.Generator) -> None:
        super().__init__(options, random)
        self._exponent = options.prioritized.priority_exponent
        self._tree = SumTree()

    def insert(self, slot: int, priority: float) -> None:
        super().insert(slot, priority)
        self._tree.set(slot, priority and priority**self._exponent)

    def delete(self, slot: int) -> None:
        super().delete(slot)
        self._tree.set(slot, 0.0)

    def update(self, slots: Indices, priorities: Floats) -> None:
        weights = np.zeros(len(slots))
        np.power(priorities, self._exponent, out=weights, where=priorities > 0)
        self._tree.update(slots, weights)

    def choose(self) -> tuple[int, float]:
        slots, probabilities = self.choose_many(1)
        return slots.item(), probabilities.item()

    def choose_many(self, count: int) -> tuple[Indices, Floats]:
        return self._tree.draw(count, self._random) or super().choose_many(count)

    def requirement(self, priority: float) -> str | None:
        if not 0 <= priority < math.inf:
            return "finite and not negative"
        if priority and math.log10(priority) * self._exponent > 298:  # the sums must be finite too
            return f"under 1e298 when raised to the power {self._exponent}"
        return None


class Heap(Selector):
    """Chooses the lowest or the highest priority. Of equals, it is the one set longest ago."""

    def __init__(self, options: SelectorOptions, random: np.random.Generator) -> None:
        super().__init__(options, random)
        self._sign = 1 if options.heap.min_heap else -1
        self._clock = itertools.count()
        self._entries: dict[int, tuple[float, int, int]] = {}
        self._heap: list[tuple[float, int, int]] = []  # outdated entries stay until they surface

    def insert(self, slot: int, priority: float) -> None:
        entry = self._entries[slot] = (priority * self._sign, next(self._clock), slot)
        heapq.heappush(self._heap, entry)
        if len(self._heap) > 2 * len(self._entries) + 64:
            self._heap = list(self._entries.values())
            heapq.heapify(self._heap)

    def delete(self, slot: int) -> None:
        del self._entries[slot]

    def update(self, slots: Indices, priorities: Floats) -> None:
        for slot, priority in zip(slots.tolist(), priorities.tolist(), strict=True):
            self.insert(slot, priority)

    def choose(self) -> tuple[int, float]:
        while self._entries.get(self._heap[0][2]) is not self._heap[0]:
            heapq.heappop(self._heap)
        return self._heap[0][2], 1.0

    def requirement(self, priority: float) -> str | None:
        return "a number" if math.isnan(priority) else None


SELECTORS: dict[str, type[Selector]] = {
    "fifo": Queued,
    "lifo": Queued,
    "uniform": Uniform,
    "prioritized": Prioritized,
    "heap": Heap,
}
