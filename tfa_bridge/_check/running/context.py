"""Making, guarding and closing the envs of one check."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from ..._sources.layers import innermost
from ..._spaces.describe import SpaceOptions
from ..isolation.watchdog import Watchdog
from ..report.model import Finding
from .faults import Flag
from .reproducers import ReplayTemplate
from .rollouts import Driver, Trace, discard
from .subjects import open_subject
from .targets import Target

MAKE_SECONDS = 30.0  # constructors load assets, so they get at least this


class Listener:
    """Is told what happens as it happens. The command uses it to outlive a dying process."""

    def on_call(self, name: str, seconds: float | None, trace: Trace | None, action: Any) -> None:
        pass

    def on_template(self, template: ReplayTemplate) -> None:
        pass

    def on_finding(self, finding: Finding) -> None:
        pass

    def on_progress(self, share: float) -> None:
        pass


class Bench:
    def __init__(
        self,
        target: Target,
        options: SpaceOptions,
        watchdog: Watchdog,
        listener: Listener,
        max_seconds: float | None,
    ) -> None:
        self.target = target
        self.options = options
        self.trace: Trace | None = None  # of the call in progress, or else of the latest
        self.calls = 0
        self.ran_out_of_time = False
        self._watchdog = watchdog
        self.listener = listener
        self._max_seconds = max_seconds
        self._started = time.monotonic()

    def has_time(self, share: float) -> bool:
        """Whether less than `share` of the time allowed has been used."""
        limit = self._max_seconds
        has_time = limit is None or time.monotonic() - self._started < share * limit
        self.ran_out_of_time |= not has_time
        return has_time

    def guard(
        self, name: str, trace: Trace, action: Any, function: Callable[[Any], Any], argument: Any
    ) -> Any:
        self.trace = trace
        self.calls += 1
        seconds = self._watchdog.timeout
        self.listener.on_call(name, seconds, trace, action)
        return self._watchdog.call(name, seconds, function, argument)

    def guard_slow(
        self, name: str, function: Callable[[], Any], at_least: float = MAKE_SECONDS
    ) -> Any:
        self.trace = None
        seconds = self._watchdog.allowance(at_least)
        self.listener.on_call(name, seconds, None, None)
        return self._watchdog.call(name, seconds, function)

    def driver(self, env: Any, flag: Flag = discard) -> Driver:
        options = replace(self.options, guessed_paths=[])
        return Driver(open_subject(env, options, self.target.limit), self.guard, flag)

    @contextmanager
    def borrowed(self, make: Callable[[], Any], main: Any) -> Iterator[Any]:
        """A further env, closed afterwards unless it is `main` again; None if it cannot be made."""
        try:
            env = self.guard_slow("__init__", make)
        except Exception:
            yield None
            return
        try:
            yield env
        finally:
            if innermost(env) is not innermost(main):
                trace = self.trace
                with suppress(Exception):
                    self.guard_slow("close", env.close)
                self.trace = trace
