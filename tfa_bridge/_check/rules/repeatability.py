"""Whether the same seed and actions give the same episode, and if not, why."""

from __future__ import annotations

import copy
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
from ..running.checksums import checksum
from ..running.context import Context
from ..running.exploration import Exploration
from ..running.faults import Fault
from ..running.memory import shared_values
from ..running.reproducers import Comparison
from ..running.rollouts import MOST_RECORDED, Driver, Trace

REPLAY_CODES = ("not-deterministic", "state-leak", "state-shared")

_STEPS_ON_NEW_ENV = 1000
_WITNESSES = 8  # new envs that must agree before chance is ruled out
_TRIES = 6
_FEWEST_REPLAYED = 10  # steps, however slow the env is
_MOST_INTERLEAVED = 1000
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_USE_OWN_GENERATOR = "Call super().reset(seed=seed), and draw only from self.np_random."
_RESTORE_IN_RESET = (
    "In reset, restore all that step changes: attributes, initial arrays, a physics world."
)
_KEEP_ON_SELF = (
    "Keep state on self, made in __init__, and not on the class, the module or np.random."
)


class Divergence(NamedTuple):
    trace: Trace
    step: int
    path: str


class Verdict(NamedTuple):
    fault: Fault
    divergence: Divergence
    how: Comparison


def check_replays(context: Context, explored: Exploration) -> None:
    """Plays episodes again: on the same env, on a new one, and beside another."""
    traces = [trace for trace in explored.random_traces if trace.checksums]
    if getattr(getattr(context.env, "spec", None), "nondeterministic", False):
        context.skip(REPLAY_CODES, "the env is registered as nondeterministic")
    elif not traces:
        context.skip(REPLAY_CODES, "no reset worked")
    elif verdict := _find_verdict(context, explored, traces):
        _report(context, verdict)


def _find_verdict(context: Context, explored: Exploration, traces: list[Trace]) -> Verdict | None:
    explored.sample_memory()
    rule, longest = _Replayer(context), max(traces, key=lambda trace: trace.step)
    # In another order, so that each episode follows other ones than it did.
    order = {id(trace): trace for trace in (longest, traces[0], *reversed(traces))}
    stop_at = context.calls + explored.steps // 2
    for done, trace in enumerate(order.values()):
        if done > 1 and (context.calls > stop_at or not context.has_time(0.75)):
            break
        calls = context.calls
        divergence = rule.replay(rule.main, trace)
        explored.memory.count(context.calls - calls)
        if divergence is not None:
            return rule.explain(divergence)
    if context.target.factory is None:
        context.skip(("state-shared",), "it needs two instances: pass an id, a class or a factory")
        return None
    with context.extra_env(context.target.factory) as env:
        if env is None:
            context.skip(("state-shared",), "a second instance could not be made")
            return None
        if innermost(env) is innermost(context.env):
            message = "the factory gives the same instance every time"
            context.add(Fault("state-shared", "error", "", message, "Make a new env at each call."))
            return None
        divergence = rule.replay(context.driver(env), traces[-1], _STEPS_ON_NEW_ENV)
    return rule.explain(divergence, on_new_env=True) if divergence else rule.disturbance(longest)


def _report(context: Context, verdict: Verdict) -> None:
    fault, (trace, step, _), how = verdict
    if not context.subject.is_seedable and how != "beside":
        context.skip(REPLAY_CODES, "the env takes no seed, and its episodes differ")
        if fault.code == "not-deterministic":
            return
        fault = fault._replace(severity="note")  # it never promised to start afresh
    elif not context.subject.is_seedable and fault.severity != "error":
        return  # with no seed to take, the global generator is all that the env has
    elif how != "beside":
        context.skip(REPLAY_CODES, f"it needs episodes that repeat: mend {fault.code} first")
    driver = context.driver(context.env)
    actions = driver.random_actions(trace.seed, min(step, MOST_RECORDED))
    run = trace.seed, driver.finish(Trace(trace.seed, trace.episode), actions).actions
    if entry := context.add(fault):
        entry.episode, entry.step = trace.episode, step
        entry.reproducer = context.template.compare(context.in_env_form(run), how)


