"""Phrases that the formats share."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ..._agents.rules import WITH_BINS
from ..._spaces.rewards import FLOAT32_MAX
from .model import SEVERITIES, Finding, ReportData

_LONGEST_REPLAY = 8000  # characters


def printable(text: Any) -> str:
    """With control characters spelt out, so that none can move a cursor or break XML."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tally(report: ReportData) -> str:
    counts = Counter(finding.severity for finding in report.findings)
    found = ", ".join(count(counts[s], s) for s in SEVERITIES if counts[s]) or "no findings"
    coverage = report.coverage
    if not coverage.steps:
        return found if counts["error"] else f"{found}, but no step was checked"
    return (
        f"{found} in {count(coverage.steps, 'step')} and {count(coverage.episodes, 'episode')} "
        f"({count(len(coverage.checks + coverage.advice), 'check')}, seed {report.seed})"
    )


def occurrence(finding: Finding) -> str:
    parts = []
    if finding.step is not None:
        call = f"step {finding.step}" if finding.step else "reset"
        parts.append(f"episode {finding.episode}, {call}")
    if finding.count > 1:
        parts.append(f"{finding.count:,} times")
    return ", ".join(parts)


def replay_heading(finding: Finding) -> str:
    reproduced = finding.reproducer and finding.reproducer.reproduced
    if reproduced is None:
        return "replay (it was not run, so it may not show the fault)"
    return "replay" if reproduced else "replay (it did not reproduce the fault when it was run)"


def replay_lines(finding: Finding) -> list[str]:
    """All of the code or none of it, since a part would not run."""
    if finding.reproducer is None:
        return []
    lines = finding.reproducer.code.split("\n")
    if len(finding.reproducer.code) > _LONGEST_REPLAY:
        return [f"# {len(lines):,} lines: see finding.reproducer, --format json or --write-tests"]
    return list(map(printable, lines))


def ranges(report: ReportData) -> list[tuple[str, str]]:
    return [
        (name, f"{span((spread.low, spread.high))}, mean {number(spread.mean)}")
        for name, spread in report.ranges.items()
    ]


def unused_ignores(report: ReportData) -> list[str]:
    return [f"ignore {entry} matched nothing: remove it" for entry in report.unused_ignores]


def span(pair: tuple[Any, Any]) -> str:
    return f"[{number(pair[0])}, {number(pair[1])}]"


def number(value: Any) -> str:
    if not isinstance(value, float):
        return str(int(value))
    return f"{value * float('inf') if abs(value) >= FLOAT32_MAX else value:.4g}"


def agents_by_fit(report: ReportData) -> list[tuple[str, str]]:
    """(Heading, text) for each group of agents."""
    groups: dict[str, list[str]] = {"as is": [], "after adapt": [], "no": []}
    for agent, (verdict, detail) in report.agents.items():
        groups[verdict].append(f"{agent} (with bins=)" if detail == WITH_BINS else agent)
    rows = [(f"fit {verdict}", ", ".join(groups[verdict])) for verdict in ("as is", "after adapt")]
    if groups["no"]:
        reason = report.agents[groups["no"][-1]][1].removesuffix(".")
        rows.append(("cannot fit", f"{', '.join(groups['no'])} ({reason})"))
    return [row for row in rows if row[1]]


def skipped_by_reason(report: ReportData) -> list[tuple[str, str]]:
    groups: dict[str, list[str]] = {}
    for code, reason in report.coverage.skipped.items():
        groups.setdefault(reason, []).append(code)
    return [
        (", ".join(codes) if len(codes) <= 8 else f"{len(codes)} checks", reason)
        for reason, codes in groups.items()
    ]
