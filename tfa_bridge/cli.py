"""The `tfa-bridge` command."""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Sequence

from . import __version__
from ._compat import runner

__all__: list[str] = []


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    # Before all else: the arguments are the program's, and it may wish to set up NumPy itself.
    if argv[:1] == ["run"] and (program := runner.parse(argv[1:])):
        return runner.run(program)
    return _own_command(argv)


def _own_command(argv: Sequence[str]) -> int:
    from ._check import command as check_command
    from ._compat.doctor import diagnose

    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if arguments.command == "check":
            return check_command.run(arguments)
        if arguments.command == "run":
            arguments.refuse("expected a script, or -m and a module")
        text, usable = diagnose()
        print(text)
        return 0 if usable else 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    from ._check import command as check_command

    parser = argparse.ArgumentParser(
        prog="tfa-bridge", description="Gym and Gymnasium environments in TF-Agents."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="show versions, known conflicts and their cures")
    run = commands.add_parser(
        "run",
        help="run a TF-Agents program unedited, with the repairs and the bridge's suites",
        usage="%(prog)s (SCRIPT | -m MODULE) [ARGS ...]",
        description="Runs a program as Python would, with Keras 2 selected and under "
        "tfa_bridge.patch(suites=True). The exit status is the program's.",
    )
    run.add_argument("-m", nargs="?", metavar="MODULE", help="run a module, as python -m does")
    run.set_defaults(refuse=run.error)
    check = commands.add_parser(
        "check",
        help="run envs, print their specs and report their faults",
        description="Runs each env, prints its specs and reports its faults.",
        epilog="Exit status: 0 if all pass, 1 for findings, 2 for a wrong call or a target that "
        "cannot be loaded.",
    )
    check_command.add_arguments(check)
    return parser
