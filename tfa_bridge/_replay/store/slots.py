"""A table's items, held in arrays that are indexed by slot."""

import collections
import itertools
import secrets
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from ..steps import Form
from .sum_tree import Floats, Indices

Keys = npt.NDArray[np.uint64]
_SLOT_BITS = 32
_SLOT_MASK = (1 << _SLOT_BITS) - 1
_FREE = -1
_NO_FORM = Form((), ())


class Saved(NamedTuple):
    """Items as a checkpoint holds them, oldest first."""

    keys: Keys
    priorities: Floats
    times_sampled: npt.NDArray[np.int32]
    records: list[tuple[bytes, ...]]
    forms: list[Form]
    episodes: list[tuple[int, ...]]


def slots_of(keys: Keys) -> Indices:
    """Returns the slot that each key names."""
    return (keys & np.uint64(_SLOT_MASK)).view(np.int64)


class Slots:
    """Items in numbered slots, which are used again once they are free.

    The low half of a key is its item's slot, so no map of keys is kept. The high half counts
    inserts from a random start, so the key of a removed item does not find the slot's next item.
    """

    def __init__(self) -> None:
        self.size = 0
        self.inserts = 0
        self.deleted_episodes = 0
        self.episode_items: collections.Counter[int] = collections.Counter()
        self.keys: Keys = np.zeros(0, np.uint64)
        self.priorities: Floats = np.zeros(0)
        self.times_sampled: npt.NDArray[np.int32] = np.zeros(0, np.int32)
        self.records: list[tuple[bytes, ...]] = []
        self.forms: list[Form] = []
        self._episodes: list[tuple[int, ...]] = []
        self._order: Indices = np.zeros(0, np.int64)  # when each item came, or _FREE
        self._free: list[int] = []
        self._used = 0  # no slot from this one on has held an item
        self._first_key = secrets.randbits(_SLOT_BITS)

    def add(
        self, priority: float, records: tuple[bytes, ...], form: Form, episodes: tuple[int, ...]
    ) -> int:
        """Stores an item, and returns its slot."""
        if self._free:
            slot = self._free.pop()
        else:
            slot = self._used
            if slot == len(self._order):
                self._grow(slot + max(slot // 2, 64))
            self._used += 1
        self.keys[slot] = ((self._first_key + self.inserts) & _SLOT_MASK) << _SLOT_BITS | slot
        self.priorities[slot] = priority
        self.times_sampled[slot] = 0
        self.records[slot] = records
        self.forms[slot] = form
        self._episodes[slot] = episodes
        self._order[slot] = self.inserts  # from here on the item exists
        self.inserts += 1
        self.size += 1
        for episode in episodes:
            self.episode_items[episode] += 1
        return slot

    def remove(self, slot: int) -> None:
        """Drops an item, and with it each step that no other item refers to."""
        self._order[slot] = _FREE
        self.size -= 1
        self.records[slot] = ()
        self.forms[slot] = _NO_FORM
        self._free.append(slot)
        for episode in self._episodes[slot]:
            self.episode_items[episode] -= 1
            if not self.episode_items[episode]:
                self.episode_items.pop(episode)
                self.deleted_episodes += 1

    def find(self, keys: Keys) -> tuple[Indices, npt.NDArray[np.bool_]]:
        """Returns the slots of the keys that have an item, and a mask of those keys."""
        slots = slots_of(keys)
        if not self.size:
            return slots[:0], np.zeros(len(keys), bool)
        found = self.keys.take(slots, mode="clip") == keys
        found &= self._order.take(slots, mode="clip") != _FREE
        return slots[found], found

    def oldest_first(self) -> list[int]:
        """Returns the slots that hold an item."""
        slots = np.flatnonzero(self._order != _FREE)
        ordered: list[int] = slots[self._order[slots].argsort()].tolist()
        return ordered

    def recount(self) -> None:
        """Works out the totals and the free slots from the items themselves."""
        slots = self.oldest_first()
        self.size = len(slots)
        self._used = max(slots, default=-1) + 1
        self._free = np.flatnonzero(self._order[: self._used] == _FREE).tolist()
        episodes = itertools.chain.from_iterable(self._episodes[slot] for slot in slots)
        self.episode_items = collections.Counter(episodes)

    def save(self) -> Saved:
        """Returns the items as they are at this moment. Their steps are shared, not copied."""
        slots = self.oldest_first()
        return Saved(
            self.keys[slots],
            self.priorities[slots],
            self.times_sampled[slots],
            [self.records[slot] for slot in slots],
            [self.forms[slot] for slot in slots],
            [self._episodes[slot] for slot in slots],
        )

    def load(self, saved: Saved) -> None:
        """Fills empty slots with saved items, which keep their keys."""
        slots = slots_of(saved.keys)
        self._grow(int(slots.max(initial=-1)) + 1)
        self.keys[slots] = saved.keys
        self.priorities[slots] = saved.priorities
        self.times_sampled[slots] = saved.times_sampled
        self._order[slots] = np.arange(len(slots))
        for slot, records, form, episodes in zip(
            slots.tolist(), saved.records, saved.forms, saved.episodes, strict=True
        ):
            self.records[slot], self.forms[slot], self._episodes[slot] = records, form, episodes
        self.recount()

    def _grow(self, capacity: int) -> None:
        self.keys = np.resize(self.keys, capacity)
        self.priorities = np.resize(self.priorities, capacity)
        self.times_sampled = np.resize(self.times_sampled, capacity)
        self.records += [()] * (capacity - len(self.records))
        self.forms += [_NO_FORM] * (capacity - len(self.forms))
        self._episodes += [()] * (capacity - len(self._episodes))
        self._order = np.append(self._order, np.full(capacity - len(self._order), _FREE))
