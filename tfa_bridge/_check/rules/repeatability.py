"""Whether the same seed and actions give the same episode, and if not, why."""

from __future__ import annotations

import copy
import itertools
import pickle
import random
from collections.abc import Callable, Generator
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from ..._sources import global_random
from ..._sources.copying import allow_legacy_pickling
from ..._sources.layers import innermost
from ..report.model import Severity
from ..running.context import Bench
from ..running.faults import Fault
from ..running.memory import shared_values
from ..running.reproducers import Comparison
from ..running.rollouts import Driver, Trace
from .observations import checksum

_WITNESSES = 8  # new envs that must agree before chance is ruled out
_TRIES = 6
_FEWEST_REPLAYED = 10  # steps, however slow the env is
_MOST_INTERLEAVED = 1000
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_USE_OWN_GENERATOR = "Call super().reset(seed=seed), and draw only from self.np_random."


class Divergence(NamedTuple):
    trace: Trace
    step: int
    path: str


class Verdict(NamedTuple):
    fault: Fault
    divergence: Divergence
    how: Comparison


class Repeatability:
    """Replays traces of random actions, which their seed regenerates."""

    def __init__(self, bench: Bench, main: Driver) -> None:
        self._bench = bench
        self._main = main
        self._env = main.subject.env

    def replay(
        self,
        driver: Driver,
        trace: Trace,
        most: int | None = None,
        between: Callable[[], Any] | None = None,
    ) -> Divergence | None:
        width, again = len(driver.columns), Trace(trace.seed, trace.episode)
        steps = trace.step if most is None else min(trace.step, most)
        for _ in driver.play(
            again, itertools.islice(driver.space.random(trace.seed), steps), judge=False
        ):
            row = again.checksums[-width:]
            expected = trace.checksums[again.step * width : (again.step + 1) * width]
            del again.checksums[:]
            if len(expected) == width and row != expected:
                column = next(i for i in range(width) if row[i] != expected[i])
                return Divergence(trace, again.step, driver.columns[column])
            if again.step > _FEWEST_REPLAYED and not self._bench.has_time(0.9):
                break
            if between is not None:
                between()
        return None

    def explain(self, divergence: Divergence, *, on_new_env: bool = False) -> Verdict:
        if cause := self._unseeded_generator(divergence):
            return self._chance(divergence, cause, "error")
        shared_before = self._shared_checksums()
        records = [self._record_on_new_env(divergence) for _ in range(2)]
        while len(records) < _WITNESSES and records[0] == records[-1] and self._bench.has_time(1):
            records.append(self._record_on_new_env(divergence))
        if records[0] is None:
            cause = "; with one instance, state left by earlier episodes cannot be ruled out"
            return self._chance(divergence, cause, "error", "same")
        if any(record != records[0] for record in records):
            changed = [k for k, v in self._shared_checksums().items() if shared_before.get(k) != v]
            if changed:
                return self._shared(divergence, f", through {changed[0]}", "error", "new")
            if on_new_env:
                return self._chance(
                    divergence, " on two new instances; each repeats itself", "warning"
                )
            return self._chance(divergence, "", "error")
        # New envs agree with each other, so the used one should keep differing from them.
        self._record(self._main, divergence)  # past the state that copies were taken from
        agreements = sum(self._record(self._main, divergence) == records[0] for _ in range(_TRIES))
        is_reliable = not agreements or (
            agreements == _TRIES and self._follows_from_history(divergence, records[0])
        )
        if agreements == _TRIES and not is_reliable and not on_new_env:
            return self._chance(divergence, ", though seldom", "warning")
        message = (
            f"it {'differs' if is_reliable else 'sometimes differs'} at step {divergence.step} "
            "under the same seed and actions, depending on the episodes that ran before"
        )
        hint = (
            "In reset, restore all that step changes: attributes, initial arrays, a physics world."
        )
        fault = Fault(
            "state-leak", "error" if is_reliable else "warning", divergence.path, message, hint
        )
        return Verdict(fault, divergence, "same")

    def disturbance(self, trace: Trace) -> Verdict | None:
        """Replays `trace` while a second env is made, reset and stepped."""
        found = self._interleave(trace, isolate=False)
        if found is None or self._interleave(trace, isolate=False) is None:
            return None
        if self.replay(self._main, trace, found.step) is not None:
            return self.explain(found)
        if self._interleave(trace, isolate=True) is None:
            return self._shared(found, ", through the global random generator", "warning", "beside")
        return self._shared(found, "", "error", "beside")

    def _interleave(self, trace: Trace, *, isolate: bool) -> Divergence | None:
        meddling = self._meddle(trace.seed + 1)

        def between() -> None:
            with global_random.borrowed_globals(None) if isolate else nullcontext():
                next(meddling, None)

        try:
            return self.replay(self._main, trace, _MOST_INTERLEAVED, between)
        finally:
            meddling.close()

    def _meddle(self, seed: int) -> Generator[Any, None, None]:
        assert self._bench.target.factory is not None
        with self._bench.borrowed(self._bench.target.factory, self._env) as env:
            if env is not None:
                other = self._bench.driver(env)
                for attempt in range(seed, seed + _MOST_INTERLEAVED):
                    yield from other.play(Trace(attempt), other.space.random(attempt), judge=False)

    def _record(self, driver: Driver, divergence: Divergence) -> bytes:
        trace = Trace(divergence.trace.seed, divergence.trace.episode)
        actions = itertools.islice(driver.space.random(trace.seed), divergence.step)
        for _ in driver.play(trace, actions, judge=False):
            pass
        return trace.checksums.tobytes()

    def _follows_from_history(self, divergence: Divergence, expected: bytes) -> bool:
        """Whether some other episode, played first, changes this one every time."""
        for seed in range(divergence.trace.seed - 1, divergence.trace.seed + 4):
            if not self._bench.has_time(1):
                break
            records = set()
            for _ in range(3):
                self._record(self._main, Divergence(Trace(abs(seed)), _MOST_INTERLEAVED, ""))
                records.add(self._record(self._main, divergence))
            if len(records) == 1 and expected not in records:
                return True
        return False

    def _record_on_new_env(self, divergence: Divergence) -> bytes | None:
        allow_legacy_pickling()
        make = self._bench.target.factory or (lambda: copy.deepcopy(self._env))
        with self._bench.borrowed(make, self._env) as env:
            return None if env is None else self._record(self._bench.driver(env), divergence)

    def _unseeded_generator(self, divergence: Divergence) -> str:
        """Names a generator that is in another state each time after the same seeded run."""
        allow_legacy_pickling()
        states = []
        for _ in range(2):
            self._record(self._main, divergence)
            own = getattr(innermost(self._env), "__dict__", {})
            state = {
                f"self.{name.replace('_np_random', 'np_random')}": pickle.dumps(value)
                for name, value in own.items()
                if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom)
            }
            state["random"], state["np.random"] = map(pickle.dumps, global_random.get_globals())
            states.append(state)
        unseeded = [name for name, state in states[0].items() if states[1].get(name) != state]
        return f"; it draws from {unseeded[0]}, which the seed does not set" if unseeded else ""

    def _shared_checksums(self) -> dict[str, int]:
        values = shared_values(self._env).items()
        return {name: checksum(value) for name, value in values if "." in name}

    def _chance(
        self, divergence: Divergence, cause: str, severity: Severity, how: Comparison = "new"
    ) -> Verdict:
        message = f"it differs at step {divergence.step} under the same seed and actions{cause}"
        fault = Fault("not-deterministic", severity, divergence.path, message, _USE_OWN_GENERATOR)
        return Verdict(fault, divergence, "same" if "self." in cause else how)

    def _shared(
        self, divergence: Divergence, cause: str, severity: Severity, how: Comparison
    ) -> Verdict:
        message = f"it differs at step {divergence.step} when another instance also runs{cause}"
        hint = (
            "Keep state on self, made in __init__, and not on the class, the module or np.random."
        )
        return Verdict(
            Fault("state-shared", severity, divergence.path, message, hint), divergence, how
        )
