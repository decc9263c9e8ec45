"""Import hooks: hints for missing packages, and a call when TF-Agents has been imported."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from .._install.keras_switch import drop_harmful_request
from .._install.loading import INSTALL_HINTS, missing
from .._install.native_logs import fail_to_find_gpus_now, filtered_native_logs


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
        if caller and caller.f_code.co_name == "_find_and_load_unlocked":
            later = sys.meta_path[sys.meta_path.index(self) + 1 :]
            if not any(f.find_spec(name, path) for f in later if hasattr(f, "find_spec")):
                raise missing(name)


class ImportWatcher(MetaPathFinder):
    """Loads TensorFlow quietly and with the right Keras, and calls back after TF-Agents loads."""

    def __init__(self, on_tf_agents: Callable[[], None]) -> None:
        self._on_tf_agents, self._is_searching = on_tf_agents, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in ("tensorflow", "tf_agents") or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def load_and_report(module: ModuleType) -> None:
                drop_harmful_request()
                if module.__name__ == "tensorflow":
                    with filtered_native_logs():
                        load(module)
                        fail_to_find_gpus_now()
                else:
                    load(module)
                if module.__name__ == "tf_agents":  # a zip file's loader serves all of its modules
                    self._on_tf_agents()

            spec.loader.exec_module = load_and_report  # type: ignore[method-assign]
        return spec
