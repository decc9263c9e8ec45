"""Checks on the raw observation, leaf by leaf."""

from collections import deque
from collections.abc import Iterator, Mapping, MappingView
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from ..._spaces.arrays import shape_error
from ..._spaces.casting import as_numbers, cast
from ..._spaces.errors import SpaceError, at_index, first_index, first_of, show, show_some
from ..._spaces.leaf import Leaf
from ..faults import Fault, from_error
from ..measures import Range, checksum, widen
from ..report.words import Severity
from ..running.driver import Driver, StepRule, Trace
from ..subjects import Outcome

_CODES = {"shape": "obs-shape", "dtype": "obs-dtype", "bounds": "obs-bounds"}
_WATCHED_OBSERVATIONS = 4  # the latest ones, which are kept to see whether they change
_NOISE = 1e-12  # a relative change below this is rounding error


class ObservationRule(StepRule):
    """Checks each leaf against its space, and notes the range of its values."""

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        self._narrowed: dict[str, _RangeBeforeCast] = {}
        self._trace = Trace(0)
        self._agent: object = None  # in a game, the one whose observation is being judged

    def observe(self, trace: Trace, outcome: Outcome, row: list[int]) -> None:
        subject, self._trace = self.driver.subject, trace
        if not subject.stacks_lanes:
            subject.observations.walk(outcome.observation, self, subject.outer)
        for observation, agent in zip_longest(outcome.extra_observations, outcome.agents):
            self._agent = agent
            subject.observations.walk(observation, self, ())

    def _flag(self, fault: Fault) -> None:
        self.driver.flag(fault if self._agent is None else fault.of_agent(self._agent))

    def fault(self, error: SpaceError) -> None:
        self._flag(from_error(_CODES.get(error.fault, "obs-structure"), error))

    def conclude(self) -> Iterator[tuple[Fault, Trace]]:
        return filter(None, (narrowed.lost_change() for narrowed in self._narrowed.values()))

    def array(self, leaf: Leaf, dtype: np.dtype[Any], value: Any, outer: tuple[int, ...]) -> None:
        is_plain = type(value) is np.ndarray and not value.dtype.hasobject
        if not is_plain and not self._can_be_read(leaf, dtype, value):
            return
        array = as_numbers(value, leaf.path) if leaf.is_numeric else np.asarray(value)
        if array.shape != outer + leaf.shape:
            raise shape_error(leaf, outer + leaf.shape, array.shape)
        if not leaf.is_numeric or not array.size:
            return
        reported = self._check_finite(leaf, array) if array.dtype.kind == "f" else None
        if array.dtype != dtype or type(value) is not np.ndarray:
            array, reported = self._check_dtype(leaf, dtype, value, array, reported)
        outside = leaf.outside(array)
        if outside is not None and reported is not None:
            outside &= ~reported
        if outside is not None and outside.any():
            self.fault(leaf.bounds_error(array, outside, ""))
        seen = self.driver.seen
        seen[leaf.path] = widen(seen.get(leaf.path), array, is_batch=bool(outer))

    def _can_be_read(self, leaf: Leaf, dtype: np.dtype[Any], value: Any) -> bool:
        """Flags a dict or an iterator in an array's place, also one that `np.array` has boxed."""
        if isinstance(value, Mapping):
            message = f"expected an array, found a dict with the keys {show_some(value)}"
            self._flag(Fault("obs-structure/dict", leaf.path, message))
            return False
        held = value.flat[0] if isinstance(value, np.ndarray) and value.size else value
        if not isinstance(held, (Iterator, MappingView)):
            return True
        boxed = "an array that holds " * (held is not value)
        message = f"expected an array of numbers, found {boxed}an iterator ({type(held).__name__})"
        # A wrapper can read `array.flat`, which alone of them is not used up.
        is_covered = isinstance(value, np.flatiter) and not self.driver.subject.is_native
        severity: Severity = "warning" if is_covered else "error"
        self._flag(Fault("obs-dtype/iterator", leaf.path, message, severity, _named(dtype)))
        return is_covered

    def _check_finite(self, leaf: Leaf, array: np.ndarray) -> Any:
        finite = np.isfinite(array)
        if np.count_nonzero(finite) == array.size:
            return None
        message = f"expected a finite number, found {first_of(array, ~finite)}"
        self._flag(Fault("obs-not-finite", leaf.path, message))
        return ~finite

    def _check_dtype(
        self, leaf: Leaf, dtype: np.dtype[Any], value: Any, array: np.ndarray, reported: Any
    ) -> tuple[np.ndarray, Any]:
        converted, changed = cast(array, dtype)
        if array.dtype.kind == dtype.kind == "f" and array.itemsize > dtype.itemsize:
            if leaf.path not in self._narrowed:
                self._narrowed[leaf.path] = _RangeBeforeCast(leaf, dtype)
            self._narrowed[leaf.path].add(array, self._trace)
        new = changed if changed is None or reported is None else changed & ~reported
        if new is not None and np.any(new):
            message = (
                f"expected a value that {dtype} can hold, found {first_of(array, new)}, which the "
                f"cast turns into {converted[first_index(new)]!s}"
            )
            self._flag(Fault("obs-lossy-cast", leaf.path, message))
        elif severity := self._dtype_severity(leaf, dtype, value, array):
            is_array = isinstance(value, (np.ndarray, np.generic))
            found = f"dtype {array.dtype}" if is_array else show(value)
            message = f"expected an array of dtype {dtype}, found {found}"
            self._flag(Fault("obs-dtype/cast", leaf.path, message, severity, _named(dtype)))
        if changed is None:
            return converted, reported
        return array, changed if reported is None else changed | reported

    def _dtype_severity(
        self, leaf: Leaf, dtype: np.dtype[Any], value: Any, array: np.ndarray
    ) -> Severity | None:
        is_list = isinstance(value, (list, tuple))
        if self.driver.subject.is_native:  # no wrapper will cast the value
            return "error" if is_list or array.dtype != dtype else None
        if leaf.kind != "number":  # Gym's discrete spaces contain integers of any width
            return "warning" if array.dtype.kind == "f" else None
        if is_list:
            return "warning"
        if array.dtype == dtype or (type(value) in (int, float) and array.dtype.kind == dtype.kind):
            return None
        widens_safely = array.dtype.kind == dtype.kind and np.can_cast(array.dtype, dtype)
        return "note" if widens_safely else "warning"


