"""Shortening each finding's run, and running its reproducer to see that it shows the fault."""

import sys
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from .._sources.tracebacks import ENV_ERRORS
from .faults import Fault, crash
from .measures import checksum
from .report import Reproducer
from .reproducers import Episode
from .running.context import Context, Entry
from .running.driver import Trace
from .watchdog import Hang

_CALLS_A_FINDING = 20_000
_MOST_ATTEMPTS = 300
_CONFIRMATIONS = 8
_MOST_SHORTENED = 8
_OVERTIME = 1.3  # of max_seconds: a reproducer that has been run is worth a little more
_CALLS_FOR_CHANCE = 50_000
_MOST_TRIES = 1000

_FinalChecksums = tuple[int, ...]  # the checksums of a run's last observation and reward
_Attempt = Callable[[list[Any]], list[Any] | None]  # gives what still shows the fault, or None


class Output(NamedTuple):
    """What a reproducer printed, and what it raised."""

    printed: list[Any]
    error: BaseException | None


def shows_a_difference(output: Output) -> bool:
    """Whether a reproducer printed two values that differ."""
    return len(output.printed) == 2 and len(set(map(checksum, output.printed))) == 2


def run_code(context: Context, code: str) -> Output:
    """Runs a reproducer, on the target's own object in place of loading its file again."""
    target, printed = context.target, list[Any]()
    # A file that registers with gin or absl can run only once in a process, and it has.
    loading = [x for x in target.template.imports if target.names or "runpy.run_path(" in x]
    code = "\n".join(line for line in code.split("\n") if line not in loading)
    names, search_path = {"print": printed.append, **target.names}, list(sys.path)
    seconds = context.settings.allowance(2 * (context.settings.max_seconds or 300))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # such as that an id is registered again
            context.watchdog.call("a reproducer", seconds, partial(exec, code, names))
    except (Hang, *ENV_ERRORS) as error:
        return Output(printed, error)
    finally:
        sys.path[:] = search_path
        context.close_extra(names.get("env"))
        context.close_extra(names.get("other"))
    return Output(printed, None)


