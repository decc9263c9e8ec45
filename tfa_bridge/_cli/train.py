"""`tfa-bridge train`. TensorFlow loads only once the arguments have been found right."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from .._install.native_logs import detach_python_stderr, filtered_native_logs
from .._sources.targets import split_target
from .._training.options import OPTIONS, read_settings
from .flags import Values, add_flags, flagged, merge, read_flags
from .project import TOOL, Table, find_table
from .saved import report_fault

_FLAGS = flagged(*OPTIONS)
_TABLE = f"[tool.{TOOL}.train]"


def main(words: Sequence[str]) -> int:
    """Trains, and gives the exit status."""
    parser = argparse.ArgumentParser(
        "tfa-bridge train",
        description="Trains one of TF-Agents' own agents. What is left out here is read from "
        f"{_TABLE} in pyproject.toml.",
        epilog="Exit status: 0 when it is done, 1 if the run met a fault, 2 for a wrong call.",
    )
    parser.add_argument("target", nargs="?", help="An id, module:Name or file.py:Name.")
    add_flags(parser, _FLAGS)
    arguments = parser.parse_args(words)
    if "" not in sys.path:  # as under `python -m`, so that module:Name finds a local module
        sys.path.insert(0, "")
    detach_python_stderr()
    try:
        target, options = _read(arguments)
        with filtered_native_logs():
            from .. import train

            run = train(target, **options)
    except KeyboardInterrupt as interrupt:
        if (stopped := getattr(interrupt, "run", None)) and stopped.folder:
            print(f"Saved step {stopped.steps:,}. The same command resumes it.", file=sys.stderr)
        raise
    except (TypeError, ValueError, RuntimeError, OSError) as error:
        report_fault("train", error)
        return 1 if isinstance(error, RuntimeError) else 2
    print(f"Finished the {repr(run)[1:-1]}.")
    if run.folder is None:
        print("Nothing was saved. Pass --folder to keep the policy.")
    elif (run.folder / "policy").exists():
        print(f"The best policy is in {run.folder / 'policy'}.")
    return 0


def _read(arguments: argparse.Namespace) -> tuple[str, Values]:
    """Gives the target and the options. The command line's win over the project's."""
    tool = find_table(Path.cwd())
    table = Table(
        tool.entries.get("train", {}), tool.place.replace(f"{TOOL}]", f"{TOOL}.train]"), tool.folder
    )
    if not isinstance(table.entries, dict):
        raise ValueError(f"{table.place}: expected a table, found {table.entries!r}.")
    fix = "A setting goes under set, as in set = { gamma = 0.9 }."
    layers = table.read(_FLAGS, "target", fix=fix), read_flags(arguments, _FLAGS)
    options = merge(*layers, by_entry=("gym_kwargs", "settings"))
    if not (target := arguments.target):
        if "target" not in table.entries:
            raise ValueError(f"no target was given: name one, or set target under {_TABLE}.")
        where, name = split_target(target := table.target())
        target = f"{table.folder / where}:{name}" if where.endswith(".py") else target
    if "steps" not in options:
        raise ValueError(f"no steps were given: pass --steps, or set steps under {_TABLE}.")
    read_settings(options.get("settings") or {}, options.get("agent", "auto"))
    return target, options
