"""Measuring what the env holds in Python and the size of the process, to stop a leak in time."""

from __future__ import annotations

import gc
import mmap
import sys
from collections import deque
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..._sources.layers import layers
from ..report.model import Severity
from .faults import Fault

MB = 2**20
_ALARM = 256 * MB  # stop here, before the machine suffers
_MOST_OBJECTS = 100_000
_DATA = (list, dict, set, deque, bytearray, np.ndarray, int, float)
_CODE = (type, ModuleType, FunctionType, BuiltinFunctionType)


class _Sample(NamedTuple):
    calls: int
    held: int
    resident: int


class MemoryAlarm(Exception):
    """The env is about to use up the memory, so the check must stop."""


class MemoryMeter:
    def __init__(self, env: Any) -> None:
        self._env = env
        self._first_held = _held_bytes(env)
        self._calls = 0
        self.samples: list[_Sample] = []
        self._base = self._last = self._rises = 0

    def is_alarming(self) -> bool:
        """To be asked after every call."""
        self._calls += 1
        if self._calls > 64 and self._calls % 8:
            return False
        size = _resident_bytes()
        self._base = self._base or size
        self._rises += size > self._last + MB
        self._last = max(self._last, size)
        return size - self._base > _ALARM and self._rises > 5

    def count(self, calls: int) -> None:
        """For calls after which `is_alarming` was not asked."""
        self._calls += calls

    def after_reset(self, *, force: bool = False) -> Fault | None:
        """Sizes are compared here, since a history that a reset clears is no leak."""
        if self._rises > 5 and _resident_bytes() - self._base > _ALARM:
            # The process first reuses memory that it had freed, so its size understates a leak.
            growth = max(_resident_bytes() - self._base, _held_bytes(self._env) - self._first_held)
            return growth_fault("error", "the process grows", growth / self._calls)
        latest = self.samples[-1].calls if self.samples else 0
        if self._calls >= max(64, latest * (1.2 if force else 2)):
            self.samples.append(_Sample(self._calls, _held_bytes(self._env), _resident_bytes()))
        return None


def growth_fault(severity: Severity, subject: str, rate: float) -> Fault:
    rounded = float(f"{rate:.0e}")  # one digit, so that the report repeats
    amount = f"{rounded / 1e6:g} MB" if rounded >= 1e6 else f"{rounded / 1e3:g} kB"
    message = f"{subject} by about {amount} a step, and resets do not free it"
    hint = "Look for a list or a cache that every step adds to; clear it in reset, or bound it."
    return Fault("memory-growth", severity, "", message, hint)


def _resident_bytes() -> int:
    try:
        with open("/proc/self/statm", "rb", buffering=0) as statm:
            return int(statm.read().split()[1]) * mmap.PAGESIZE
    except OSError:
        if sys.platform != "darwin":
            return 0
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def shared_values(env: Any, *, modules: bool) -> dict[str, Any]:
    """The data that all instances share: on the env's classes, and perhaps in their modules."""
    values = {}
    for cls in (cls for layer in layers(env) for cls in type(layer).__mro__):
        if cls.__module__.partition(".")[0] in ("builtins", "typing", "abc", "tf_agents"):
            continue
        module = getattr(sys.modules.get(cls.__module__), "__dict__", {}) if modules else {}
        for prefix, space in ((f"{cls.__name__}.", vars(cls)), ("", module)):
            for name, value in list(space.items()):
                if not name.startswith("__") and isinstance(value, _DATA):
                    values[prefix + name] = value
    return values


def _held_bytes(env: Any) -> int:
    seen: set[int] = set()
    waiting, total = [*shared_values(env, modules=True).values(), env], 0
    while waiting and len(seen) < _MOST_OBJECTS:
        value = waiting.pop()
        if id(value) in seen or issubclass(type(value), _CODE):
            continue
        seen.add(id(value))
        total += sys.getsizeof(value, 0)
        waiting += [value.base] if type(value) is np.ndarray else gc.get_referents(value)
    return total
