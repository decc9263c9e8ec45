"""The report in a terminal, and in a failed test."""

from __future__ import annotations

import re
import textwrap
from typing import TYPE_CHECKING

from . import words
from .words import printable

if TYPE_CHECKING:
    from . import Finding, LeafSummary, Report

_WIDTH = 100
_MOST_SPECS = 24
_MOST_NAMED = 8  # skipped checks with one reason
_LONGEST_REPLAY = 8000  # characters
_COLOURS = {"error": "1;31", "warning": "1;33", "note": "36", "FAILED": "1;31", "OK": "1;32"}


def as_text(report: Report, *, strict: bool = False, colour: bool = False) -> str:
    """The whole report as lines of text."""

    def paint(word: str) -> str:
        return f"\x1b[{_COLOURS[word]}m{word}\x1b[0m" if colour else word

    verdict = paint(words.verdict(report, strict))
    notes = words.unused_ignores(report)
    notes += [f"agents that {what}: {text}" for what, text in words.agents_by_fit(report)]
    for reason, codes in words.skipped_by_reason(report).items():
        named = ", ".join(codes) if len(codes) <= _MOST_NAMED else f"{len(codes)} checks"
        notes.append(f"skipped {named}: {reason}")
    blocks = [
        [f"{printable(report.target)}: {verdict}, {words.tally(report)}"],
        *(finding_lines(finding, paint(finding.severity)) for finding in report.findings),
        _spec_lines(report.specs) if report.specs else [],
        [
            f"{name:<14}  {words.span((spread.low, spread.high))}, mean {words.number(spread.mean)}"
            for name, spread in report.ranges.items()
        ],
        [line for note in notes for line in _wrap(note, "")],
    ]
    return defuse("\n\n".join("\n".join(block) for block in blocks if block))


def defuse(text: str) -> str:
    """Breaks up what a CI runner would obey: a line that starts with "::", or holds "##["."""
    return re.sub(r"(?m)^(\s*):(?=:)", r"\1: ", text).replace("##[", "## [")


def finding_lines(finding: Finding, severity: str) -> list[str]:
    """One finding as lines of text. `severity` is its first word, perhaps in colour."""
    place = f" at {printable(finding.path)}" if finding.path else ""
    when = f" ({words.occurrence(finding)})" if words.occurrence(finding) else ""
    lines = [f"{severity} {finding.code}{place}{when}", *_wrap(finding.message, "  ")]
    lines += _wrap(f"fix: {finding.hint}", "  ")
    if reproducer := finding.reproducer:
        code = reproducer.code.split("\n")
        if len(reproducer.code) > _LONGEST_REPLAY:  # a part of it would not run
            code = [
                f"# {len(code):,} lines: see finding.reproducer, --format json or --write-tests"
            ]
        lines += [f"  {words.replay_heading(reproducer.reproduced)}:"]
        lines += [f"    {printable(line)}" for line in code]
    return lines


def _wrap(text: str, indent: str) -> list[str]:
    wrapper = textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False)
    wrapper.initial_indent, wrapper.subsequent_indent = indent, f"{indent}  "
    return wrapper.wrap(printable(text))


def _spec_lines(specs: list[LeafSummary]) -> list[str]:
    shown = specs if len(specs) <= _MOST_SPECS else specs[: _MOST_SPECS - 4] + specs[-4:]
    rows = [("spec", "shape", "dtype", "bounds", "seen")]
    for spec in shown:
        bounds, seen = spec.bounds, spec.seen or []
        if len(set(bounds)) == 1 and seen:
            bounds, seen = bounds[:1], [(min(s[0] for s in seen), max(s[1] for s in seen))]
        head = (printable(spec.path), str(spec.shape), spec.dtype)
        for i, declared in enumerate([*map(words.span, bounds)] or [""]):
            cells = declared, words.span(seen[i]) if seen else ""
            rows.append((*(head if i == 0 else ("", "", "")), *cells))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return lines + [f"... and {len(specs) - len(shown)} more leaves"] * (shown is not specs)
