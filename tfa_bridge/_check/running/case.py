"""What the phases of one check share."""

from __future__ import annotations

from collections.abc import Sequence

from ..report.model import Reproducer
from .collector import Collector, Entry
from .context import Bench
from .faults import Fault
from .reproducers import Episode, ReplayTemplate
from .rollouts import Run, Trace
from .subjects.base import Subject


class Case:
    def __init__(self, bench: Bench, collector: Collector, subject: Subject) -> None:
        self.bench = bench
        self.collector = collector
        self.subject = subject
        self.env = subject.env
        self.target = bench.target
        self.skip = collector.skip

    @property
    def template(self) -> ReplayTemplate:
        return self.subject.template(self.target.template)

    def add(self, fault: Fault, trace: Trace | None = None) -> Entry | None:
        """Gives the entry if the fault is new."""
        entry = self.collector.add(fault, trace)
        if entry is not None:
            if entry.run is not None:
                entry.reproducer = self.reproducer(entry.run)
            self.bench.listener.on_finding(entry.finding())
        return entry

    def flag(self, fault: Fault) -> None:
        """Adds a fault of the latest call."""
        self.add(fault, self.bench.trace)

    def reproducer(self, run: Run, earlier: Sequence[Run] = ()) -> Reproducer:
        return self.template.replay(self.in_env_form(run), list(map(self.in_env_form, earlier)))

    def in_env_form(self, run: Run) -> Episode:
        return run[0], [self.subject.decode(arrays) for arrays in run[1]]
