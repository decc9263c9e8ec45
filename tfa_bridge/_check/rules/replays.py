"""The phase that plays episodes again: on the same env, on a new one, and beside another."""

from __future__ import annotations

import itertools

from ..._sources.layers import innermost
from ..running.case import Case
from ..running.exploration import Exploration
from ..running.faults import Fault
from ..running.rollouts import MOST_RECORDED, Trace
from .repeatability import Repeatability, Verdict

REPLAY_CODES = ("not-deterministic", "state-leak", "state-shared")
_STEPS_ON_NEW_ENV = 1000


def check_replays(case: Case, exploration: Exploration) -> None:
    traces = [trace for trace in exploration.random_traces if trace.checksums]
    if getattr(getattr(case.env, "spec", None), "nondeterministic", False):
        case.skip(REPLAY_CODES, "the env is registered as nondeterministic")
    elif not traces:
        case.skip(REPLAY_CODES, "no reset worked")
    elif verdict := _find_verdict(case, exploration, traces):
        _report(case, verdict)


def _find_verdict(case: Case, exploration: Exploration, traces: list[Trace]) -> Verdict | None:
    bench, factory = case.bench, case.target.factory
    exploration.sample_memory()
    driver = bench.driver(case.env)
    rule, longest = Repeatability(bench, driver), max(traces, key=lambda trace: trace.step)
    # In another order, so that each episode follows other ones than it did.
    order = {id(trace): trace for trace in (longest, traces[0], *reversed(traces))}
    stop_at = bench.calls + exploration.steps // 2
    for done, trace in enumerate(order.values()):
        if done > 1 and (bench.calls > stop_at or not bench.has_time(0.75)):
            break
        calls = bench.calls
        divergence = rule.replay(driver, trace)
        exploration.memory.count(bench.calls - calls)
        if divergence is not None:
            return rule.explain(divergence)
    if factory is None:
        case.skip(("state-shared",), "it needs two instances: pass an id, a class or a factory")
        return None
    with bench.borrowed(factory, case.env) as env:
        if env is None:
            case.skip(("state-shared",), "a second instance could not be made")
            return None
        if innermost(env) is innermost(case.env):
            message = "the factory gives the same instance every time"
            case.add(Fault("state-shared", "error", "", message, "Make a new env at each call."))
            return None
        divergence = rule.replay(bench.driver(env), traces[-1], _STEPS_ON_NEW_ENV)
    return rule.explain(divergence, on_new_env=True) if divergence else rule.disturbance(longest)


def _report(case: Case, verdict: Verdict) -> None:
    fault, (trace, step, _), how = verdict
    if not case.subject.is_seedable and how != "beside":
        case.skip(REPLAY_CODES, "the env takes no seed, and its episodes differ")
        if fault.code == "not-deterministic":
            return
        fault = fault._replace(severity="note")  # it never promised to start afresh
    elif not case.subject.is_seedable and fault.severity != "error":
        return  # with no seed to take, the global generator is all that the env has
    elif how != "beside":
        case.skip(REPLAY_CODES, f"it needs episodes that repeat: mend {fault.code} first")
    driver, again = case.bench.driver(case.env), Trace(trace.seed, trace.episode)
    for _ in driver.play(
        again, itertools.islice(driver.space.random(trace.seed), min(step, MOST_RECORDED))
    ):
        pass
    if entry := case.add(fault):
        entry.episode, entry.step = trace.episode, step
        entry.reproducer = case.template.compare(case.in_env_form((trace.seed, again.actions)), how)
