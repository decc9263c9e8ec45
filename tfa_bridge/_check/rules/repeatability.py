"""Whether the same seed and actions give the same episode, and if not, why."""

import copy
import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ..._sources import global_random
from ..._sources.layers import innermost
from ..._sources.pickling import legacy_pickling
from ..faults import Fault
from ..hints import GAME, GYM, VECTOR
from ..measures import checksum
from ..proving import run_code, shows_a_difference, tries_for
from ..report import Reproducer
from ..report.words import Severity
from ..reproducers import Comparison, Episode
from ..running.context import Context
from ..running.driver import MOST_RECORDED, Driver, Trace
from ..running.exploration import Exploration
from ..running.memory import shared_values
from .generators import find_generators, first_draw, state_of

REPLAY_CODES = ("not-deterministic", "state-leak", "state-shared")

_STEPS_ON_NEW_ENV = 1000
_AGREEING_ENVS = 8  # new envs that must agree before chance is ruled out
_TRIES = 6
_FEWEST_REPLAYED = 10  # steps, however slow the env is
_MOST_INTERLEAVED = 1000
_OTHER_SEEDS = 8
_MOST_NEW_ENVS = 60
# These APIs have a usual way to take a seed. Gymnasium's has its own finding.
_SHOULD_TAKE_SEED = (GYM, GAME)


class _Divergence(NamedTuple):
    """The first call at which a replay differs from its trace, and the part that differs."""

    trace: Trace
    step: int
    path: str


class _Verdict(NamedTuple):
    """The cause of a divergence, and how a reproducer can show it."""

    fault: Fault
    divergence: _Divergence
    how: Comparison


def check_replays(explored: Exploration) -> None:
    """Plays episodes again: on the same env, on a new one, and beside another."""
    context, traces = explored.context, [t for t in explored.random_traces if t.checksums]
    if getattr(getattr(context.env, "spec", None), "nondeterministic", False):
        context.skip(REPLAY_CODES, "the env is registered as nondeterministic")
        return
    if not traces:
        context.skip(REPLAY_CODES, "no reset worked")
    elif verdict := _find_verdict(context, explored, traces):
        _report(context, verdict, traces)
    is_judged = any(entry.fault.code == "not-deterministic" for entry in context.entries.values())
    if context.main.draws_from_globals and not (context.subject.is_seedable or is_judged):
        _check_without_seeding(context, traces)


def _check_without_seeding(context: Context, traces: list[Trace]) -> None:
    """Replays without seeding the global generators for the env, since no program does that."""
    if context.api not in _SHOULD_TAKE_SEED:
        reason = "the env takes no seed, and repeats only while the checker seeds Python and NumPy"
        context.skip(["not-deterministic"], reason)
        return
    replayer = _Replayer(context)
    replayer.main.subject.is_seedable = True  # so that its driver leaves them alone
    replays = (replayer.replay(replayer.main, trace) for trace in traces[:_TRIES])
    if found := next(filter(None, replays), None):
        _report(context, replayer.explain(found), traces)


def _find_verdict(context: Context, explored: Exploration, traces: list[Trace]) -> _Verdict | None:
    explored.sample_memory()
    rule, longest = _Replayer(context), max(traces, key=lambda trace: trace.step)
    # In another order, so that each episode follows other ones than it did.
    order = {id(trace): trace for trace in (longest, traces[0], *reversed(traces))}
    stop_at = context.calls + explored.calls // 2
    for done, trace in enumerate(order.values()):
        if done > 1 and (context.calls > stop_at or not context.has_time(0.75)):
            break
        calls = context.calls
        divergence = rule.replay(rule.main, trace)
        explored.memory.calls += context.calls - calls
        if divergence is not None:
            return rule.explain(divergence)
    if context.target.factory is None:
        context.skip(("state-shared",), "it needs two instances: pass an id, a class or a factory")
        return None
    with context.extra_env(rule.maker(1)) as env:
        if env is None:
            context.skip(("state-shared",), "a second instance could not be made")
            return None
        if innermost(env) is innermost(context.env):
            message = "the factory gives the same instance every time"
            context.add(Fault("state-shared/factory", "", message))
            return None
        divergence = rule.replay(context.driver(env), traces[-1], _STEPS_ON_NEW_ENV)
    return rule.explain(divergence, on_new_env=True) if divergence else rule.disturbance(longest)


