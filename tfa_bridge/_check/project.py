"""A project's settings for the command: `[tool.tfa-bridge]` in pyproject.toml."""

from __future__ import annotations

import fnmatch
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .._sources.targets import split_target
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

    def entries_for(self, target: str) -> list[Options]:
        """The settings of each listed target that is this one, however it is spelt."""
        where, name = split_target(target)
        place = _parts(Path.cwd(), where)

        def is_same(listed_where: str, listed_name: str) -> bool:
            other = _parts(self.folder, listed_where)
            size = min(len(place), len(other))  # a module's parts are the end of its file's
            is_match = not name.isidentifier() and fnmatch.fnmatch(name, listed_name)
            is_there = place[len(place) - size :] == other[len(other) - size :]
            return is_there and (name == listed_name or is_match)

        return [own for listed, own in self.targets if is_same(*split_target(listed))]


def _parts(folder: Path, where: str) -> tuple[str, ...]:
    if not where.endswith(".py"):
        return tuple(filter(None, where.split(".")))
    return tuple(p for p in (folder / where).resolve().with_suffix("").parts if p != "__init__")


def read_project(start: Path, *, needs_targets: bool = True) -> Project:
    """Reads the checker's settings for the folder `start`. Raises ValueError if they are wrong."""
    fix = f"Name a target, or list targets under [tool.{_TABLE}] in pyproject.toml."
    if (found := tool_table(start)) is None:
        if needs_targets:
            raise ValueError(f"no target was given, and no pyproject.toml here has any. {fix}")
        return Project()
    file, table = found
    table.pop("train", None)  # the other command's
    place = f"{file}: [tool.{_TABLE}]"
    options = _read_table(table, {**_EACH_TARGET, **_WHOLE_RUN}, place)
    entries = enumerate(options.pop("targets", ()), 1)
    targets = [_read_target(entry, f"{place} target {n}") for n, entry in entries]
    if needs_targets and not targets:
        raise ValueError(f"{place} has no targets. {fix}")
    return Project(file.parent, options, targets)


def tool_table(start: Path) -> tuple[Path, dict[str, Any]] | None:
    """The nearest pyproject.toml with a [tool.tfa-bridge], in `start` or above, and that table."""
    for file in filter(Path.is_file, (up / "pyproject.toml" for up in (start, *start.parents))):
        try:
            tools = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool", {})
        except UnicodeDecodeError as error:
            raise ValueError(f"{file}: {error}. Save it as UTF-8, as TOML requires.") from None
        except tomllib.TOMLDecodeError as error:
            raise ValueError(f"{file}: {error}") from None
        for name, table in tools.items() if isinstance(tools, dict) else ():
            if name == _TABLE and isinstance(table, dict):
                return file, table
            if name.lower().replace("_", "-") == _TABLE:
                raise ValueError(f"{file}: expected the table [tool.{_TABLE}], found tool.{name}.")
    return None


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