def tries_for(calls: int) -> int:
    """How often to repeat a matter of chance that takes so many calls."""
    return max(min(_CALLS_FOR_CHANCE // calls, _MOST_TRIES), 5)


def prove_reproducers(context: Context) -> None:
    """Gives each finding a reproducer that has been run. The first few are shortened too."""
    for done, entry in enumerate(context.with_runs()):
        if entry.run is not None and context.has_time(_OVERTIME):
            shrinker = _Shrinker(context, entry.fault)
            last = shrinker.shrink(entry, entry.run, cut=done < _MOST_SHORTENED)
            entry.reproducer = _prove(context, entry.fault, [*entry.history, entry.run], last)


def _prove(
    context: Context, fault: Fault, runs: list[Episode], last: _FinalChecksums | None
) -> Reproducer:
    """Builds the simplest reproducer that shows the fault when it is run.

    If none does, it gives the simplest, marked as not reproduced.
    """
    tries = tries_for(sum(len(actions) + 1 for _, actions in runs)) if last is None else 1
    judged, test = context.through_checker(fault, runs, tries)
    *earlier, episode = map(context.in_env_form, runs)

    template, plain = context.template(seeds_globals=context.main.draws_from_globals), None
    shows: Callable[[Output], bool] = shows_a_difference
    if fault.code == "crash" and fault.path in ("reset", "step"):
        plain, shows = template.replay(episode, earlier, tries), partial(_raises, context, fault)
    elif last is not None and fault.code not in ("space-invalid", "crash"):
        if fault.code == "obs-aliased":
            plain = template.replay_keeping(episode, earlier)
        elif fault.code == "action-mutated":
            plain = template.replay_watching_action(episode, earlier)
        # Neither what a method gives nor a game's list of agents is in the result.
        elif not fault.path.endswith("()") and fault.path != "agents":
            plain, shows = template.replay(episode, earlier), partial(_prints, last)
    if plain and shows(run_code(context, plain)):
        return Reproducer(*episode, plain, earlier, test, True)
    output = run_code(context, judged)
    is_shown = output.error is None and bool(output.printed[-1])
    return Reproducer(*episode, judged if is_shown else plain or judged, earlier, test, is_shown)


def _raises(context: Context, fault: Fault, output: Output) -> bool:
    return (
        output.error is not None and crash(fault.path, output.error, context.env).key == fault.key
    )


def _prints(last: _FinalChecksums, output: Output) -> bool:
    """Whether the result holds the observation and the reward that the fault came with."""
    if output.error is not None:
        return False
    result = output.printed[-1]
    parts = [result, None, *(result if isinstance(result, (tuple, list)) else ())]
    return set(last) <= set(map(checksum, parts))


class _Shrinker:
    """Cuts a run down to the few actions that still show its fault."""

    def __init__(self, context: Context, fault: Fault) -> None:
        self._context, self._key = context, fault.key
        self._stop_at = context.calls + _CALLS_A_FINDING
        self._attempts = 0
        self._last: _FinalChecksums = ()

    def shrink(self, entry: Entry, run: Episode, *, cut: bool) -> _FinalChecksums | None:
        """Shortens the entry's run and history. Gives None if the fault does not always show."""
        (seed, actions), history, entry.history = run, entry.history, []
        bare: list[Episode] = [(earlier_seed, []) for earlier_seed, _ in history]
        choices: list[list[Episode]] = (
            [[], bare[-1:], history[-1:], bare, history] if history else [[]]
        )
        for earlier in choices:
            if (shorter := self._attempt(earlier, seed, actions)) is not None:
                break
        else:
            return None
        if cut:
            actions = shorter
            earlier = self._cut(
                earlier, lambda part: None if self._attempt(part, seed, actions) is None else part
            )
            attempt = partial(self._attempt, earlier, seed)
            shorter = self._cut(self._hold(shorter, attempt), attempt)
        # Among so many attempts, one may have shown the fault by luck.
        entry.history, lasts, stop_at = earlier, set(), self._context.calls + _CALLS_A_FINDING // 40
        for _ in range(_CONFIRMATIONS):
            if self._attempt(earlier, seed, shorter) is None:
                return None
            lasts.add(self._last)
            if self._context.calls > stop_at or not self._context.has_time(1):
                break
        entry.run = seed, shorter
        return self._last if len(lasts) == 1 else ()

    def _hold(self, actions: list[Any], attempt: _Attempt) -> list[Any]:
        """Tries one action throughout, which often gets there sooner."""
        by_checksum = {checksum(action): action for action in actions}
        common = Counter(map(checksum, actions)).most_common(3)
        for action in (*actions[-1:], *(by_checksum[key] for key, _ in common)):
            if len(actions) > 2 and self._may_go_on():
                actions = attempt([action] * len(actions)) or actions
        return actions

    def _cut(self, items: list[Any], attempt: _Attempt) -> list[Any]:
        """Leaves out ever smaller stretches of actions or episodes, while the fault still shows."""
        size = len(items) // 2 or len(items)
        while size and self._may_go_on():
            start = 0
            while start < len(items) and self._may_go_on():
                if (shorter := attempt(items[:start] + items[start + size :])) is None:
                    start += size
                else:
                    items = shorter
            size //= 2
        return items

    def _may_go_on(self) -> bool:
        has_budget = self._context.calls < self._stop_at and self._attempts < _MOST_ATTEMPTS
        return has_budget and self._context.has_time(1)

    def _attempt(self, earlier: list[Episode], seed: int, actions: list[Any]) -> list[Any] | None:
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
            for outcome in driver.play(trace, iter(actions)):
                self._last = tuple(map(checksum, driver.subject.as_given(outcome)))
                if found:
                    break
            self._last = () if trace.is_broken else self._last
            found += [fault for fault, _ in driver.conclude() if fault.key == self._key]
        return trace.actions if found else None
