"""The report in a terminal, and in a failed test."""

from __future__ import annotations

import re
import textwrap

from . import words
from .model import Finding, LeafSummary, ReportData, failing
from .words import printable

_WIDTH = 100
_MOST_SPECS = 24
_COLOURS = {"error": "1;31", "warning": "1;33", "note": "36", "FAILED": "1;31", "OK": "1;32"}


def as_text(report: ReportData, *, strict: bool = False, colour: bool = False) -> str:
    def paint(word: str) -> str:
        return f"\x1b[{_COLOURS[word]}m{word}\x1b[0m" if colour else word

    verdict = "FAILED" if failing(report, strict) else "OK"
    blocks = [[f"{printable(report.target)}: {paint(verdict)}, {words.tally(report)}"]]
    blocks += [finding_lines(finding, paint(finding.severity)) for finding in report.findings]
    blocks.append(_spec_lines(report.specs))
    blocks.append([f"{name:<14}  {text}" for name, text in words.ranges(report)])
    notes = words.unused_ignores(report)
    notes += [f"agents that {what}: {text}" for what, text in words.agents_by_fit(report)]
    notes += [f"skipped {codes}: {reason}" for codes, reason in words.skipped_by_reason(report)]
    blocks.append([line for note in notes for line in _wrap(note, "")])
    return defuse("\n\n".join("\n".join(block) for block in blocks if block))


def defuse(text: str) -> str:
    """CI runners obey log lines that start with "::" or hold "##[": the user's text must not."""
    return re.sub(r"(?m)^(\s*):(?=:)", r"\1: ", text).replace("##[", "## [")


def finding_lines(finding: Finding, severity: str) -> list[str]:
    place = f" at {printable(finding.path)}" if finding.path else ""
    when = f" ({words.occurrence(finding)})" if words.occurrence(finding) else ""
    lines = [f"{severity} {finding.code}{place}{when}", *_wrap(finding.message, "  ")]
    lines += _wrap(f"fix: {finding.hint}", "  ")
    if replay := words.replay_lines(finding):
        lines += [f"  {words.replay_heading(finding)}:", *(f"    {line}" for line in replay)]
    return lines


def _wrap(text: str, indent: str) -> list[str]:
    wrapper = textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False)
    wrapper.initial_indent, wrapper.subsequent_indent = indent, f"{indent}  "
    return wrapper.wrap(printable(text))


def _spec_lines(specs: list[LeafSummary]) -> list[str]:
    if not specs:
        return []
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
