"""What the command is to do, from its flags and the project's settings. Flags win."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple

from .project import Options, Project
from .report.words import known_codes, nearest
from .rules.table import CODES
from .settings import Settings

FORMATS = ("text", "json", "junit", "github")


class Job(NamedTuple):
    """One target, or one pattern of ids, with its settings."""

    target: str
    settings: Settings
    own_ignores: frozenset[str]  # those that are not for all targets
    source: int  # the number of the entry, which as a pattern may give several jobs


@dataclass(frozen=True)
class Plan:
    """The jobs, and the settings that apply to the whole run."""

    jobs: list[Job]
    side_by_side: int
    strict: bool
    format: str
    output: Path | None
    tests_folder: Path | None
    shared_ignores: frozenset[str]  # the project's, which may be for targets that are left out


def make_plan(targets: list[str], flags: Options, project: Project) -> Plan:
    """Combines the flags that were given with the project's settings. Raises ValueError."""
    options = {**project.options, **flags}
    if (chosen := options.get("format", "text")) not in FORMATS:
        advice = nearest(chosen, FORMATS)
        raise ValueError(f"format: expected one of {', '.join(FORMATS)}, found {chosen!r}.{advice}")
    if (side_by_side := options.get("jobs", 1)) < 1:
        raise ValueError(f"jobs: expected a whole number, 1 or more, found {side_by_side}.")

    def path(name: str) -> Path | None:
        base = Path.cwd() if name in flags else project.folder
        return base / os.path.expanduser(options[name]) if name in options else None

    entries = [(target, project.options, own) for target, own in project.targets]
    if targets:
        entries = [entry for target in targets for entry in _named(target, project)]
    jobs = [
        Job(target, _settings(common, own, flags), _codes(own.get("ignore", ())), number)
        for number, (target, common, own) in enumerate(entries)
    ]
    ignored = frozenset[str]().union(*(job.settings.ignore for job in jobs if targets))
    shared = ignored - _codes(flags.get("ignore", ()))
    strict = options.get("strict", False)
    return Plan(jobs, side_by_side, strict, chosen, path("output"), path("write_tests"), shared)


def _named(target: str, project: Project) -> list[tuple[str, Options, Options]]:
    """A target of the command line, with the project's settings and each set of its own."""
    if (listed := project.entries_for(target)) or not project.targets:
        return [(target, project.options, own) for own in listed or [{}]]
    return [(target, {**project.options, "env_arg": {}}, {})]  # those are for other envs


def _settings(*layers: Options) -> Settings:
    """Merges layers of options, of which a later one wins.

    Lists of codes add up, and env arguments are replaced one by one.
    """
    values: Options = {"env_kwargs": {}}
    ignore = fail_on = frozenset[str]()
    for layer in layers:
        values["env_kwargs"].update(layer.get("env_arg", {}))
        values.update({f.name: layer[f.name] for f in fields(Settings) if f.name in layer})
        failing = known_codes("fail-on", _codes(layer.get("fail_on", ())), CODES)
        ignored = known_codes("ignore", _codes(layer.get("ignore", ())), CODES, paths=True)
        ignore, fail_on = (ignore - failing) | ignored, fail_on | failing
    return Settings(**{**values, "ignore": ignore, "fail_on": fail_on})


def _codes(entries: Iterable[str]) -> frozenset[str]:
    """Splits at the commas between entries, but not at one inside a path."""
    codes = "|".join(CODES)
    return frozenset(
        part.strip()
        for entry in entries
        for part in re.split(rf",(?=\s*(?:{codes})(?:[:,]|$))" if ":" in entry else ",", entry)
    )
