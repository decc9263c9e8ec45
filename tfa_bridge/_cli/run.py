"""`tfa-bridge run`: a program as Python would run it, patched as soon as it imports TF-Agents.

Nothing heavy is imported beforehand, so the variables that a program sets for TensorFlow work.
"""

from __future__ import annotations

import argparse
import builtins
import os
import pkgutil
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from types import ModuleType
from typing import Any, NamedTuple

from .._patching import REPLAY_CHOICES, patch_on_import, with_choices

_kept: list[object] = []  # what must live as long as the program does


class Program(NamedTuple):
    """A script or a module, and the arguments that it gets."""

    name: str
    is_module: bool
    arguments: Sequence[str]


def main(words: Sequence[str]) -> int:
    """Runs the program that the words name, and gives its exit status."""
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
    own, program = split(words)
    options = parser.parse_args(own)
    if program is None:
        parser.error("expected a script, or -m and a module")
    return run(program, replay=options.replay, fast=options.fast)


def split(words: Sequence[str]) -> tuple[Sequence[str], Program | None]:
    """Splits the words after `run` into its own options and the program, if they name one."""
    for place in range(len(words)):
        match words[place:]:
            case ["-m", name, *arguments]:
                return words[:place], Program(name, True, arguments)
            case ["--", name, *arguments]:
                return words[:place], Program(name, False, arguments)
            case [name, *arguments] if name.startswith("-m") and name != "-m":
                return words[:place], Program(name[2:], True, arguments)
            case [name, *arguments] if name[:1] != "-" and "--replay" not in words[:place][-1:]:
                return words[:place], Program(name, False, arguments)
    return words, None


def run(program: Program, *, replay: str = "auto", fast: bool | None = None) -> int:
    """Runs the program under `patch(suites=True)` with these options, and returns its status."""
    if not program.is_module and not os.path.exists(program.name):
        print(f"tfa-bridge run: can't open file {program.name!r}: no such file", file=sys.stderr)
        return 2
    _kept.append(sys.modules["__main__"])
    patch_on_import(with_choices(suites=True, replay=replay, fast=fast))
    try:
        _execute(program)
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0


def _execute(program: Program) -> None:
    # For good, unlike in `runpy.run_path`: threads, exit handlers and pickle look there later.
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]  # what Python calls
    sys.argv[:] = ["-m" if program.is_module else program.name, *program.arguments]
    path = os.path.abspath(program.name)
    if program.is_module:
        _search_first(os.getcwd())
        run_as_main(program.name)
    elif pkgutil.get_importer(path) is not None:  # a folder or a zip file
        _search_first(path, always=True)
        run_as_main("__main__", alter_argv=False)
    else:
        _search_first(os.path.dirname(os.path.realpath(path)))
        main.__file__ = path
        if path.endswith(".pyc"):
            main.__loader__ = compiled = SourcelessFileLoader("__main__", path)
            code: Any = compiled.get_code("__main__")
        else:
            main.__loader__ = source = SourceFileLoader("__main__", path)
            code = compile(source.get_data(path), path, "exec", dont_inherit=True)
        exec(code, vars(main))


def _search_first(folder: str, *, always: bool = False) -> None:
    """Puts a folder first on `sys.path`, in place of the one that Python put there."""
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)