def _named(dtype: np.dtype[Any]) -> dict[str, object]:
    return {"dtype": "bool" if dtype.kind == "b" else f"np.{dtype}"}


class _RangeBeforeCast:
    """Tracks a leaf's range before its cast to a narrower float, to find changes that are lost.

    One value that rounds to zero is harmless. The fault is an element that varies before the cast
    and is constant after it.
    """

    def __init__(self, leaf: Leaf, dtype: np.dtype[Any]) -> None:
        self._leaf, self._dtype = leaf, dtype
        self._range: Range = np.full(leaf.shape, np.inf), np.full(leaf.shape, -np.inf)
        self._sightings: list[tuple[np.ndarray, Trace]] = []  # of elements that began to vary
        self._calls = 0
        self._latest = Trace(0)

    def add(self, array: np.ndarray, trace: Trace) -> None:
        self._range = widen(self._range, array, is_batch=array.shape != self._leaf.shape)
        self._calls, self._latest = self._calls + 1, trace
        is_due = self._calls & (self._calls - 1) == 0  # ever more seldom, since it is slow
        if is_due and (lost := self._lost()).any():
            self._sightings.append((lost, replace(trace, actions=list(trace.actions))))

    def _lost(self) -> np.ndarray:
        low, high = self._range
        with np.errstate(all="ignore"):
            cast_low = low.astype(self._dtype)
            is_same = (cast_low == high.astype(self._dtype)) & np.isfinite(cast_low)
            size = np.fmax(np.abs(low), np.abs(high))
            varies = high - low > _NOISE * size
        lost = is_same & varies
        # Beside elements that do get through, the tiniest are the rounding errors of a zero.
        return np.asarray(lost if is_same.all() else lost & (size > _NOISE))

    def lost_change(self) -> tuple[Fault, Trace] | None:
        """Gives the fault of an element that the cast makes constant, and a trace that shows it."""
        if not (lost := self._lost()).any():
            return None
        index = first_index(lost)
        low, high = (end[index] for end in self._range)
        message = (
            f"expected changes that {self._dtype} can hold, found values from {float(low)} to "
            f"{float(high)}{at_index(index)}, which the cast turns all into "
            f"{low.astype(self._dtype)!s}"
        )
        trace = next((t for seen, t in self._sightings if seen[index]), self._latest)
        return Fault("obs-lossy-cast/no-change", self._leaf.path, message), trace


class AliasRule(StepRule):
    """Holds on to observations, as a replay buffer would, and sees whether they change."""

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        self._severity: Severity = "error" if driver.subject.is_native else "warning"
        self._recent: deque[tuple[Any, list[int]]] = deque()
        self._first: list[tuple[Any, list[int]]] = []  # held for a whole episode

    def observe(self, trace: Trace, outcome: Outcome, row: list[int]) -> None:
        held = outcome.observation, row
        if self.driver.subject.stacks_lanes:
            held = outcome.extra_observations, [checksum(outcome.extra_observations)]
        if not trace.step:
            self.end_run()
            self._recent.clear()
            self._first = [held]
        elif len(self._recent) == _WATCHED_OBSERVATIONS:
            self._compare(*self._recent.popleft())
        self._recent.append(held)

    def end_run(self) -> None:
        for held in (*self._first, *self._recent):
            if self._compare(*held):
                self._first = []
                self._recent.clear()
                return

    def _compare(self, observation: Any, row: list[int]) -> bool:
        if self.driver.subject.stacks_lanes:
            paths, now = ["observation"], [checksum(observation)]
        else:
            paths, now = self.driver.checksums.paths, self.driver.checksums.of(observation)
        if now == row:
            return False
        for path, then, later in zip(paths, row, now, strict=True):
            if then != later:
                message = "an observation that the env had handed out changed during a later call"
                self.driver.flag(Fault("obs-aliased", path, message, self._severity))
        return True
