"""The data in a report."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


@dataclass(frozen=True)
class Reproducer:
    """Reset with `seed` and take `actions`. `code`, which is also the `str`, does just that.

    Attributes:
        test: A pytest file that fails while the fault exists, and passes once it is mended.
        reproduced: Whether `code` showed the fault when the checker ran it; None if it was not run.
    """

    seed: int
    actions: list[Any]
    code: str
    earlier_episodes: list[tuple[int, list[Any]]] = field(default_factory=list)
    test: str = ""
    reproduced: bool | None = None

    def __str__(self) -> str:
        return self.code

    def __eq__(self, other: object) -> bool:  # the actions may be arrays; the code spells them out
        return isinstance(other, Reproducer) and self.code == other.code

    def __hash__(self) -> int:
        return hash(self.code)


@dataclass(frozen=True)
class Finding:
    """One fault, with its first occurrence.

    Attributes:
        severity: "error" if training would crash or be wrong; "warning" if it is probably a bug,
            or one that the bridge covers for; "note" for advice.
        path: The leaf, such as "observation/position", or the call.
        episode: Counted from 0. None, like `step`, for a fault that belongs to no one step.
        step: 0 is the reset.
        count: How often it was seen.
        file: Where the env raised, hung or drew an unseeded number, relative to the current folder
            if it is inside it. None, like `line`, for a fault that belongs to no one line.
    """

    code: str
    severity: Severity
    path: str
    message: str
    hint: str
    episode: int | None = None
    step: int | None = None
    count: int = 1
    reproducer: Reproducer | None = None
    file: str | None = None
    line: int | None = None
    _frame: bytes | None = field(default=None, repr=False, compare=False)  # a PNG, for notebooks


@dataclass(frozen=True)
class Coverage:
    """`checks` looked for faults, and `advice` asked whether the env can be learnt.

    `skipped` gives the reason for each of either kind that could not run.
    """

    steps: int = 0
    episodes: int = 0
    checks: tuple[str, ...] = ()
    skipped: dict[str, str] = field(default_factory=dict)
    advice: tuple[str, ...] = ()


@dataclass(frozen=True)
class Spread:
    """The values of one quantity. `shares` is their histogram, in equal bins from low to high."""

    low: float
    high: float
    mean: float
    count: int
    shares: tuple[float, ...]


@dataclass(frozen=True)
class LeafSummary:
    """A spec, and for an observation the range that was seen: a pair for each element, or one."""

    path: str
    shape: tuple[int, ...]
    dtype: str
    bounds: list[tuple[Any, Any]]
    seen: list[tuple[Any, Any]] | None = None


@dataclass(frozen=True, repr=False)
class ReportData:
    """The fields of a `Report`, which is all that the formats need."""

    target: str
    seed: int
    findings: list[Finding]
    coverage: Coverage = field(default_factory=Coverage)
    specs: list[LeafSummary] = field(default_factory=list)
    agents: dict[str, tuple[str, str]] = field(default_factory=dict)
    ranges: dict[str, Spread] = field(default_factory=dict)
    fail_on: tuple[str, ...] = ()
    unused_ignores: tuple[str, ...] = ()


def by_severity(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def failing(report: ReportData, strict: bool) -> list[Finding]:
    severities = ("error", "warning") if strict else ("error",)
    return [f for f in report.findings if f.severity in severities or f.code in report.fail_on]
