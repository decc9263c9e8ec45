"""Stock's `BatchedPyEnvironment`, whose threads cost more than a quick env's step does."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from multiprocessing.pool import ThreadPool
from time import perf_counter, sleep

import numpy as np

from tf_agents.environments import BatchedPyEnvironment

from .._patches.changes import Change
from .caches import Cache, cache_of

_QUICK_SECONDS = 1e-4  # about what it costs to hand one env's call to a thread
_MOST_CREDIT = 8
_STALL_SECONDS = 0.05
_CREDIT_AFTER_A_STALL = -1000
_THREADS_ERRORS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}


class _Round:
    """One call of each env. Any thread may take those that have not begun."""

    def __init__(self, function: Callable[[object], object], items: list[object]) -> None:
        self._function, self._size = function, len(items)
        self.waiting = deque(enumerate(items))
        self._results: dict[int, object] = {}
        self._errors: dict[int, Exception] = {}
        self.has_stalled = False

    def work(self) -> None:
        """Makes the waiting calls in turn. As in a pool, one that raises does not stop the rest."""
        while True:
            try:
                place, item = self.waiting.popleft()
            except IndexError:
                return
            try:
                self._results[place] = self._function(item)
            except Exception as error:
                self._errors[place] = error

    def results(self) -> list[object]:
        """Waits for the calls that other threads took, and raises the first env's error."""
        while len(self._results) + len(self._errors) < self._size:
            sleep(0.001)
        if self._errors:
            raise self._errors[min(self._errors)]
        return [self._results[place] for place in range(self._size)]


class _Turns(Cache):
    """Calls a batch's envs in turn. If one stalls, as on waiting for another, threads take over."""

    def __init__(self, batch: BatchedPyEnvironment) -> None:
        super().__init__(batch)
        # Steps, resets and frames each have their own credit, which a quick call raises.
        self.credits: dict[str, int] = {}
        self._watching = threading.Lock()

    def run(self, this_round: _Round, pool: ThreadPool) -> list[object]:
        self._round = this_round
        if self._watching.acquire(blocking=False):
            pool.apply_async(self._watch, [pool])
        try:
            this_round.work()
        finally:
            this_round.waiting.clear()  # after Ctrl-C, no env is to be called late
        return this_round.results()

    def _watch(self, pool: ThreadPool) -> None:
        """Runs on one of the batch's own threads, for as long as new rounds begin."""
        while True:
            seen = self._round
            sleep(_STALL_SECONDS)
            if self._round is seen:
                for _ in range(len(seen.waiting)):
                    seen.has_stalled = True
                    pool.apply_async(seen.work)
                self._watching.release()
                if self._round is seen or not self._watching.acquire(blocking=False):
                    return


def serial_batches() -> Iterator[Change]:
    """Calls a batch's envs in turn while they are too quick to gain from its threads."""
    stock = BatchedPyEnvironment._execute

    @wraps(stock)
    def execute(
        self: BatchedPyEnvironment, fn: Callable[[object], object], iterable: Iterable[object]
    ) -> list[object]:
        if not self._parallel_execution or not hasattr(fn, "__qualname__"):
            return stock(self, fn, iterable)  # type: ignore[no-any-return]
        turns, items = cache_of(self, _Turns), list(iterable)
        credit = turns.credits.get(fn.__qualname__, 0)
        is_quick = credit > _MOST_CREDIT // 2
        if is_quick and self._pool._state == "RUN" and np.geterr() == _THREADS_ERRORS:
            start = perf_counter()
            results = turns.run(this_round := _Round(fn, items), self._pool)
            seconds = perf_counter() - start
            credit = _CREDIT_AFTER_A_STALL if this_round.has_stalled else credit
        else:
            timed = stock(self, lambda item: (perf_counter(), fn(item), perf_counter()), items)
            results = [result for _, result, _ in timed]
            seconds = sum(end - start for start, _, end in timed)
        if seconds < _QUICK_SECONDS * len(items):
            credit = min(credit + 1, _MOST_CREDIT)
        elif credit > 0:
            credit -= 1
        turns.credits[fn.__qualname__] = credit
        return results

    yield "environments.batched_py_environment", "BatchedPyEnvironment._execute", execute
