"""A table: items, a sampler, a remover and a rate limiter, behind one lock."""

import collections
import itertools
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from ..backend import Samples
from ..info import CallStats, LimiterInfo, SelectorOptions, TableState
from ..status import Code, StatusError
from ..steps import Form, Item
from .limiter import Limiter
from .selectors import SELECTORS
from .slots import Keys, Saved, Slots
from .sum_tree import Floats


class Settings(NamedTuple):
    """What a table is built from."""

    name: str
    sampler: SelectorOptions
    remover: SelectorOptions
    max_size: int
    limiter: Limiter
    max_times_sampled: int = 0  # an item is removed once it has been sampled so often; 0 is never
    signature: bytes | None = None  # kept for clients, which do the checking


class Totals(NamedTuple):
    """What a table has counted since it was built or reset."""

    inserts: int
    samples: int
    unique_samples: int
    deleted_episodes: int


class _Drawn(NamedTuple):
    """Sampled items whose steps are yet to be copied, which needs no lock."""

    info: list[npt.NDArray[Any]]  # the first five fields of `Samples`
    records: list[tuple[bytes, ...]]
    forms: list[Form]


class Table:
    """Items to sample from. Any thread may call it.

    An insert never waits. One that the limiter holds back is queued, and the call that makes room
    lets it in, so a table needs no thread of its own.

    Ctrl-C can land in the middle of a change. The slots then still say which items exist, and the
    next call builds the rest again from them.
    """

    def __init__(self, settings: Settings, seed: int | None = None) -> None:
        self.settings = settings
        self._random = np.random.default_rng(seed)
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._held_back: collections.deque[tuple[Item, object]] = collections.deque()
        self._mid_change = False
        self._slots = Slots()
        self._samples = self._unique_samples = 0
        self._rebuild()

    def insert(self, item: Item, writer: object = None) -> None:
        """Adds an item, or queues it for `writer` until the limiter allows it."""
        self._check_priority(item.priority)
        with self._lock:
            self._recover()
            self._mid_change = True
            self._held_back.append((item, writer))
            self._finish_change()

    def held_back(self, writer: object) -> int:
        """Returns how many of a writer's items are still queued."""
        with self._lock:
            self._recover()
            return sum(owner is writer for _, owner in self._held_back)

    def wait_for_inserts(self, writer: object, held_back: int, timeout: float | None) -> None:
        """Waits until a writer has at most `held_back` items queued, or for `timeout` seconds."""
        with self._lock:
            self._changed.wait_for(lambda: self.held_back(writer) <= held_back, timeout)

    def sample(self, count: int, timeout: float | None = 0.0) -> list[Samples]:
        """Returns as many as the limiter allows of `count` items, in runs of one form.

        It waits up to `timeout` seconds for the first, and returns no run if there is none by then.
        """
        with self._lock:
            if not self._can_give() and not self._changed.wait_for(self._can_give, timeout):
                return []
            self._mid_change = True
            draw = self._draw_in_turn if self.settings.max_times_sampled > 0 else self._draw
            drawn = draw(self._allowed(count))
            self._finish_change()
        return _gather(drawn)

    def mutate(self, keys: Keys, priorities: Floats, deletes: Sequence[int] = ()) -> None:
        """Deletes items and sets priorities. Nothing changes if one priority is refused."""
        with self._lock:
            self._recover()
            slots, found = self._slots.find(keys)
            priorities = priorities[found]
            self._check_priorities(priorities)
            doomed = self._slots.find(np.array(deletes, np.uint64))[0].tolist() if deletes else ()
            self._mid_change = True
            self._slots.priorities[slots] = priorities
            self._sampler.update(slots, priorities)
            self._remover.update(slots, priorities)
            for slot in set(doomed):
                self._remove(slot)
            self._finish_change()

    def reset(self) -> None:
        """Removes every item, and sets the totals to zero."""
        self._replace(Slots(), Totals(0, 0, 0, 0))

    def can_sample(self, count: int) -> bool:
        """Says whether the limiter allows `count` samples."""
        with self._lock:
            self._recover()
            return self._allowed(count) == count

    def can_insert(self, count: int) -> bool:
        """Says whether the limiter allows `count` inserts."""
        with self._lock:
            self._recover()
            slots = self._slots
            return self.settings.limiter.can_insert(count, slots.size, slots.inserts, self._samples)

    def state(self) -> TableState:
        """Describes the table as a Reverb server would."""
        settings = self.settings
        with self._lock:
            self._recover()
            limiter = LimiterInfo(
                **settings.limiter._asdict(),
                insert_stats=CallStats(self._slots.inserts),
                sample_stats=CallStats(self._samples),
            )
            return TableState(
                name=settings.name,
                sampler_options=settings.sampler,
                remover_options=settings.remover,
                max_size=settings.max_size,
                max_times_sampled=settings.max_times_sampled,
                rate_limiter_info=limiter,
                signature=settings.signature,
                current_size=self._slots.size,
                num_episodes=len(self._slots.episode_items),
                num_deleted_episodes=self._slots.deleted_episodes,
                num_unique_samples=self._unique_samples,
            )

    def save(self) -> tuple[Totals, Saved]:
        """Returns the totals and the items, both of one moment."""
        with self._lock:
            self._recover()
            slots = self._slots
            counts = slots.inserts, self._samples, self._unique_samples, slots.deleted_episodes
            return Totals(*counts), slots.save()

    def load(self, totals: Totals, items: Saved) -> None:
        """Puts what `save` returned in the place of the table's own totals and items."""
        self._check_priorities(items.priorities)
        slots = Slots()
        slots.load(items)
        self._replace(slots, totals)

    def _replace(self, slots: Slots, totals: Totals) -> None:
        with self._lock:
            self._mid_change = True
            slots.inserts, self._samples, self._unique_samples, slots.deleted_episodes = totals
            self._slots = slots
            self._recover()

    def _check_priorities(self, priorities: Floats) -> None:
        if len(priorities):  # NaN is both the least and the greatest
            self._check_priority(priorities.min())
            self._check_priority(priorities.max())

    def _check_priority(self, priority: float) -> None:
        required = self._sampler.requirement(priority) or self._remover.requirement(priority)
        if required:
            raise StatusError(
                Code.INVALID_ARGUMENT,
                f"A priority in the table {self.settings.name!r} must be {required}, "
                f"but one is {priority}.",
            )

    def _allowed(self, count: int) -> int:
        slots = self._slots
        limiter = self.settings.limiter
        return limiter.samples_allowed(count, slots.size, slots.inserts, self._samples)

    def _can_give(self) -> bool:
        self._recover()
        return self._allowed(1) > 0

    def _finish_change(self) -> None:
        """Lets in the queued items that there is room for, and wakes those who wait."""
        slots, limiter = self._slots, self.settings.limiter
        while self._held_back and limiter.can_insert(1, slots.size, slots.inserts, self._samples):
            (_, priority, steps, form), _ = self._held_back.popleft()
            records = tuple([step.record for step in steps])
            slot = slots.add(priority, records, form, tuple({step.episode for step in steps}))
            self._sampler.insert(slot, priority)
            self._remover.insert(slot, priority)
            if slots.size > self.settings.max_size:  # as in Reverb, the new item may be the one
                self._remove(self._remover.choose()[0])
        self._changed.notify_all()
        self._mid_change = False

    def _remove(self, slot: int) -> None:
        self._slots.remove(slot)
        self._sampler.delete(slot)
        self._remover.delete(slot)

    def _draw(self, count: int) -> _Drawn:
        slots = self._slots
        chosen, probabilities = self._sampler.choose_many(count)
        listed = chosen.tolist()
        times = slots.times_sampled[chosen] + 1
        if len(set(listed)) < count:
            seen: dict[int, int] = {}
            for place, slot in enumerate(listed):
                if slot in seen:
                    times[place] = times[seen[slot]] + 1
                seen[slot] = place
        slots.times_sampled[chosen] = times  # of repeated slots, the last is kept
        self._samples += count
        self._unique_samples += int(np.count_nonzero(times == 1))
        records, forms = slots.records, slots.forms
        sizes = np.full(count, slots.size, np.int64)
        return _Drawn(
            [slots.keys[chosen], probabilities, sizes, slots.priorities[chosen], times],
            [records[slot] for slot in listed],
            [forms[slot] for slot in listed],
        )

    def _draw_in_turn(self, count: int) -> _Drawn:
        """One by one, since a draw may remove its item and so change the next."""
        slots = self._slots
        rows = []
        for _ in range(count):
            if slots.size < self.settings.limiter.min_size_to_sample:
                break
            slot, probability = self._sampler.choose()
            sampled = slots.times_sampled.item(slot) + 1
            slots.times_sampled[slot] = sampled
            self._samples += 1
            self._unique_samples += sampled == 1
            rows.append(
                (slot, probability, slots.size, sampled, slots.records[slot], slots.forms[slot])
            )
            if sampled >= self.settings.max_times_sampled:
                self._remove(slot)
        chosen, probabilities, sizes, times, records, forms = map(list, zip(*rows, strict=True))
        info = [slots.keys[chosen], np.array(probabilities), np.array(sizes, np.int64)]
        return _Drawn([*info, slots.priorities[chosen], np.array(times, np.int32)], records, forms)

    def _recover(self) -> None:
        if self._mid_change:
            self._rebuild()
            self._finish_change()

    def _rebuild(self) -> None:
        settings, slots = self.settings, self._slots
        slots.recount()
        self._sampler = SELECTORS[settings.sampler.kind](settings.sampler, self._random)
        self._remover = SELECTORS[settings.remover.kind](settings.remover, self._random)
        for slot in slots.oldest_first():
            if 0 < settings.max_times_sampled <= slots.times_sampled[slot]:
                slots.remove(slot)
            else:
                self._sampler.insert(slot, slots.priorities.item(slot))
                self._remover.insert(slot, slots.priorities.item(slot))
        while slots.size > settings.max_size:
            self._remove(self._remover.choose()[0])


def _gather(drawn: _Drawn) -> list[Samples]:
    info, records, forms = drawn
    if forms.count(forms[0]) == len(forms):
        return [Samples._make([*info, forms[0].gather(records), forms[0].squeezed])]
    runs, start = [], 0
    for _, members in itertools.groupby(forms):
        rows = slice(start, start := start + len(list(members)))
        runs += _gather(_Drawn([each[rows] for each in info], records[rows], forms[rows]))
    return runs
