"""Counting faults, and remembering how each first came about."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from ..report.codes import entries_for
from ..report.model import SEVERITIES, Finding, Reproducer, by_severity
from .faults import Fault
from .rollouts import MOST_RECORDED, Run, Trace

_MOST_OF_A_CODE = 12
_MOST_STORED = 12_000  # actions: about what the default budget plays at random


@dataclass
class Entry:
    """A fault's first sighting, the runs that led to it, and how often it has been seen."""

    fault: Fault
    episode: int | None = None
    step: int | None = None
    count: int = 1
    run: Run | None = None
    history: list[Run] = field(default_factory=list)
    reproducer: Reproducer | None = None
    always_lacked_mask: bool = False
    frame: bytes | None = None

    def finding(self) -> Finding:
        first, place = (self.episode, self.step), (self.fault.file, self.fault.line)
        return Finding(*self.fault[:5], *first, self.count, self.reproducer, *place, self.frame)


class Collector:
    def __init__(self, ignore: frozenset[str], advice: tuple[str, ...]) -> None:
        self.advice = advice  # the codes that are no faults
        self.entries: dict[tuple[str, ...], Entry] = {}
        self.skipped: dict[str, str] = {}
        self.unused_ignores = set(ignore)
        self._ignore = ignore
        self._per_code: Counter[str] = Counter()
        self._history: list[Run] = []
        self._recorded = self._stored = 0

    def add(self, fault: Fault, trace: Trace | None = None) -> Entry | None:
        """Gives the entry if it is new."""
        if self._ignore and (
            used := self._ignore.intersection(entries_for(fault.code, fault.path))
        ):
            self.unused_ignores -= used
            return None
        lacked_mask = trace is not None and trace.lacks_mask and trace.step == 1
        entry = self.entries.get(fault.key)
        if entry is None and self._per_code[fault.code] >= _MOST_OF_A_CODE:
            entry = next(e for e in reversed(self.entries.values()) if e.fault.code == fault.code)
            if SEVERITIES.index(fault.severity) < SEVERITIES.index(entry.fault.severity):
                entry = None
        if entry is not None:
            entry.count += 1
            entry.always_lacked_mask &= lacked_mask
            return None
        self._per_code[fault.code] += 1
        entry = self.entries[fault.key] = Entry(fault, always_lacked_mask=lacked_mask)
        if trace is not None:
            entry.episode, entry.step = trace.episode, trace.step
            if len(trace.actions) == trace.step:
                entry.run, entry.history = (trace.seed, list(trace.actions)), list(self._history)
        return entry

    def remember(self, trace: Trace) -> None:
        """Moves a finished run's actions into the history, while there is room."""
        self._recorded += trace.step + 1
        self._stored += len(set(map(id, trace.actions))) + 1  # a held action is stored once
        if self._recorded <= MOST_RECORDED and self._stored <= _MOST_STORED:
            self._history.append((trace.seed, trace.actions))
        trace.actions = []

    def skip(self, codes: tuple[str, ...], reason: str) -> None:
        for code in codes:
            self.skipped.setdefault(code, reason)

    def findings(self) -> list[Finding]:
        return by_severity([entry.finding() for entry in self.entries.values()])
