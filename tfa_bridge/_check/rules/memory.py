"""Memory that keeps growing."""

from __future__ import annotations

import itertools

from ..report.model import Severity
from ..running.context import Context
from ..running.exploration import Exploration
from ..running.memory import MB, growth_fault

_ERROR_RATE = 10_000  # bytes a step: 10 GB in a million steps
_MEASURES = (
    ("held", "what the env holds grows", 256, MB),
    ("resident", "the process grows", 4096, 32 * MB),
)


def check_memory(context: Context, explored: Exploration) -> None:
    """A cache levels off; a leak grows at the end as fast as it did before."""
    explored.sample_memory()
    samples = explored.memory.samples[-4:]
    if len(samples) < 3:
        context.skip(("memory-growth",), "too few steps and resets to see a trend")
        return
    for field, subject, least_rate, least_total in _MEASURES:
        points = [(sample.calls, getattr(sample, field)) for sample in samples]
        rates = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in itertools.pairwise(points)]
        is_steady = min(rates) >= least_rate and rates[-1] >= 0.7 * rates[-2]
        if is_steady and points[-1][1] - points[0][1] >= least_total:
            severity: Severity = "error" if rates[-1] >= _ERROR_RATE else "warning"
            context.collector.add(growth_fault(severity, subject, rates[-1]))
            return