def _report(context: Context, verdict: _Verdict, traces: list[Trace]) -> None:
    """Adds the verdict's fault, with less weight if the env takes no seed."""
    fault, (trace, step, _), how = verdict
    subject, is_chance = context.subject, fault.code == "not-deterministic"
    if subject.is_seedable:
        if how != "beside":
            context.skip(REPLAY_CODES, f"it needs episodes that repeat, and {fault.code} was found")
        if is_chance and not fault.kind.endswith("/constructor"):
            fault = _Replayer(context).single_out_seed(fault, verdict.divergence)
    elif how != "beside":
        context.skip(REPLAY_CODES, "the env takes no seed, and its episodes differ")
        if is_chance and context.api in _SHOULD_TAKE_SEED:
            message = f"no seed reaches the env: {fault.message}"
            kind = fault.kind.removesuffix("/unknown")
            fault = fault._replace(kind=kind, message=message, severity="warning")
        elif is_chance or subject.is_bandit or context.api == VECTOR:
            return  # a bandit's contexts are a stream, and so are the draws of EnvPool's lanes
        else:
            # It never promised to repeat an episode, but a new one should start as the first did.
            starts_elsewhere = subject.is_native and step == 0
            fault = fault._replace(severity="warning" if starts_elsewhere else "note")
    elif fault.severity != "error":
        return  # with no seed to take, the global generator is all that the env has
    if entry := context.add(fault):
        entry.episode, entry.step = trace.episode, step
        entry.reproducer = _reproducer(context, verdict._replace(fault=fault), traces)
        # A mend may mask these actions, or bring a way to seed the env that the replay lacks.
        if context.main.has_seen_mask or (is_chance and not subject.is_seedable):
            test = context.template().whole_check(fault, REPLAY_CODES, context.settings.steps)
            entry.reproducer = replace(entry.reproducer, test=test)


def _reproducer(context: Context, verdict: _Verdict, traces: list[Trace]) -> Reproducer:
    """Builds a reproducer that shows the difference, with the fewest earlier episodes."""
    fault, (trace, step, _), how = verdict
    driver, template = context.driver(context.env), context.template(seeds_globals=False)
    if is_chance := fault.code == "not-deterministic":  # what constructors draw may be the cause
        template = replace(template, making_seed=None, seeds_globals=False)

    def run_of(seed: int, steps: int) -> Episode:
        actions = driver.random_actions(seed, min(steps, MOST_RECORDED))
        return context.in_env_form((seed, driver.finish(Trace(seed), actions).actions))

    def histories() -> Iterator[list[Episode]]:
        yield []
        if how == "same":
            others = [other for other in traces if other.episode < trace.episode][-1:]
            for other in (*others, trace, max(traces, key=lambda t: t.step)):
                for steps in sorted({min(other.step, 16), other.step}):
                    yield [run_of(other.seed, steps)]
            for other in traces[: 2 * _OTHER_SEEDS]:  # what leaks may seldom matter
                yield [run_of(other.seed, other.step)]
            yield [run_of(other.seed, other.step) for other in traces[:_OTHER_SEEDS]]

    templates = [template]
    if how == "beside" and context.main.has_seen_mask:  # the same seed allows the same actions
        templates.append(replace(template, other_seed_offset=0))
    episode, first = run_of(trace.seed, step), None
    for earlier in histories():
        calls = sum(len(actions) + 1 for _, actions in (episode, *earlier))
        tries = tries_for(calls) if is_chance and not earlier else _TRIES
        tries = tries if how == "same" else min(tries, _MOST_NEW_ENVS)
        for each in templates:
            written = each.compare(fault, episode, how, earlier, tries)
            if first is not None and not context.has_time(1):
                return first
            if shows_a_difference(run_code(context, written.code)):
                return replace(written, reproduced=True)
            first = first or replace(written, reproduced=False)
    assert first is not None
    return first


