"""Measuring what the env holds in Python and the size of the process, to stop a leak in time."""

import gc
import itertools
import mmap
import sys
from collections import deque
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..._sources.layers import layers
from ..faults import Fault

_MB = 2**20
_ALARM = 256 * _MB  # stop here, before the machine suffers
_ERROR_RATE = 10_000  # bytes a step: 10 GB in a million steps
# For each measure: what grows, and the least rate and total that count as growth.
_MEASURES = {
    "held": ("what the env holds", 256, _MB),
    "resident": ("the process", 4096, 32 * _MB),
}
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
    """Samples the memory as one env runs."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._first_held = _held_bytes(env)
        self._samples: list[_Sample] = []
        self.calls = self._base = self._last = self._rises = 0

    def is_alarming(self) -> bool:
        """Counts a call, and tells whether the process has grown so much that the run must stop."""
        self.calls += 1
        if self.calls > 64 and self.calls % 8:
            return False
        size = _resident_bytes()
        self._base = self._base or size
        self._rises += size > self._last + _MB
        self._last = max(self._last, size)
        return size - self._base > _ALARM and self._rises > 5

    def after_reset(self, *, force: bool = False) -> Fault | None:
        """Takes a sample, or gives the fault that must stop the check.

        Sizes are compared after resets, since a history that a reset clears is no leak.
        """
        if self._rises > 5 and _resident_bytes() - self._base > _ALARM:
            # The process first reuses memory that it had freed, so its size understates a leak.
            growth = max(_resident_bytes() - self._base, _held_bytes(self._env) - self._first_held)
            return _growth("the process", growth / self.calls, is_error=True)
        latest = self._samples[-1].calls if self._samples else 0
        if self.calls >= max(64, latest * (1.2 if force else 2)):
            self._samples.append(_Sample(self.calls, _held_bytes(self._env), _resident_bytes()))
        return None

    @property
    def has_trend(self) -> bool:
        """Whether there are enough samples for `steady_growth`."""
        return len(self._samples) >= 3

    def steady_growth(self) -> Fault | None:
        """The fault of a leak, which grows at the end as fast as before. A cache levels off."""
        for measure, (subject, least_rate, least_total) in _MEASURES.items():
            points = [(sample.calls, getattr(sample, measure)) for sample in self._samples[-4:]]
            rates = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in itertools.pairwise(points)]
            is_steady = min(rates) >= least_rate and rates[-1] >= 0.7 * rates[-2]
            if is_steady and points[-1][1] - points[0][1] >= least_total:
                return _growth(subject, rates[-1], is_error=rates[-1] >= _ERROR_RATE)
        return None


def _growth(subject: str, rate: float, *, is_error: bool) -> Fault:
    rounded = float(f"{rate:.0e}")  # one digit, so that the report repeats
    amount = f"{rounded / 1e6:g} MB" if rounded >= 1e6 else f"{rounded / 1e3:g} kB"
    message = f"{subject} grows by about {amount} a step, and resets do not free it"
    return Fault("memory-growth", "", message, "error" if is_error else "warning")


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
