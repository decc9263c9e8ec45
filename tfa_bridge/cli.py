"""The `tfa-bridge` command."""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Sequence

from . import __version__
from ._check import command as check_command
from ._compat.doctor import diagnose

__all__: list[str] = []


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if arguments.command == "check":
            return check_command.run(arguments)
        text, usable = diagnose()
        print(text)
        return 0 if usable else 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tfa-bridge", description="Gym and Gymnasium environments in TF-Agents."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="show versions, known conflicts and their cures")
    check = commands.add_parser(
        "check",
        help="run envs, print their specs and report their faults",
        description="Runs each env, prints its specs and reports its faults.",
        epilog="Exit status: 0 if all pass, 1 for findings, 2 for a wrong call or a target that "
        "cannot be loaded.",
    )
    check_command.add_arguments(check)
    return parser