class _Replayer:
    """Replays traces of random actions, which their seed regenerates."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.main = context.driver(context.env)

    def replay(
        self,
        driver: Driver,
        trace: Trace,
        most: int | None = None,
        between: Callable[[], Any] | None = None,
    ) -> Divergence | None:
        """Where `trace` first comes out differently. `between` runs after each call."""
        width, again = len(driver.columns), Trace(trace.seed, trace.episode)
        steps = trace.step if most is None else min(trace.step, most)
        for _ in driver.play(again, driver.random_actions(trace.seed, steps), judge=False):
            row = again.checksums[-width:]
            expected = trace.checksums[again.step * width : (again.step + 1) * width]
            del again.checksums[:]
            if len(expected) == width and row != expected:
                column = next(i for i in range(width) if row[i] != expected[i])
                return Divergence(trace, again.step, driver.columns[column])
            if again.step > _FEWEST_REPLAYED and not self._context.has_time(0.9):
                break
            if between is not None:
                between()
        return None

    def explain(self, divergence: Divergence, *, on_new_env: bool = False) -> Verdict:
        """Tells chance, state that leaks between episodes and state that is shared apart."""
        if verdict := self._unseeded_generator(divergence):
            return verdict
        shared_before = self._shared_checksums()
        records = [self._record_on_new_env(divergence) for _ in range(2)]
        while len(records) < _WITNESSES and records[0] == records[-1] and self._context.has_time(1):
            records.append(self._record_on_new_env(divergence))
        if records[0] is None:
            cause = "; with one instance, state left by earlier episodes cannot be ruled out"
            return _chance(divergence, cause, "error", "same")
        if any(record != records[0] for record in records):
            changed = [k for k, v in self._shared_checksums().items() if shared_before.get(k) != v]
            if changed:
                return _shared(divergence, f", through {changed[0]}", "error", "new")
            if on_new_env:
                cause = " on two new instances; each repeats itself"
                return _chance(divergence, cause, "warning")
            return _chance(divergence, "", "error")
        # New envs agree with each other, so the used one should keep differing from them.
        self._record(self.main, divergence)  # past the state that copies were taken from
        agreements = sum(self._record(self.main, divergence) == records[0] for _ in range(_TRIES))
        is_reliable = not agreements or (
            agreements == _TRIES and self._follows_from_history(divergence, records[0])
        )
        if agreements == _TRIES and not is_reliable and not on_new_env:
            return _chance(divergence, ", though seldom", "warning")
        message = (
            f"it {'differs' if is_reliable else 'sometimes differs'} at step {divergence.step} "
            "under the same seed and actions, depending on the episodes that ran before"
        )
        severity: Severity = "error" if is_reliable else "warning"
        fault = Fault("state-leak", severity, divergence.path, message, _RESTORE_IN_RESET)
        return Verdict(fault, divergence, "same")

    def disturbance(self, trace: Trace) -> Verdict | None:
        """Replays `trace` while a second env is made, reset and stepped."""
        found = self._interleave(trace, isolate=False)
        if found is None or self._interleave(trace, isolate=False) is None:
            return None
        if self.replay(self.main, trace, found.step) is not None:
            return self.explain(found)
        if self._interleave(trace, isolate=True) is None:
            return _shared(found, ", through the global random generator", "warning", "beside")
        return _shared(found, "", "error", "beside")

    def _interleave(self, trace: Trace, *, isolate: bool) -> Divergence | None:
        other = self._run_another(trace.seed + 1)

        def between() -> None:
            with global_random.borrowed_globals(None) if isolate else nullcontext():
                next(other, None)

        try:
            return self.replay(self.main, trace, _MOST_INTERLEAVED, between)
        finally:
            other.close()

    def _run_another(self, seed: int) -> Generator[Any, None, None]:
        assert self._context.target.factory is not None
        with self._context.extra_env(self._context.target.factory) as env:
            if env is not None:
                other = self._context.driver(env)
                for attempt in range(seed, seed + _MOST_INTERLEAVED):
                    yield from other.play(Trace(attempt), other.space.random(attempt), judge=False)

    def _record(self, driver: Driver, divergence: Divergence) -> bytes:
        trace = Trace(divergence.trace.seed, divergence.trace.episode)
        actions = driver.random_actions(trace.seed, divergence.step)
        return driver.finish(trace, actions, judge=False).checksums.tobytes()

    def _follows_from_history(self, divergence: Divergence, expected: bytes) -> bool:
        """Whether some other episode, played first, changes this one every time."""
        for seed in range(divergence.trace.seed - 1, divergence.trace.seed + 4):
            if not self._context.has_time(1):
                break
            records = set()
            for _ in range(3):
                self._record(self.main, Divergence(Trace(abs(seed)), _MOST_INTERLEAVED, ""))
                records.add(self._record(self.main, divergence))
            if len(records) == 1 and expected not in records:
                return True
        return False

    def _record_on_new_env(self, divergence: Divergence) -> bytes | None:
        allow_legacy_pickling()
        make = self._context.target.factory or (lambda: copy.deepcopy(self._context.env))
        with self._context.extra_env(make) as env:
            return None if env is None else self._record(self._context.driver(env), divergence)

    def _unseeded_generator(self, divergence: Divergence) -> Verdict | None:
        """Names a generator that is in another state each time after the same seeded run."""
        allow_legacy_pickling()
        states = []
        for _ in range(2):
            self._record(self.main, divergence)
            own = getattr(innermost(self._context.env), "__dict__", {})
            state = {
                f"self.{name.replace('_np_random', 'np_random')}": pickle.dumps(value)
                for name, value in own.items()
                if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom)
            }
            states.append((state, [*map(pickle.dumps, global_random.get_globals())]))
        (own, shared), (own_again, shared_again) = states
        on_self = [name for name in own if own[name] != own_again.get(name)]
        pairs = zip(("random", "np.random"), shared, shared_again, strict=True)
        if not (unseeded := on_self or [name for name, first, second in pairs if first != second]):
            return None
        cause = f"; it draws from {unseeded[0]}, which the seed does not set"
        return _chance(divergence, cause, "error", "same" if on_self else "new")

    def _shared_checksums(self) -> dict[str, int]:
        values = shared_values(self._context.env, modules=False)
        return {name: checksum(value) for name, value in values.items()}


def _chance(at: Divergence, cause: str, severity: Severity, how: Comparison = "new") -> Verdict:
    message = f"it differs at step {at.step} under the same seed and actions{cause}"
    fault = Fault("not-deterministic", severity, at.path, message, _USE_OWN_GENERATOR)
    return Verdict(fault, at, how)


def _shared(at: Divergence, cause: str, severity: Severity, how: Comparison) -> Verdict:
    message = f"it differs at step {at.step} when another instance also runs{cause}"
    return Verdict(Fault("state-shared", severity, at.path, message, _KEEP_ON_SELF), at, how)
