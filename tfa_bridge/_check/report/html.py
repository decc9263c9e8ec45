"""The report in a notebook. Colours are translucent, so that light and dark themes both work."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

from . import words

if TYPE_CHECKING:
    from . import Finding, LeafSummary, Report, Spread

_TINTS = {"error": "220,50,47", "warning": "230,160,0", "note": "38,139,210", "ok": "40,160,70"}
_CELL = "text-align:left;vertical-align:top;padding:4px 10px;border-bottom:1px solid #8884"


def _text(value: object) -> str:
    # Jupyter would typeset whatever stands between two dollar signs.
    return escape(words.printable(value)).replace("$", "<span>$</span>")


def _prose(text: str) -> str:
    """Escapes a sentence, and sets what stands between backticks as code."""
    return re.sub("`([^`]+)`", r"<code>\1</code>", _text(text))


def _badge(label: str, tint: str) -> str:
    style = f"background:rgba({_TINTS[tint]},.25);padding:1px 6px;border-radius:4px;font-weight:600"
    return f'<span style="{style}">{label}</span>'


def _table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        inside = "".join(f'<{tag} style="{_CELL}">{cell}</{tag}>' for cell in cells)
        return f"<tr>{inside}</tr>"

    head, body = row("th", headings), "".join(row("td", cells) for cells in rows)
    style = "border-collapse:collapse;margin:8px 0;table-layout:auto"
    return f'<table style="{style}"><thead>{head}</thead><tbody>{body}</tbody></table>'


def as_html(report: Report) -> str:
    """The whole report as HTML, with no script and no style sheet."""
    verdict = _badge("OK", "ok") if report.ok else _badge("FAILED", "error")
    parts = [f"<p><b>{_text(report.target)}</b> {verdict} {_text(words.tally(report))}</p>"]
    if report.findings:
        parts.append(_table(("", "Code", "Where", "Finding"), map(_finding_row, report.findings)))
    if report.specs:
        rows = (row for spec in report.specs for row in _spec_rows(spec))
        parts.append(_table(("Spec", "Shape", "Dtype", "Declared bounds", "Seen range"), rows))
    if report.ranges:
        plots = "".join(_plot(*item) for item in report.ranges.items())
        parts.append(f'<div style="display:flex;flex-wrap:wrap;gap:12px 32px">{plots}</div>')
    notes = words.unused_ignores(report)
    notes += [f"Agents that {what}: {text}" for what, text in words.agents_by_fit(report)]
    parts.append(f'<p style="opacity:.75">{"<br>".join(map(_prose, notes))}</p>')
    if skipped := words.skipped_by_reason(report):
        rows = (
            [" ".join(f"<code>{code}</code>" for code in codes), _text(reason)]
            for reason, codes in skipped.items()
        )
        total = sum(map(len, skipped.values()))
        summary = f"<summary>{words.count(total, 'check')} skipped</summary>"
        parts.append(f"<details>{summary}{_table(('Checks', 'Why'), rows)}</details>")
    return f"<div>{''.join(parts)}</div>"


def _finding_row(finding: Finding) -> list[str]:
    where = f"<code>{_text(finding.path)}</code><br>" if finding.path else ""
    text = f"{_prose(finding.message)}<br><b>Fix:</b> {_prose(finding.hint)}"
    if finding._frame is not None:
        source = f"data:image/png;base64,{base64.b64encode(finding._frame).decode()}"
        style = "display:block;margin:6px 0;border:1px solid #8884"
        label = "The last frame of the replay"
        text += f'<img src="{source}" alt="{label}" title="{label}" style="{style}">'
    if finding.reproducer is not None:
        code = escape("\n".join(map(words.printable, finding.reproducer.code.split("\n"))))
        code = f'<pre style="white-space:pre-wrap;max-height:30em;overflow:auto">{code}</pre>'
        heading = words.replay_heading(finding.reproducer.reproduced).capitalize()
        text += f"<details><summary>{heading}</summary>{code}</details>"
    return [
        _badge(finding.severity, finding.severity),
        f'<code style="white-space:nowrap">{finding.code}</code>',
        where + _text(words.occurrence(finding)),
        text,
    ]


def _plot(name: str, spread: Spread) -> str:
    """A histogram of plain boxes, since Jupyter strips SVG from a notebook that is not trusted."""
    bars = "".join(
        f'<div title="{share:.1%}" style="width:{100 / len(spread.shares):.2f}%;max-width:24px;'
        f"height:{max(round(48 * share / max(spread.shares)), 2 if share else 0)}px;"
        f'margin:0 1px;background:rgba({_TINTS["note"]},.7)"></div>'
        for share in spread.shares
    )
    ends = dict.fromkeys(map(words.number, (spread.low, spread.high)))
    row = f"display:flex;justify-content:{'space-between' if len(ends) > 1 else 'center'}"
    summary = f"{words.count(spread.count, 'value')}, mean {words.number(spread.mean)}"
    axis = "align-items:flex-end;height:52px;border-bottom:1px solid #888"
    return (
        f'<div style="width:220px;font-size:90%"><b>{name.capitalize()}</b><br>'
        f'<span style="opacity:.75">{summary}</span>'
        f'<div style="{row};{axis}">{bars}</div>'
        f'<div style="{row}">{"".join(f"<span>{end}</span>" for end in ends)}</div></div>'
    )


def _spec_rows(spec: LeafSummary) -> list[list[str]]:
    rows = []
    for i, bounds in enumerate(spec.bounds):
        seen = words.span(spec.seen[i]) if spec.seen else ""
        if spec.seen and not bounds[0] <= spec.seen[i][0] <= spec.seen[i][1] <= bounds[1]:
            seen = _badge(seen, "error")
        name = f"<code>{_text(spec.path)}{f'[{i}]' if len(spec.bounds) > 1 else ''}</code>"
        kind = [str(spec.shape), _text(spec.dtype)] if i == 0 else ["", ""]
        rows.append([name, *kind, words.span(bounds), seen])
    return rows