class _Replayer:
    """Replays traces of random actions, which their seed regenerates."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.main = context.driver(context.env)

    def maker(self, offset: int) -> Callable[[], Any]:
        """Gives a function that makes a new env, or copies the instance if there is no factory.

        An `offset` changes what the constructor draws from the global generators, unless the env
        has no other way to be seeded.
        """
        context = self._context
        if context.target.factory is None:
            return partial(legacy_pickling()(copy.deepcopy), context.env)
        is_varied = context.subject.is_seedable or context.api in _SHOULD_TAKE_SEED
        return partial(context.make, context.settings.seed + offset * is_varied)

    def single_out_seed(self, fault: Fault, at: _Divergence) -> Fault:
        """Rewords the fault if other seeds repeat their episodes, and only this one does not."""

        def repeats(seed: int) -> bool:
            run = _Divergence(Trace(seed), min(at.step + _FEWEST_REPLAYED, MOST_RECORDED), "")
            first = self._record(self.main, run)
            return all(self._record(self.main, run) == first for _ in range(3))

        seed = at.trace.seed
        others = range(seed + 1, seed + 1 + _OTHER_SEEDS)
        if not all(self._context.has_time(1) and repeats(other) for other in others):
            return fault
        # A rare event may strike one seed by chance, but not time after time.
        if sum(not repeats(seed) for _ in range(_TRIES)) < _TRIES - 1:
            return fault
        message = f"only seed {seed} fails, of {_OTHER_SEEDS + 1} tried: {fault.message}"
        kind = "not-deterministic/one-seed" if seed else "not-deterministic/seed-zero"
        return fault._replace(kind=kind, message=message)

    def replay(
        self,
        driver: Driver,
        trace: Trace,
        most: int = MOST_RECORDED,
        between: Callable[[], object] = lambda: None,
    ) -> _Divergence | None:
        """Where `trace` first comes out differently. `between` runs after each call."""
        again = Trace(trace.seed, trace.episode)
        actions = driver.random_actions(trace.seed, min(trace.step, most))
        for difference in driver.compare(trace, again, actions):
            if difference:
                return _Divergence(trace, again.step, difference)
            if again.step > _FEWEST_REPLAYED and not self._context.has_time(0.9):
                break
            between()
        return None

    def explain(self, divergence: _Divergence, *, on_new_env: bool = False) -> _Verdict:
        """Finds the cause of a divergence: chance, state left by an episode, or shared state."""
        env, play = self._context.env, partial(self._record, self.main, divergence)
        play()
        before = {name: (each, state_of(each)) for name, each in find_generators(env).items()}
        play()
        now = find_generators(env)
        unseeded = [n for n in now if n in before and before[n][1] != state_of(now[n])]
        if name := next((n for n in unseeded if before[n][0] is now[n]), None):
            cause = f"; it draws from {name}, which the seed does not set"
            verdict = _chance(divergence, cause, "error", "same", case="")
            return verdict._replace(fault=verdict.fault.at(first_draw(env, now[name], play)))
        verdict = self._compare_with_new_envs(divergence, on_new_env)
        # A generator that each reset makes anew may never be drawn from, so it is only a lead.
        if unseeded and verdict.fault.kind == "not-deterministic/unknown":
            cause = f"; each reset makes {unseeded[0]} anew, and not from the seed"
            return _chance(divergence, cause, verdict.fault.severity, verdict.how, case="")
        return verdict

    def _compare_with_new_envs(self, divergence: _Divergence, on_new_env: bool) -> _Verdict:
        shared_before = self._shared_checksums()
        # What constructors draw is kept the same, unless that may be the very cause.
        makers = (self.maker(n * on_new_env) for n in itertools.count(1))
        records = [self._record_on_new_env(divergence, next(makers)) for _ in range(2)]
        while (
            len(records) < _AGREEING_ENVS
            and records[0] == records[-1]
            and self._context.has_time(1)
        ):
            records.append(self._record_on_new_env(divergence, next(makers)))
        if records[0] is None:
            cause = "; with one instance, state left by earlier episodes cannot be ruled out"
            return _chance(divergence, cause, "error", "same")
        if any(record != records[0] for record in records):
            changed = [k for k, v in self._shared_checksums().items() if shared_before.get(k) != v]
            if changed:
                return _shared(divergence, f", through {changed[0]}", "error", "new")
            if on_new_env:
                cause = " on two new instances; each repeats itself"
                return _chance(divergence, cause, "warning", case="/constructor")
            return _chance(divergence, "", "error")
        # New envs agree with each other, so the used one should keep differing from them.
        self._record(self.main, divergence)  # past the state that copies were taken from
        agreements = sum(self._record(self.main, divergence) == records[0] for _ in range(_TRIES))
        is_reliable = not agreements or (
            agreements == _TRIES and self._follows_from_history(divergence, records[0])
        )
        if agreements == _TRIES and not is_reliable and not on_new_env:
            return _chance(divergence, ", though seldom", "warning", "same")
        message = (
            f"it {'differs' if is_reliable else 'sometimes differs'} at step {divergence.step} "
            "under the same seed and actions, depending on the episodes that ran before"
        )
        severity: Severity = "error" if is_reliable else "warning"
        fault = Fault("state-leak", divergence.path, message, severity)
        return _Verdict(fault, divergence, "same")

    def disturbance(self, trace: Trace) -> _Verdict | None:
        """Replays `trace` while a second env is made, reset and stepped."""
        found = self._interleave(trace, isolate=False)
        if found is None or self._interleave(trace, isolate=False) is None:
            return None
        if self.replay(self.main, trace, found.step) is not None:
            return self.explain(found)
        if self._interleave(trace, isolate=True) is None:
            return _shared(
                found, ", through the global random generator", "warning", "beside", "/generator"
            )
        return _shared(found, "", "error", "beside")

    def _interleave(self, trace: Trace, *, isolate: bool) -> _Divergence | None:
        """Replays `trace`, with a call to another env after each of its own.

        With `isolate`, the other env cannot move the global generators.
        """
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

    def _record(self, driver: Driver, divergence: _Divergence) -> bytes:
        """Plays the divergence's episode as far as its step, and gives the checksums."""
        trace = Trace(divergence.trace.seed, divergence.trace.episode)
        actions = driver.random_actions(trace.seed, divergence.step)
        return driver.finish(trace, actions, judge=False).checksums.tobytes()

    def _follows_from_history(self, divergence: _Divergence, expected: bytes) -> bool:
        """Whether some other episode, played first, changes this one every time."""
        for seed in range(divergence.trace.seed - 1, divergence.trace.seed + 2 * _OTHER_SEEDS):
            if not self._context.has_time(1):
                break
            records = set()
            for _ in range(3):
                self._record(self.main, _Divergence(Trace(abs(seed)), _MOST_INTERLEAVED, ""))
                records.add(self._record(self.main, divergence))
                if expected in records:
                    break
            if len(records) == 1 and expected not in records:
                return True
        return False

    def _record_on_new_env(self, divergence: _Divergence, make: Callable[[], Any]) -> bytes | None:
        with self._context.extra_env(make) as env:
            return None if env is None else self._record(self._context.driver(env), divergence)

    def _shared_checksums(self) -> dict[str, int]:
        values = shared_values(self._context.env, modules=False)
        return {name: checksum(value) for name, value in values.items()}


def _chance(
    at: _Divergence, cause: str, severity: Severity, how: Comparison = "new", case: str = "/unknown"
) -> _Verdict:
    message = f"it differs at step {at.step} under the same seed and actions{cause}"
    return _Verdict(Fault(f"not-deterministic{case}", at.path, message, severity), at, how)


def _shared(
    at: _Divergence, cause: str, severity: Severity, how: Comparison, case: str = ""
) -> _Verdict:
    message = f"it differs at step {at.step} when another instance also runs{cause}"
    return _Verdict(Fault(f"state-shared{case}", at.path, message, severity), at, how)
