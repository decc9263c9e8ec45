"""Finding the generator that an env's seed does not set, and the line that draws from it."""

import itertools
import random
import sys
from collections import deque
from collections.abc import Callable
from traceback import FrameSummary
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ..._sources.layers import innermost, layers
from ..._sources.tracebacks import is_library, is_ours, source_file
from ..measures import checksum

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_SKIPPED = (type, ModuleType, FunctionType, np.ndarray, random.SystemRandom)
_MOST_OBJECTS = 5000
_DEEPEST = 4
_MOST_LINES = 200_000


def find_generators(env: Any) -> dict[str, Any]:
    """Finds the generators that the env holds, nearest first, then its classes' and the globals."""
    classes = type(innermost(env)).__mro__
    waiting = deque(("self", layer, 0) for layer in reversed(list(layers(env))))
    waiting += [(cls.__name__, cls, 0) for cls in classes]
    waiting += [(cls.__module__, sys.modules.get(cls.__module__), 0) for cls in classes[:2]]
    found, seen = dict[str, Any](), {id(value) for _, value, _ in waiting}
    while waiting and len(seen) < _MOST_OBJECTS:
        name, value, depth = waiting.popleft()
        for step, part in _parts(value):
            if id(part) in seen or isinstance(part, _SKIPPED):
                continue
            seen.add(id(part))
            if isinstance(part, _GENERATORS):
                found.setdefault(name + step.replace("._np_random", ".np_random"), part)
            elif depth < _DEEPEST and not step.startswith(".__"):
                waiting.append((name + step, part, depth + 1))
    return found | {"random": random, "np.random": np.random}


def _parts(value: Any) -> list[tuple[str, Any]]:
    """Lists what a value holds, each with the code that leads there."""
    if isinstance(value, (dict, list, tuple)):
        items = value.items() if isinstance(value, dict) else enumerate(value[:64])
        return [(f"[{key!r}]", part) for key, part in items]
    return [(f".{key}", part) for key, part in dict(getattr(value, "__dict__", {})).items()]


def state_of(generator: Any) -> int:
    """Gives a checksum of a generator's state."""
    if isinstance(generator, np.random.Generator):
        return checksum(generator.bit_generator.state)
    if hasattr(generator, "getstate"):
        return hash(generator.getstate())
    return checksum(generator.get_state(legacy=False))


def first_draw(env: Any, generator: Any, play: Callable[[], object]) -> FrameSummary | None:
    """Runs `play`, and gives the first line of the env's code that moves the generator."""
    start, lines, found = state_of(generator), itertools.count(), list[FrameSummary]()
    home = source_file(env)

    def is_wanted() -> bool:
        return not found and next(lines) < _MOST_LINES

    def on_call(frame: FrameType, *_: object) -> Any:
        file, line = frame.f_code.co_filename, frame.f_lineno
        is_envs = not is_ours(file) and (file == home or not is_library(file))

        def on_line(frame: FrameType, *_: object) -> Any:
            nonlocal line
            if not found and state_of(generator) != start:
                found.append(FrameSummary(file, line, frame.f_code.co_name))
            line = frame.f_lineno
            return on_line if is_wanted() else None

        return on_line if is_envs and is_wanted() and state_of(generator) == start else None

    tracer = sys.gettrace()
    sys.settrace(on_call)
    try:
        play()
    finally:
        sys.settrace(tracer)
    return found[0] if found else None
