"""Import hooks: hints for missing packages, and a context around a module's loading."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from .._install.keras_switch import drop_harmful_request
from .._install.loading import INSTALL_HINTS, missing
from .._install.native_logs import fail_to_find_gpus_now, filtered_native_logs
from .._install.quiet import quiet_imports


@contextmanager
def import_hook(finder: MetaPathFinder, *, first: bool = True) -> Iterator[None]:
    """Keeps a finder at the start or the end of `sys.meta_path` for the block."""
    sys.meta_path.insert(0 if first else len(sys.meta_path), finder)
    try:
        yield
    finally:
        if finder in (sys.meta_path or ()):  # None while Python exits
            sys.meta_path.remove(finder)


class InstallHints(MetaPathFinder):
    """Raises an error with the install command, for a known module that no other finder has."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        # `importlib.util.find_spec` only asks whether a module exists, and must get its None.
        caller = sys._getframe(1).f_back if name in INSTALL_HINTS else None
        is_import = caller is not None and caller.f_code.co_name == "_find_and_load_unlocked"
        if is_import and _found_after(self, name, path) is None:
            raise missing(name)


class ImportWatcher(MetaPathFinder):
    """Runs the code of each module in `names` within the context that `around` gives for it."""

    def __init__(
        self, names: Container[str | None], around: Callable[[str], AbstractContextManager[None]]
    ) -> None:
        self._names, self._around = names, around

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = _found_after(self, name, path) if name in self._names else None
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def load_within(module: ModuleType) -> None:
                # A zip file's loader serves all of its modules.
                with self._around(name) if module.__spec__ is spec else nullcontext():
                    load(module)

            spec.loader.exec_module = load_within  # type: ignore[method-assign]
        return spec


def _found_after(
    finder: MetaPathFinder, name: str, path: Sequence[str] | None
) -> ModuleSpec | None:
    """Returns what the finders that follow this one find."""
    later = sys.meta_path[sys.meta_path.index(finder) + 1 :]
    return next(
        filter(None, (f.find_spec(name, path) for f in later if hasattr(f, "find_spec"))), None
    )


def quiet_start() -> Iterator[AbstractContextManager[None]]:
    """Has a program that is yet to import TensorFlow and TF-Agents load them quietly."""
    yield import_hook(ImportWatcher({"tensorflow"}, _quiet_tensorflow))
    yield quiet_imports()


@contextmanager
def _quiet_tensorflow(name: str) -> Iterator[None]:
    drop_harmful_request()
    with filtered_native_logs():
        yield
        fail_to_find_gpus_now()
