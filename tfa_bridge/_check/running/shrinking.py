"""Cutting a run down to the few actions that still show its fault."""

from __future__ import annotations

from collections import Counter
from contextlib import nullcontext
from typing import Any, NamedTuple

from .checksums import checksum
from .context import Context
from .faults import Fault
from .rollouts import Run, Trace

_CALLS_A_FINDING = 20_000
_MOST_ATTEMPTS = 300
_CONFIRMATIONS = 8


class Shrunk(NamedTuple):
    run: Run
    earlier: list[Run]
    is_certain: bool  # it shows the fault every time
    last: tuple[int, ...] = ()  # the checksums of its last observation and reward


class Shrinker:
    def __init__(self, context: Context, key: tuple[str, ...]) -> None:
        self._context = context
        self._key = key
        self._stop_at = context.calls + _CALLS_A_FINDING
        self._attempts = 0
        self._last: tuple[int, ...] = ()

    def shrink(self, run: Run, history: list[Run], *, cut: bool) -> Shrunk:
        """`history` is what the same env had played before; it is kept only where it is needed."""
        seed, actions = run
        bare: list[Run] = [(earlier_seed, []) for earlier_seed, _ in history]
        choices: list[list[Run]] = [[], bare[-1:], history[-1:], bare, history] if history else [[]]
        for earlier in choices:
            if (shorter := self._attempt(earlier, seed, actions)) is not None:
                break
        else:
            return Shrunk(run, [], is_certain=False)
        if cut:
            earlier = self._cut_history(earlier, seed, shorter)
            shorter = self._cut(earlier, seed, shorter)
        # Among so many attempts, one may have shown the fault by luck.
        lasts, stop_at = set(), self._context.calls + _CALLS_A_FINDING // 40
        for _ in range(_CONFIRMATIONS):
            if self._attempt(earlier, seed, shorter) is None:
                return Shrunk(run, earlier, is_certain=False)
            lasts.add(self._last)
            if self._context.calls > stop_at or not self._context.has_time(1):
                break
        return Shrunk((seed, shorter), earlier, True, self._last if len(lasts) == 1 else ())

    def _cut_history(self, earlier: list[Run], seed: int, actions: list[Any]) -> list[Run]:
        while len(earlier) > 1 and self._may_go_on():
            halves = earlier[len(earlier) // 2 :], earlier[: len(earlier) // 2]
            half = next((h for h in halves if self._attempt(h, seed, actions) is not None), None)
            if half is None:
                break
            earlier = half
        return earlier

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
        with context.extra_env(context.make) if factory else nullcontext(context.env) as env:
            if env is None:
                return None
            driver = context.driver(env, lambda f: found.append(f) if f.key == self._key else None)
            for earlier_seed, earlier_actions in earlier:
                driver.finish(Trace(earlier_seed), earlier_actions)
            found.clear()
            trace = Trace(seed)
            self._last = ()
            for outcome in driver.play(trace, iter(actions)):
                self._last = tuple(map(checksum, driver.subject.as_given(outcome)))
                if found:
                    break
            self._last = () if trace.is_broken else self._last
            found += [fault for fault, _ in driver.conclude() if fault.key == self._key]
        return trace.actions if found else None
