"""The `tfa-bridge` command. Each subcommand is a module here, with a `main` of its own."""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence

from .. import __version__

_COMMANDS = {
    "check": "run envs, print their specs and report their faults",
    "train": "train a stock agent on an env",
    "evaluate": "play a saved run's policy, and print its mean return",
    "export": "write a saved run's policy as a SavedModel, or for ONNX Runtime or LiteRT",
    "run": "run a TF-Agents program unedited, with the repairs and the bridge's suites",
    "doctor": "show versions, known conflicts and their fixes",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with these arguments, or with `sys.argv`, and returns its exit status."""
    words = sys.argv[1:] if argv is None else list(argv)
    parser = argparse.ArgumentParser(
        prog="tfa-bridge", description="Gym and Gymnasium environments in TF-Agents."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    name = parser.parse_args(words[:1]).command
    # Only this one: `doctor` must work in a broken install, and a program may set up NumPy itself.
    command = importlib.import_module(f".{name}", __name__)
    if name == "run":  # the streams and Ctrl-C are the program's
        return int(command.main(words[1:]))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(command.main(words[1:]))
    except KeyboardInterrupt:
        return 130
