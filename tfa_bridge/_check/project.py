"""A project's settings for the command: `[tool.tfa-bridge]` in pyproject.toml."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .report.words import nearest

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_TABLE = "tfa-bridge"


class _Kind(NamedTuple):
    types: tuple[type, ...]
    words: str


_WHOLE = _Kind((int,), "a whole number")
_SECONDS = _Kind((int, float), "a number of seconds")
_FLAG = _Kind((bool,), "true or false, without quotes")
_TEXT = _Kind((str,), "a string")
_TEXTS = _Kind((list, str), "a list of strings")

# Each key is the name of the command's flag.
_EACH_TARGET = {
    "env-arg": _Kind((dict,), "a table, such as { size = 8 }"),
    "ignore": _TEXTS,
    "fail-on": _TEXTS,
    "seed": _WHOLE,
    "steps": _WHOLE,
    "step-timeout": _SECONDS,
    "max-seconds": _SECONDS,
    "max-size": _Kind((int, dict), "a whole number, or a table of them by path"),
    "tf": _FLAG,
    "no-tf": _FLAG,
}
_WHOLE_RUN = {
    "targets": _Kind((list,), "a list of targets"),
    "strict": _FLAG,
    "format": _TEXT,
    "output": _TEXT,
    "write-tests": _TEXT,
    "jobs": _WHOLE,
}

Options = dict[str, Any]  # by the flag's name, with underscores


@dataclass(frozen=True)
class Project:
    """The settings in a project's folder: those for all targets, and each target with its own."""

    folder: Path = field(default_factory=Path)
    options: Options = field(default_factory=dict)
    targets: list[tuple[str, Options]] = field(default_factory=list)


def read_project(start: Path) -> Project:
    """Reads the nearest pyproject.toml, in `start` or above. Raises ValueError if it is wrong."""
    files = (folder / "pyproject.toml" for folder in (start, *start.parents))
    fix = f"Name a target, or list targets under [tool.{_TABLE}] in pyproject.toml."
    if (file := next(filter(Path.is_file, files), None)) is None:
        raise ValueError(f"no target was given, and there is no pyproject.toml here. {fix}")
    try:
        tools = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool", {})
    except UnicodeDecodeError as error:
        raise ValueError(f"{file}: {error}. Save it as UTF-8, as TOML requires.") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{file}: {error}") from None
    if not isinstance(tools, dict) or not isinstance(tools.get(_TABLE), dict):
        near = [name for name in tools if str(name).lower().replace("_", "-") == _TABLE]
        found = f", only [tool.{near[0]}]" if near else ""
        raise ValueError(f"{file} has no table [tool.{_TABLE}]{found}. {fix}")
    place = f"{file}: [tool.{_TABLE}]"
    options = _read_table(tools[_TABLE], {**_EACH_TARGET, **_WHOLE_RUN}, place)
    entries = enumerate(options.pop("targets", ()), 1)
    if not (targets := [_read_target(entry, f"{place} target {n}") for n, entry in entries]):
        raise ValueError(f"{place} has no targets. {fix}")
    return Project(file.parent, options, targets)


def _read_target(entry: object, place: str) -> tuple[str, Options]:
    table = entry if isinstance(entry, dict) else {"target": entry}
    options = _read_table(table, {"target": _TEXT, **_EACH_TARGET}, place)
    if not (target := options.pop("target", "").strip()):
        raise ValueError(f'{place}: expected a name, as in target = "my_envs:Room", found none.')
    return target, options


def _read_table(table: Mapping[str, Any], kinds: Mapping[str, _Kind], place: str) -> Options:
    options: Options = {}
    for key, value in table.items():
        if (kind := kinds.get(key)) is None:
            advice = nearest(key, kinds) or f" Use: {', '.join(kinds)}."
            if key in _WHOLE_RUN:
                advice = f" It is for all targets: put it straight under [tool.{_TABLE}]."
            raise ValueError(f"{place}: unknown key {key!r}.{advice}")
        if kind is _TEXTS and isinstance(value, str):
            value = [value]
        if type(value) not in kind.types or (kind is _TEXTS and {*map(type, value)} - {str}):
            raise ValueError(f"{place}: {key}: expected {kind.words}, found {value!r}.")
        if key == "no-tf":
            key, value = "tf", not value
        options[key.replace("-", "_")] = value
    return options
