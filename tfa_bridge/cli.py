"""The `tfa-bridge` command."""

from __future__ import annotations

import argparse
import ast
import io
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from . import __version__
from ._check.isolation.parent import check_in_child
from ._check.report.machine import Result, Unloadable, as_github, as_json, as_junit
from ._check.report.model import failing
from ._check.report.text import as_text, defuse
from ._check.report.words import printable
from ._check.rules.table import CODES, known_codes
from ._check.running.settings import Settings
from ._check.running.targets import LoadError
from ._compat.doctor import diagnose

__all__: list[str] = []

_FORMATS: dict[str, Callable[[Sequence[Result], bool], str]] = {
    "json": as_json,
    "junit": partial(as_junit, codes=CODES),
    "github": as_github,
}
_BAR_WIDTH = 30


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if arguments.command == "check":
            return _check(arguments)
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
    add = check.add_argument
    add(
        "targets",
        nargs="+",
        metavar="TARGET",
        help="an id, package.module:Name or path/to/env.py:Name",
    )
    add(
        *("-e", "--env-arg"),
        action="append",
        default=[],
        type=_name_and_value,
        metavar="NAME=VALUE",
        help="an argument for the env, as a Python literal or else a string; may be repeated",
    )
    add("--seed", type=int, default=0, help="the same seed gives the same report (default: 0)")
    add(
        "--steps",
        type=int,
        default=Settings.steps,
        metavar="N",
        help="the budget for exploring (default: %(default)s)",
    )
    seconds = partial(add, type=float, metavar="SECONDS")
    seconds(
        "--step-timeout",
        default=Settings.step_timeout,
        help="when a call counts as hung (default: %(default)g)",
    )
    seconds(
        "--max-seconds",
        default=Settings.max_seconds,
        help="cuts the budget for a slow env (default: %(default)g)",
    )
    add(
        "--max-size",
        type=_literal,
        metavar="N",
        help="the size limit for Sequence and Graph spaces",
    )
    add("--no-tf", action="store_true", help="do not import TensorFlow, or run the env under it")
    add("--strict", action="store_true", help="fail on warnings too")
    add(
        "--ignore",
        action="append",
        default=[],
        metavar="CODE",
        help="leave a code out; may be repeated",
    )
    add("--format", choices=("text", *_FORMATS), default="text", help="default: text")
    add("-o", "--output", type=Path, metavar="FILE", help="write that format there, and text here")
    return parser


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        # As strings, "false" and "null" would silently count as true.
        return {"true": True, "false": False, "null": None}.get(text, text)


def _name_and_value(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, such as size=8, found {text!r}")
    return name, _literal(value)


def _check(arguments: argparse.Namespace) -> int:
    try:
        settings = Settings(
            seed=arguments.seed,
            tf=not arguments.no_tf,
            steps=arguments.steps,
            step_timeout=arguments.step_timeout,
            max_seconds=arguments.max_seconds,
            env_kwargs=dict(arguments.env_arg),
            max_size=arguments.max_size,
            ignore=known_codes([code for codes in arguments.ignore for code in codes.split(",")]),
        )
        if arguments.output:  # found out now, and not after the checks
            arguments.output.parent.mkdir(parents=True, exist_ok=True)
            arguments.output.open("a").close()
    except (ValueError, ImportError, OSError) as error:
        print(f"tfa-bridge: {error}", file=sys.stderr)
        return 2

    strict, results = arguments.strict, []
    shows_text = arguments.format == "text" or arguments.output
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for target in arguments.targets:
        results.append(result := _check_one(target, settings))
        if isinstance(result, Unloadable):
            print(_as_text(result, strict), file=sys.stderr)
        elif shows_text:
            print(
                "\n" * (len(results) > 1) + as_text(result, strict=strict, colour=colour),
                flush=True,
            )
    if arguments.format == "text":
        document = "\n\n".join(_as_text(result, strict) for result in results)
    else:
        document = _FORMATS[arguments.format](results, strict)
    if arguments.output:
        arguments.output.write_text(f"{document}\n", encoding="utf-8")
    elif not shows_text:
        print(document)
    return max(2 if isinstance(r, Unloadable) else int(bool(failing(r, strict))) for r in results)


def _as_text(result: Result, strict: bool) -> str:
    if isinstance(result, Unloadable):
        return defuse("\n".join(map(printable, f"tfa-bridge: {result.reason}".split("\n"))))
    return as_text(result, strict=strict)


def _check_one(target: str, settings: Settings) -> Result:
    on_terminal = sys.stderr.isatty()

    def show_progress(share: float) -> None:
        if on_terminal:
            bar = ("#" * round(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
            print(
                f"\r[{bar}] {share:4.0%} {printable(target)[-40:]}",
                end="",
                file=sys.stderr,
                flush=True,
            )

    show_progress(0)
    try:
        return check_in_child(target, settings, show_progress)
    except LoadError as error:
        return Unloadable(target, str(error))
    finally:
        if on_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
