"""Reports for machines: JSON, JUnit XML and GitHub annotations."""

import json
import math
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from . import Finding, Report, words
from .text import defuse, finding_lines
from .words import failing, printable

SCHEMA_VERSION = 1
_TOTALS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


class Unloadable(NamedTuple):
    """Stands in for the report of a target that could not be loaded."""

    target: str
    reason: str


Result = Report | Unloadable


def plain(value: Any) -> Any:
    """Converts a value to the types that strict JSON has."""
    if is_dataclass(value) and type(value).__module__.startswith("tfa_bridge"):
        names = [field.name for field in fields(value) if not field.name.startswith("_")]
        return {name: plain(getattr(value, name)) for name in names}
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if value is None or type(value) in (str, int, float, bool) else repr(value)


def as_json(results: Sequence[Result], strict: bool) -> str:
    """The results as one JSON document."""

    def entry(result: Result) -> dict[str, Any]:
        if isinstance(result, Unloadable):
            target, reason = result
            return {"target": target, "ok": False, "load_error": reason, "findings": []}
        return {"target": result.target, "ok": not failing(result, strict), **plain(result)}

    reports = [entry(result) for result in results]
    ok = all(report["ok"] for report in reports)
    return json.dumps({"schema_version": SCHEMA_VERSION, "ok": ok, "reports": reports}, indent=2)


def as_junit(results: Sequence[Result], strict: bool, codes: Sequence[str]) -> str:
    """The results as JUnit XML: a suite for each target, and a case for each code."""
    root = ElementTree.Element("testsuites", name="tfa-bridge check")
    for result in results:
        target = printable(result.target)
        suite = ElementTree.SubElement(root, "testsuite", name=target)
        if isinstance(result, Unloadable):
            case = ElementTree.SubElement(suite, "testcase", classname=target, name="load")
            ElementTree.SubElement(case, "error", message=printable(result.reason))
        else:
            for code in codes:
                _add_case(suite, result, code, strict)
            if unused := words.unused_ignores(result):
                ElementTree.SubElement(suite, "system-out").text = "\n".join(map(printable, unused))
    for element in (root, *root):
        for name, tag in _TOTALS.items():
            element.set(name, str(len(list(element.iter(tag)))))
    del root.attrib["skipped"]  # Jenkins' schema allows it on a suite only
    ElementTree.indent(root)
    # ASCII with character references is right whatever the encoding of the output.
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root).decode()


def _add_case(suite: ElementTree.Element, report: Report, code: str, strict: bool) -> None:
    case = ElementTree.SubElement(suite, "testcase", classname=printable(report.target), name=code)
    findings = [finding for finding in report.findings if finding.code == code]
    text = "\n\n".join("\n".join(finding_lines(f, f.severity)) for f in findings)
    if failed := [finding for finding in failing(report, strict) if finding.code == code]:
        message = printable(f"{failed[0].path}: {failed[0].message}".removeprefix(": "))
        failure = ElementTree.SubElement(case, "failure", type=failed[0].severity, message=message)
        failure.text = text
    elif findings:
        ElementTree.SubElement(case, "system-out").text = text
    elif code in report.coverage.skipped:
        ElementTree.SubElement(case, "skipped", message=printable(report.coverage.skipped[code]))


def as_github(results: Sequence[Result], strict: bool) -> str:
    """The results as GitHub's workflow commands: an annotation for each finding."""
    lines = []
    for result in results:
        if isinstance(result, Unloadable):
            title = f"{result.target}: cannot be loaded"
            lines.append(_annotation("error", {"title": title}, result.reason))
            continue
        for finding in result.findings:
            level = "error" if finding in failing(result, strict) else finding.severity
            title = f"{result.target}: {finding.code}"
            place = _place(result.target, finding)
            properties = {
                **place,
                "title": title,
                **({} if place else _module_place(result.target)),
            }
            text = "\n".join(finding_lines(finding, finding.severity))
            lines.append(_annotation("notice" if level == "note" else level, properties, text))
        for text in words.unused_ignores(result):
            lines.append(_annotation("notice", {"title": f"{result.target}: ignore"}, text))
        verdict = words.verdict(result, strict)
        lines.append(defuse(f"{verdict} {printable(result.target)}: {words.tally(result)}"))
    return "\n".join(lines)


def _place(target: str, finding: Finding) -> dict[str, str]:
    """The finding's file and line, or else the file that the target names."""
    if (place := _in_repository(finding.file or "")) and finding.line:
        return {**place, "line": str(finding.line)}
    return place or _in_repository(target.rpartition(":")[0])


def _module_place(target: str) -> dict[str, str]:
    """The file of a target's module. It is looked up, since only a child may import it."""
    parts = target.rpartition(":")[0].split(".")
    if not all(part.isidentifier() for part in parts):
        return {}
    stems = (os.path.join(folder, *parts) for folder in (".", *sys.path))
    files = (stem + ending for stem in stems for ending in ("/__init__.py", ".py"))
    return _in_repository(next(filter(os.path.isfile, files), ""))


def _in_repository(name: str) -> dict[str, str]:
    """Names a file from the repository's root, as GitHub needs, if it is the project's own."""
    root = Path(os.environ.get("GITHUB_WORKSPACE") or ".").resolve()
    file = Path(os.path.expanduser(name)).resolve()
    is_own = file.is_file() and file.is_relative_to(root) and "site-packages" not in file.parts
    return {"file": file.relative_to(root).as_posix()} if is_own else {}


def _annotation(level: str, properties: Mapping[str, str], text: str) -> str:
    def escape(value: str, special: str) -> str:
        return "".join(f"%{ord(c):02X}" if c in special else c for c in value)

    settings = ",".join(f"{k}={escape(printable(v), '%:,')}" for k, v in properties.items())
    body = "\n".join(map(printable, text.split("\n")))
    return f"::{level} {settings}::" + escape(body, "%\n").replace("##[", "## [")
