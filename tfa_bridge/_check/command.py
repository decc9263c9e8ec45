"""`tfa-bridge check`: its arguments, its output and its exit status."""

from __future__ import annotations

import argparse
import ast
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from .isolation.parent import check_in_child
from .report.machine import Result, Unloadable, as_github, as_json, as_junit
from .report.model import failing
from .report.text import as_text, defuse
from .report.words import printable
from .rules.table import CODES, known_codes
from .running.settings import Settings
from .running.targets import LoadError

_FORMATS: dict[str, Callable[[Sequence[Result], bool], str]] = {
    "json": as_json,
    "junit": partial(as_junit, codes=CODES),
    "github": as_github,
}
_BAR_WIDTH = 30


def add_arguments(check: argparse.ArgumentParser) -> None:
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


def run(arguments: argparse.Namespace) -> int:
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
