"""What the phases of one check share."""

from __future__ import annotations

from collections.abc import Sequence

from .bench import Bench
from .faults import Fault
from .ledger import Entry, Ledger
from .player import Run, Trace
from .report import Reproducer
from .script import Episode, Script
from .subjects.base import Subject


class Case:
    def __init__(self, bench: Bench, ledger: Ledger, subject: Subject) -> None:
        self.bench = bench
        self.ledger = ledger
        self.subject = subject
        self.env = subject.env
        self.target = bench.target
        self.skip = ledger.skip

    @property
    def script(self) -> Script:
        return self.subject.script(self.target.script)

    def add(self, fault: Fault, trace: Trace | None = None) -> Entry | None:
        """Gives the entry if the fault is new."""
        entry = self.ledger.add(fault, trace)
        if entry is not None:
            if entry.run is not None:
                entry.reproducer = self.reproducer(entry.run)
            self.bench.listener.on_finding(entry.finding())
        return entry

    def flag(self, fault: Fault) -> None:
        """Adds a fault of the latest call."""
        self.add(fault, self.bench.trace)

    def reproducer(self, run: Run, earlier: Sequence[Run] = ()) -> Reproducer:
        return self.script.replay(self.in_env_form(run), list(map(self.in_env_form, earlier)))

    def in_env_form(self, run: Run) -> Episode:
        return run[0], [self.subject.decode(arrays) for arrays in run[1]]
