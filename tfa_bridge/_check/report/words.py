"""The verdict, and the phrases that the formats and the messages share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from ..._agents.rules import WITH_BINS
from ..._options import suggest
from ..._spaces.rewards import FLOAT32_MAX

if TYPE_CHECKING:
    from . import Finding, Report

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


def failing(report: Report, strict: bool) -> list[Finding]:
    """The findings that make the report fail."""
    severities = ("error", "warning") if strict else ("error",)
    return [f for f in report.findings if f.severity in severities or f.code in report.fail_on]


def verdict(report: Report, strict: bool) -> str:
    """The word "FAILED" or "OK"."""
    return "FAILED" if failing(report, strict) else "OK"


def require_codes(option: str, given: Iterable[str], codes: Sequence[str]) -> None:
    """Raises ValueError unless each code that a user gave for `option` is known."""
    for code in sorted(set(given).difference(codes), key=str):
        raise ValueError(f"{option}: no such code as {code!r}.{suggest(str(code), codes)}")


def printable(text: object) -> str:
    """Spells out control characters, so that none can move a cursor or break XML."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def count(number: int, noun: str) -> str:
    """A number with its noun, such as "1 step" or "2,000 steps"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def number(value: Any) -> str:
    """A number in four digits. The limit of float32 stands for infinity."""
    if not isinstance(value, float):
        return str(int(value))
    return f"{value * float('inf') if abs(value) >= FLOAT32_MAX else value:.4g}"


def span(pair: tuple[Any, Any]) -> str:
    """A range, such as "[0, 1.5]"."""
    return f"[{number(pair[0])}, {number(pair[1])}]"


def tally(report: Report) -> str:
    """How many findings there are, in how much play."""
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
    """When a finding was first seen, and how often."""
    call = f"step {finding.step}" if finding.step else "reset"
    first = [] if finding.step is None else [f"episode {finding.episode}, {call}"]
    return ", ".join(first + [f"{finding.count:,} times"] * (finding.count > 1))


def replay_heading(reproduced: bool | None) -> str:
    """The heading of a reproducer, which says so if it is not known to show the fault."""
    if reproduced is None:
        return "replay (it was not run, so it may not show the fault)"
    return "replay" if reproduced else "replay (it did not reproduce the fault when it was run)"


def unused_ignores(report: Report) -> list[str]:
    """A line for each entry of `ignore` that matched nothing."""
    return [f"ignore {entry} matched nothing: remove it" for entry in report.unused_ignores]


def agents_by_fit(report: Report) -> list[tuple[str, str]]:
    """(How they fit, which agents) for each group. Those that cannot are grouped by the reason."""
    groups: dict[tuple[str, str], list[str]] = {("fit as is", ""): [], ("fit after adapt", ""): []}
    for agent, (fit, detail) in report.agents.items():
        reason = detail.replace(f" {agent} ", " such an agent ").removesuffix(".")
        group = ("cannot fit", f" ({reason})") if fit == "no" else (f"fit {fit}", "")
        groups.setdefault(group, []).append(agent + " (with bins=)" * (detail == WITH_BINS))
    return [(fit, ", ".join(agents) + reason) for (fit, reason), agents in groups.items() if agents]


def skipped_by_reason(report: Report) -> dict[str, list[str]]:
    """The codes of the skipped checks, under their reasons."""
    groups: dict[str, list[str]] = {}
    for code, reason in report.coverage.skipped.items():
        if code != "last-step":  # it is no code, and only programs read it
            groups.setdefault(reason, []).append(code)
    return groups
