"""`tfa-bridge train`. TensorFlow loads only once the arguments have been found right."""

import argparse
import sys
import traceback
from pathlib import Path
from typing import Any

from .._check.command import name_and_value
from .._check.project import tool_table
from .._check.report.words import nearest
from .._sources.tracebacks import is_library, users_frame
from .settings import AGENTS, read_settings

# Each key of [tool.tfa-bridge.train] is a flag's name, with the types that its value may have.
_KEYS: dict[str, tuple[type, ...]] = {
    "target": (str,),
    "agent": (str,),
    "steps": (int, float),
    "folder": (str,),
    "seed": (int,),
    "lanes": (int,),
    "workers": (int, str),
    "max-episode-steps": (int,),
    "bins": (int, list),
    "stack": (int,),
    "normalize": (bool,),
    "env-arg": (dict,),
    "set": (dict,),
}
_TABLE = "[tool.tfa-bridge.train]"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's arguments. One that is left out is None."""
    add = parser.add_argument
    pairs: dict[str, Any] = {"action": "append", "type": name_and_value, "metavar": "NAME=VALUE"}
    add("target", nargs="?", help="an id, module:Name or file.py:Name")
    add("--agent", type=str.lower, choices=("auto", *AGENTS), help="default: auto")
    add("--steps", type=float, metavar="N", help="env steps in all, such as 200000 or 2e5")
    add("--folder", help="gets logs, checkpoints and the best policy; a run there is resumed")
    add("--seed", type=int, help="default: a random one")
    add("--lanes", type=int, metavar="N", help="how many envs step together")
    add("--workers", type=_count_or_word, metavar="N", help="processes for the lanes, or auto")
    add("--max-episode-steps", type=int, metavar="N", help="a time limit for each episode")
    add("--bins", type=int, metavar="N", help="values of each continuous element, for dqn and c51")
    add("--stack", type=int, metavar="N", help="how many observations the agent sees at once")
    add("--normalize", action=argparse.BooleanOptionalAction, help="normalise the observations")
    add("--env-arg", **pairs, help="an argument of the env's constructor; may be repeated")
    add("--set", **pairs, help="a setting, such as learning_rate=3e-4; may be repeated")


def run(arguments: argparse.Namespace) -> int:
    """Trains, and gives the exit status: 0, 1 if the run met a fault, or 2 for a wrong call."""
    try:
        options = _options(arguments)
        from .api import train

        if "" not in sys.path:  # as under `python -m`, so that module:Name finds a local module
            sys.path.insert(0, "")
        result = train(**options)
    except KeyboardInterrupt as interrupt:
        if (stopped := getattr(interrupt, "run", None)) and stopped.folder:
            print(f"Saved step {stopped.steps:,}. The same command resumes it.", file=sys.stderr)
        raise
    except (TypeError, ValueError, RuntimeError, OSError) as error:
        frame = users_frame(cause := error.__cause__ or error)
        if error.__cause__ or (frame and not is_library(frame.filename)):  # the env's own fault
            traceback.print_exception(cause)
        print(f"tfa-bridge train: {error}", file=sys.stderr)
        return 1 if isinstance(error, RuntimeError) else 2
    print(f"Finished the {repr(result)[1:-1]}.")
    if result.folder is None:
        print("Nothing was saved. Pass --folder to keep the policy.")
    elif (result.folder / "policy").exists():
        print(f"The best policy is in {result.folder / 'policy'}.")
    return 0


def _count_or_word(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Gives `train`'s arguments. The command line's come before those of pyproject.toml."""
    options = _project_options()
    for key in _KEYS:
        if (value := getattr(arguments, key.replace("-", "_"))) is not None:
            is_table = _KEYS[key] == (dict,)
            options[key] = {**options.get(key, {}), **dict(value)} if is_table else value
    for key, example in (("target", "name one, such as CartPole-v1"), ("steps", "pass --steps")):
        if key not in options:
            raise ValueError(f"no {key} was given: {example}, or set {key} under {_TABLE}.")
    agent = options.get("agent", "auto").lower()
    read_settings(options.get("set"), agent if agent in AGENTS else None)
    names = {"target": "env", "set": "settings", "env-arg": "gym_kwargs"}
    return {names.get(key, key.replace("-", "_")): value for key, value in options.items()}


def _project_options() -> dict[str, Any]:
    file, tool = tool_table(Path.cwd()) or (Path(), {})
    options, place = tool.get("train", {}), f"{file}: {_TABLE}"
    if not isinstance(options, dict):
        raise ValueError(f"{place}: expected a table, found {options!r}.")
    for key, value in options.items():
        if key not in _KEYS:
            raise ValueError(
                f"{place}: unknown key {key!r}.{nearest(key, _KEYS)} Use {', '.join(_KEYS)}; a "
                "setting goes under set, as in set = { gamma = 0.9 }."
            )
        if type(value) not in _KEYS[key]:
            kinds = " or ".join(kind.__name__ for kind in _KEYS[key])
            raise ValueError(f"{place}: {key}: expected {kinds}, found {value!r}.")
    # Paths there start from the file's own folder, wherever the command is run.
    if "folder" in options:
        options["folder"] = str(file.parent / Path(options["folder"]).expanduser())
    where, colon, name = options.get("target", "").rpartition(":")
    if where.endswith(".py"):
        options["target"] = f"{file.parent / Path(where).expanduser()}{colon}{name}"
    return options
