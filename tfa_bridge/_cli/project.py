"""The commands' settings in pyproject.toml, whose keys are the names of their flags."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .._options import Option, suggest
from .flags import Values

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

TOOL = "tfa-bridge"


class Table(NamedTuple):
    """A table of pyproject.toml. Its paths start at `folder`, and its errors with `place`."""

    entries: dict[str, Any]
    place: str
    folder: Path

    def read(self, options: Mapping[str, Option], *others: str, fix: str = "") -> Values:
        """Checks the table, and gives its options. The keys `others` are left to the caller."""
        # A switch that is on by default has the key of the flag that turns it off.
        known = {"no-" * (each.default is True) + key: each for key, each in options.items()}
        values: Values = {}
        for key, given in self.entries.items():
            if key in known:
                value = _read(known[key], given, f"{self.place}: {key}")
                value = self.folder / value if isinstance(value, Path) else value
                values[known[key].name] = value if key in options else not value
            elif key not in others:
                advice = suggest(key, [*others, *known])
                raise ValueError(f"{self.place}: unknown key {key!r}.{advice} {fix}".rstrip())
        return values

    def target(self) -> str:
        """Gives the target that the table names."""
        if not (isinstance(name := self.entries.get("target"), str) and name.strip()):
            expected = 'a name, as in target = "my_envs:Room"'
            raise ValueError(f"{self.place}: expected {expected}, found {name!r}.")
        return name.strip()


def _read(option: Option, given: Any, place: str) -> Any:
    for name, value in given.items() if isinstance(given, dict) else ():
        if isinstance(value, str) and value.lower() == "false":
            raise ValueError(f"{place}: {name} is a string, and so true. Write {name} = false.")
    if option.type is bool and not isinstance(given, bool):
        raise ValueError(f"{place}: expected true or false, without quotes, found {given!r}.")
    return option.read(given, place)


def find_table(start: Path) -> Table:
    """Finds the nearest [tool.tfa-bridge], in the folder `start` or above. It may be empty."""
    for file in filter(Path.is_file, (up / "pyproject.toml" for up in (start, *start.parents))):
        try:
            tools = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool", {})
        except UnicodeDecodeError as error:
            raise ValueError(f"{file}: {error}. Save it as UTF-8, as TOML requires.") from None
        except tomllib.TOMLDecodeError as error:
            raise ValueError(f"{file}: {error}") from None
        for name, table in tools.items() if isinstance(tools, dict) else ():
            if name == TOOL and isinstance(table, dict):
                return Table(table, f"{file}: [tool.{TOOL}]", file.parent)
            if name.lower().replace("_", "-") == TOOL:
                raise ValueError(f"{file}: expected the table [tool.{TOOL}], found tool.{name}.")
    return Table({}, f"[tool.{TOOL}] in pyproject.toml", start)
