"""Cutting a run down to the few actions that still show its fault."""

from __future__ import annotations

from collections import Counter
from contextlib import nullcontext
from typing import Any

from ..rules.observations import checksum
from .case import Case
from .context import Bench
from .faults import Fault
from .rollouts import Run, Trace

_CALLS_A_FINDING = 20_000
_MOST_ATTEMPTS = 300
_MOST_FINDINGS = 8


def shorten_reproducers(case: Case) -> None:
    entries = [entry for entry in case.collector.entries.values() if entry.run is not None]
    entries.sort(key=lambda entry: entry.fault.severity != "error")
    for entry in entries[:_MOST_FINDINGS]:
        if entry.run is not None and case.bench.has_time(1):
            shrinker = _Shrinker(case.bench, case.env, entry.fault.key)
            entry.reproducer = case.reproducer(*shrinker.shrink(entry.run, entry.history))


class _Shrinker:
    def __init__(self, bench: Bench, main_env: Any, key: tuple[str, ...]) -> None:
        self._bench = bench
        self._main_env = main_env
        self._key = key
        self._stop_at = bench.calls + _CALLS_A_FINDING
        self._attempts = 0

    def shrink(self, run: Run, history: list[Run]) -> tuple[Run, list[Run]]:
        """`history` is what the same env had played before; it is kept only where it is needed."""
        seed, actions = run
        earlier: list[Run] = []
        shorter = self._attempt(earlier, seed, actions)
        if shorter is None:
            for earlier in self._histories(history):
                if (shorter := self._attempt(earlier, seed, actions)) is not None:
                    break
            else:
                return run, []  # it does not repeat: a matter of chance
        return (seed, self._cut(earlier, seed, shorter)), earlier

    def _histories(self, history: list[Run]) -> list[list[Run]]:
        if not history:
            return []
        bare: list[Run] = [(seed, []) for seed, _ in history]
        return [bare[-1:], history[-1:], bare, history]

    def _cut(self, earlier: list[Run], seed: int, actions: list[Any]) -> list[Any]:
        if len(actions) > 2:
            by_checksum = {checksum(action): action for action in actions}
            common = Counter(map(checksum, actions)).most_common(3)
            for action in (actions[-1], *(by_checksum[key] for key, _ in common)):
                held = (
                    self._attempt(earlier, seed, [action] * len(actions))
                    if self._may_go_on()
                    else None
                )
                actions = actions if held is None else held
        size = len(actions) // 2 or len(actions)
        while size and self._may_go_on():
            start = 0
            while start < len(actions) and self._may_go_on():
                shorter = self._attempt(earlier, seed, actions[:start] + actions[start + size :])
                if shorter is None:
                    start += size
                else:
                    actions = shorter
            size //= 2
        return actions

    def _may_go_on(self) -> bool:
        bench = self._bench
        return bench.calls < self._stop_at and self._attempts < _MOST_ATTEMPTS and bench.has_time(1)

    def _attempt(self, earlier: list[Run], seed: int, actions: list[Any]) -> list[Any] | None:
        """The actions up to the fault, or None if it does not show."""
        self._attempts += 1
        found: list[Fault] = []
        factory = self._bench.target.factory
        new_env = (
            self._bench.borrowed(factory, self._main_env)
            if factory
            else nullcontext(self._main_env)
        )
        with new_env as env:
            if env is None:
                return None
            driver = self._bench.driver(
                env, lambda f: found.append(f) if f.key == self._key else None
            )
            for earlier_seed, earlier_actions in earlier:
                for _ in driver.play(Trace(earlier_seed), iter(earlier_actions)):
                    pass
            found.clear()
            trace = Trace(seed)
            for _ in driver.play(trace, iter(actions)):
                if found:
                    break
        return trace.actions if found else None
