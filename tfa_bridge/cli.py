"""The `tfa-bridge` command."""

from __future__ import annotations

import argparse
import io
import sys
from collections.abc import Sequence

from . import __version__
from . import _runner as runner
from ._install.native_logs import detach_python_stderr, filtered_native_logs
from ._patching import REPLAY_CHOICES

__all__: list[str] = []


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with these arguments, or with `sys.argv`, and returns its exit status."""
    argv = sys.argv[1:] if argv is None else list(argv)
    # Before all else: the arguments are the program's, and it may wish to set up NumPy itself.
    return _run(argv[1:]) if argv[:1] == ["run"] else _own_command(argv)


def _run(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="tfa-bridge run",
        usage="%(prog)s [--replay STORE] [--fast | --no-fast] (SCRIPT | -m MODULE) [ARGS ...]",
        description="Runs a program as Python would, with Keras 2 selected and under "
        "tfa_bridge.patch(suites=True). The exit status is the program's.",
        allow_abbrev=False,
    )
    parser.add_argument("-m", nargs="?", metavar="MODULE", help="run a module, as python -m does")
    parser.add_argument(
        "--replay",
        choices=REPLAY_CHOICES,
        default="auto",
        help="what `import reverb` gives; auto is Reverb where it is installed, else the "
        "embedded store",
    )
    parser.add_argument(
        "--fast",
        action=argparse.BooleanOptionalAction,
        help="--fast adds XLA and the embedded store, so rounding and random streams may differ; "
        "--no-fast turns off even the speed-ups that keep every number",
    )
    own, program = runner.split(words)
    options = parser.parse_args(own)
    if program is None:
        parser.error("expected a script, or -m and a module")
    return runner.run(program, replay=options.replay, fast=options.fast)


def _own_command(argv: Sequence[str]) -> int:
    from ._check import command as check_command
    from ._install.doctor import diagnose
    from ._patches.repairs import notes
    from ._training import command as train_command

    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if arguments.command == "check":
            return check_command.run(arguments)
        if arguments.command == "train":
            detach_python_stderr()
            with filtered_native_logs():
                return train_command.run(arguments)
        text, usable = diagnose(notes())
        print(text)
        return 0 if usable else 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    from ._check import command as check_command
    from ._training import command as train_command

    parser = argparse.ArgumentParser(
        prog="tfa-bridge", description="Gym and Gymnasium environments in TF-Agents."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("doctor", help="show versions, known conflicts and their fixes")
    commands.add_parser(
        "run", help="run a TF-Agents program unedited, with the repairs and the bridge's suites"
    )
    check = commands.add_parser(
        "check",
        help="run envs, print their specs and report their faults",
        description="Runs each env, prints its specs and reports its faults.",
        epilog="Exit status: 0 if all pass, 1 for findings, 2 for a wrong call or a target that "
        "cannot be loaded.",
    )
    check_command.add_arguments(check)
    train = commands.add_parser(
        "train",
        help="train a stock agent on an env",
        description="Trains one of TF-Agents' own agents. What is left out here is read from "
        "[tool.tfa-bridge.train] in pyproject.toml.",
        epilog="Exit status: 0 when it is done, 1 if the run met a fault, 2 for a wrong call.",
    )
    train_command.add_arguments(train)
    return parser
