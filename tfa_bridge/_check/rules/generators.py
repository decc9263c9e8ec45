"""Finding the generator that an env's seed does not set, and the line that draws from it."""

from __future__ import annotations

import os
import random
import re
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from traceback import FrameSummary
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ..._sources.layers import innermost, layers
from ..._sources.tracebacks import is_library, is_ours, source_file
from ..measures import checksum

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_GLOBALS = {"random": random, "np.random": np.random}
_MOST_OBJECTS = 5000
_DEEPEST = 4
_MOST_LINES = 200_000

Route = tuple[Any, tuple[Any, ...]]  # where to start, and the keys that lead on from there


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, (list, tuple)):
        return dict(enumerate(value[:64]))
    parts = getattr(value, "__dict__", {})
    return parts if isinstance(parts, dict) else dict(parts)


def find_generators(env: Any) -> dict[str, Route]:
    """Finds the generators that the env holds, nearest first, then its classes' and the globals."""
    kind = type(innermost(env))
    roots = [("self", layer) for layer in reversed(list(layers(env)))]
    roots += [(cls.__name__, cls) for cls in kind.__mro__]
    roots += [(cls.__module__, sys.modules.get(cls.__module__)) for cls in kind.__mro__[:2]]
    waiting = deque((name, root, root, tuple[Any, ...]()) for name, root in roots)
    found: dict[str, Route] = {}
    seen = {id(root) for _, root in roots}
    while waiting and len(seen) < _MOST_OBJECTS:
        name, value, root, keys = waiting.popleft()
        for key, part in list(_parts(value).items()):
            if id(part) in seen or isinstance(part, (type, ModuleType, FunctionType, np.ndarray)):
                continue
            seen.add(id(part))
            is_item = isinstance(value, (dict, list, tuple))
            label = f"{name}[{key!r}]" if is_item else f"{name}.{key}".replace("._np_r", ".np_r")
            if isinstance(part, _GENERATORS):
                if not isinstance(part, random.SystemRandom):
                    found.setdefault(label, (root, (*keys, key)))
            elif len(keys) < _DEEPEST and not str(key).startswith("__"):
                waiting.append((label, part, root, (*keys, key)))
    return {**found, **{name: (module, ()) for name, module in _GLOBALS.items()}}


def state_of(route: Route) -> tuple[object, int] | None:
    """The generator at the end of a route, which a reset may replace, and its state's checksum."""
    value, keys = route
    with suppress(Exception):
        for key in keys:
            value = _parts(value)[key]
        if isinstance(value, np.random.Generator):
            return value, checksum(value.bit_generator.state)
        if hasattr(value, "getstate"):
            return value, hash(value.getstate())
        return value, checksum(value.get_state(legacy=False))
    return None


class DrawTracer:
    """Traces the env's code, to find the line that draws from a generator or from the OS."""

    def __init__(self, env: Any, routes: dict[str, Route]) -> None:
        self.draw: tuple[str, FrameSummary] | None = None
        self.entropy: FrameSummary | None = None
        self._routes = routes
        self._states = {name: state_of(route) for name, route in routes.items()}
        self._line: tuple[str, int, str] | None = None
        self._lines = 0
        self._asked: FrameSummary | None = None  # the current line, if it has asked the system
        # An installed env's lines are those of its package, unless that is Gym itself.
        self._home = source_file(env) or ""
        package = type(innermost(env)).__module__.partition(".")[0]
        folders = getattr(sys.modules.get(package), "__path__", ())
        if package not in ("gym", "gymnasium", "tf_agents"):
            self._home = next((os.path.join(folder, "") for folder in folders), self._home)

    def follow(self, play: Callable[[], object]) -> None:
        """Runs `play`, and sets `draw` and `entropy` to the first line of each kind."""
        tracer, profiler = sys.gettrace(), sys.getprofile()
        sys.settrace(self._on_event)
        if profiler is None:  # a native profiler could not be put back
            sys.setprofile(self._on_native_call)
        try:
            play()
        finally:
            sys.settrace(tracer)
            if profiler is None:
                sys.setprofile(None)

    def _is_envs(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        if self._home and file.startswith(self._home):
            return True
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        return not (is_ours(file) or is_library(file) or package in ("numpy", "gym", "gymnasium"))

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self.draw or self._lines > _MOST_LINES or not self._is_envs(frame):
            return None
        self._lines += 1
        for name, route in self._routes.items():
            before, now = self._states[name], state_of(route)
            self._states[name] = now
            if self._line and before and now and before[0] is now[0] and before != now:
                self.draw = self.draw or (name, FrameSummary(*self._line))
            elif now and (not before or before[0] is not now[0]):
                self._asked = None  # it made this generator, which is at fault only if drawn from
        self.entropy, self._asked = self.entropy or self._asked, None
        here: FrameType | None = frame.f_back if event == "return" else frame
        while here is not None and not self._is_envs(here):
            here = None if is_ours(here.f_code.co_filename) else here.f_back
        self._line = here and (here.f_code.co_filename, here.f_lineno, here.f_code.co_name)
        return self._on_event

    def _on_native_call(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "c_call" and argument is os.urandom and self._line and not self.entropy:
            line = FrameSummary(*self._line)
            # RandomState asks the system even when it is given a seed, and then overwrites that.
            if not re.search(r"RandomState\((?!\))", line.line or ""):
                self._asked = line
