"""Cutting a run down to the few actions that still show its fault."""

from __future__ import annotations

from collections import Counter
from contextlib import nullcontext
from typing import Any

from .checksums import checksum
from .context import Context
from .faults import Fault
from .rollouts import Run, Trace

_CALLS_A_FINDING = 20_000
_MOST_ATTEMPTS = 300
_MOST_FINDINGS = 8


def shorten_reproducers(context: Context) -> None:
    """Shortens those of the first few findings, errors first, while there is time."""
    entries = [entry for entry in context.collector.entries.values() if entry.run is not None]
    entries.sort(key=lambda entry: entry.fault.severity != "error")
    for entry in entries[:_MOST_FINDINGS]:
        if entry.run is not None and context.has_time(1):
            shrinker = _Shrinker(context, entry.fault.key)
            entry.reproducer = context.reproducer(*shrinker.shrink(entry.run, entry.history))


class _Shrinker:
    def __init__(self, context: Context, key: tuple[str, ...]) -> None:
        self._context = context
        self._key = key
        self._stop_at = context.calls + _CALLS_A_FINDING
        self._attempts = 0

    def shrink(self, run: Run, history: list[Run]) -> tuple[Run, list[Run]]:
        """`history` is what the same env had played before; it is kept only where it is needed."""
        seed, actions = run
        earlier: list[Run] = []
        shorter = self._attempt(earlier, seed, actions)
        if shorter is None:
            bare: list[Run] = [(earlier_seed, []) for earlier_seed, _ in history]
            for earlier in (bare[-1:], history[-1:], bare, history) if history else ():
                if (shorter := self._attempt(earlier, seed, actions)) is not None:
                    break
            else:
                return run, []  # it does not repeat: a matter of chance
        return (seed, self._cut(earlier, seed, shorter)), earlier

    def _cut(self, earlier: list[Run], seed: int, actions: list[Any]) -> list[Any]:
        if len(actions) > 2:
            by_checksum = {checksum(action): action for action in actions}
            common = Counter(map(checksum, actions)).most_common(3)
            for action in (actions[-1], *(by_checksum[key] for key, _ in common)):
                if self._may_go_on():
                    held = self._attempt(earlier, seed, [action] * len(actions))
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
        has_budget = self._context.calls < self._stop_at and self._attempts < _MOST_ATTEMPTS
        return has_budget and self._context.has_time(1)

    def _attempt(self, earlier: list[Run], seed: int, actions: list[Any]) -> list[Any] | None:
        """The actions up to the fault, or None if it does not show."""
        self._attempts += 1
        found: list[Fault] = []
        context, factory = self._context, self._context.target.factory
        with context.extra_env(factory) if factory else nullcontext(context.env) as env:
            if env is None:
                return None
            driver = context.driver(env, lambda f: found.append(f) if f.key == self._key else None)
            for earlier_seed, earlier_actions in earlier:
                driver.finish(Trace(earlier_seed), earlier_actions)
            found.clear()
            trace = Trace(seed)
            for _ in driver.play(trace, iter(actions)):
                if found:
                    break
        return trace.actions if found else None
