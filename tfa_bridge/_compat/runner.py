"""`tfa-bridge run`: a program as Python would run it, patched as soon as it imports TF-Agents.

Nothing heavy is imported beforehand, so the variables that a program sets for TensorFlow work.
"""

from __future__ import annotations

import builtins
import importlib.util
import os
import pkgutil
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader, SourcelessFileLoader
from types import ModuleType
from typing import Any, NamedTuple

from .keras_switch import drop_harmful_request
from .missing import cures_in_import_errors

_kept: list[object] = []  # what must live as long as the program does


class Program(NamedTuple):
    name: str
    is_module: bool
    arguments: Sequence[str]


def parse(words: Sequence[str]) -> Program | None:
    """None if the words name no program. All that follows its name is its own."""
    match words:
        case ["-m", name, *arguments]:
            return Program(name, True, arguments)
        case ["--", name, *arguments]:
            return Program(name, False, arguments)
        case [name, *arguments] if name.startswith("-m") and name != "-m":
            return Program(name[2:], True, arguments)
        case [name, *arguments] if not name.startswith("-"):
            return Program(name, False, arguments)
    return None


def run(program: Program) -> int:
    if not program.is_module and not os.path.exists(program.name):
        print(f"tfa-bridge run: can't open file {program.name!r}: no such file", file=sys.stderr)
        return 2
    cures = cures_in_import_errors()  # programs import Reverb before TF-Agents
    cures.__enter__()
    _kept.extend([cures, sys.modules["__main__"]])
    if sys.modules.get("tf_agents") is None:
        sys.meta_path.insert(0, _ImportWatcher())
    else:
        _patch()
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
    """In place of the folder that Python put there for this command."""
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)


def _patch() -> None:
    from .patches import patch

    patch(suites=True)


class _ImportWatcher:
    """Finds nothing of its own. It acts just before TensorFlow loads, and just after TF-Agents."""

    _is_searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == "tensorflow":
            drop_harmful_request()
        if name != "tf_agents" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def load_and_patch(module: ModuleType) -> None:
                drop_harmful_request()
                load(module)
                if module.__name__ == name:  # a zip file's loader serves all of its modules
                    _patch()

            spec.loader.exec_module = load_and_patch  # type: ignore[method-assign]
        return spec
