"""Which targets `check` runs, and with what settings. Flags win over the project's."""

import fnmatch
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from .._check.api import read_codes
from .._check.settings import Settings
from .._options import Options, option
from .._sources.targets import split_target
from .flags import Values, flagged, merge
from .project import Table


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    """The options that hold for all targets together."""

    strict: bool = option(False, "Whether warnings fail too.", flag="--strict")
    jobs: int = option(1, "How many targets to check side by side.", least=1, flag="-j --jobs N")
    format: Literal["text", "json", "junit", "github"] = option(
        "text", "One of text, json, junit and github.", flag="--format FORMAT"
    )
    output: Path | None = option(
        None, "Gets that format, while the terminal gets text.", flag="-o --output FILE"
    )
    write_tests: Path | None = option(
        None, "Gets a pytest file for each finding.", flag="--write-tests FOLDER"
    )


FLAGS = flagged(Settings, RunOptions)


class Job(NamedTuple):
    """One target, or one pattern of ids, with its settings."""

    target: str
    settings: Settings
    # For each entry of `ignore`, the number of the listed target that it is for, or 0 for all.
    # An entry is left out if it may be for targets that this run does not check.
    ignore_owners: dict[str, int]


class Project:
    """The project's settings for all targets, and each listed target with its own."""

    def __init__(self, table: Table) -> None:
        self._folder, self.listed = table.folder, list[tuple[str, Values]]()
        self.common = table.read(FLAGS, "targets", "train")
        if not isinstance(entries := table.entries.get("targets", []), list):
            raise ValueError(f"{table.place}: targets: expected a list, found {entries!r}.")
        fix = f"{', '.join(flagged(RunOptions))} are for all targets: put them beside targets."
        for number, entry in enumerate(entries, 1):
            keys = entry if isinstance(entry, dict) else {"target": entry}
            own = Table(keys, f"{table.place} target {number}", table.folder)
            values = own.read(flagged(Settings), "target", fix=fix)
            self.listed.append((own.target(), values))

    def listed_jobs(self, flags: Values) -> list[Job]:
        """Gives a job for each listed target."""
        jobs = []
        for number, (target, own) in enumerate(self.listed, 1):
            settings = _settings(self.common, own, flags)
            owners = {entry: number * (entry in own.get("ignore", ())) for entry in settings.ignore}
            jobs.append(Job(target, settings, owners))
        return jobs

    def named_jobs(self, target: str, flags: Values) -> list[Job]:
        """Gives the jobs for a target of the command line: one for each time that it is listed."""
        common, entries = self.common, self.entries_for(target)
        if self.listed and not entries:  # the project's env arguments are for other envs
            common = common | {"env_kwargs": {}}
        owners = dict.fromkeys(flags.get("ignore", ()), 0)
        return [Job(target, _settings(common, own, flags), owners) for own in entries or [{}]]

    def entries_for(self, target: str) -> list[Values]:
        """Gives the settings of each listed target that is this one, however it is spelt."""
        where, name = split_target(target)
        place = _parts(Path.cwd(), where)

        def is_same(listed_where: str, listed_name: str) -> bool:
            other = _parts(self._folder, listed_where)
            size = min(len(place), len(other))  # a module's parts are the end of its file's
            is_match = not name.isidentifier() and fnmatch.fnmatch(name, listed_name)
            is_there = place[len(place) - size :] == other[len(other) - size :]
            return is_there and (name == listed_name or is_match)

        return [own for listed, own in self.listed if is_same(*split_target(listed))]


def _parts(folder: Path, where: str) -> tuple[str, ...]:
    if not where.endswith(".py"):
        return tuple(filter(None, where.split(".")))
    return tuple(p for p in (folder / where).resolve().with_suffix("").parts if p != "__init__")


def _settings(*layers: Values) -> Settings:
    """Joins layers of options. Codes add up, and one that is to fail is no longer ignored."""
    ignore = fail_on = frozenset[str]()
    for layer in layers:
        failing = layer.get("fail_on", frozenset())
        ignore, fail_on = (ignore - failing) | layer.get("ignore", set()), fail_on | failing
    values = merge(*layers, by_entry=("env_kwargs",))
    return read_codes(Settings.of(values, ignore=ignore, fail_on=fail_on))
