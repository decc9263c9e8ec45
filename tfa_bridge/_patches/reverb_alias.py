"""`import reverb` as a second name of the embedded replay store's package."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from .imports import import_hook

_HOME = "tfa_bridge._replay."


def is_real_installed() -> bool:
    """Whether Reverb itself can be imported. A bare folder named reverb does not count."""
    if "reverb" in sys.modules:
        return is_real_imported()
    spec = importlib.util.find_spec("reverb")
    return spec is not None and spec.origin is not None


def is_real_imported() -> bool:
    """Whether Reverb itself has been imported, after which its name cannot be taken."""
    module = sys.modules.get("reverb")
    return module is not None and not _is_embedded(module)


def _is_embedded(module: object) -> bool:
    return type(module) is ModuleType and module.__name__.startswith(_HOME)


class _Alias(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] == "reverb" and importlib.util.find_spec(_HOME + name):
            return ModuleSpec(name, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        # An import gives whatever stands under its name once the loader has finished.
        sys.modules[module.__name__] = importlib.import_module(_HOME + module.__name__)


@contextmanager
def embedded_reverb() -> Iterator[None]:
    """Makes `reverb` and its submodules the embedded store's own modules, for the block."""
    try:
        with import_hook(_Alias()):
            yield
    finally:
        for name, module in list(sys.modules.items()):
            package = name.partition(".")[0]
            if package == "reverb" and _is_embedded(module):
                del sys.modules[name]
            elif package == "tf_agents" and module and _is_embedded(vars(module).get("reverb")):
                # TF-Agents imports Reverb on first use, and then keeps it.
                lazy = sys.modules["tf_agents.utils.lazy_loader"].LazyLoader
                vars(module)["reverb"] = lazy("reverb", vars(module), "reverb")
