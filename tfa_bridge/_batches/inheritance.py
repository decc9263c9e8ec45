"""What a script sets up at run time, carried to workers, which do not run that script."""

from __future__ import annotations

import copy
import importlib
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle
import gin

from .._sources.registry import Recipe
from .._spaces.custom import CONVERSIONS


class Inheritance:
    """Gin's bindings, registered envs and registered spaces.

    A worker takes only what concerns modules that it has loaded: another might import TensorFlow.
    """

    def __init__(self) -> None:
        self._spaces = [(e[0].__module__, cloudpickle.dumps(e)) for e in CONVERSIONS.items()]
        lines = gin.config_str().splitlines()
        self._bindings = "\n".join(x for x in lines if not x.startswith(("import ", "from ")))
        self._scope = gin.current_scope()
        self._specs: dict[str, bytes] = {}
        registry = getattr(sys.modules.get("gymnasium"), "registry", {})
        for name, spec in registry.items():
            with suppress(Exception):  # an unrelated env must not stop the batch
                self._specs[name] = cloudpickle.dumps(portable_spec(spec, lazy=True))

    @contextmanager
    def applied(self, factory: Callable[[], Any]) -> Iterator[None]:
        """Around the making of one env."""
        if isinstance(factory, Recipe) and isinstance(entry := factory.spec.entry_point, str):
            importlib.import_module(entry.partition(":")[0])  # so that gin knows its names
        if (gymnasium := sys.modules.get("gymnasium")) is not None and self._specs:
            # A package that the env imports later registers its own ids again.
            warnings.filterwarnings("ignore", ".*Overriding environment")
            for name, spec in self._specs.items():
                with suppress(Exception):
                    gymnasium.registry[name] = pickle.loads(spec)
            self._specs = {}
        gin.parse_config(self._bindings, skip_unknown=True)
        with gin.config_scope(self._scope):
            yield
        CONVERSIONS.update(pickle.loads(x) for home, x in self._spaces if home in sys.modules)


def portable_spec(spec: Any, *, lazy: bool = False) -> Any:
    """A registry's entry that does not name the script. With `lazy`, loading it imports nothing."""
    spec, entry = copy.copy(spec), spec.entry_point
    if isinstance(entry, str) and entry.startswith("__main__:"):
        spec.entry_point = getattr(sys.modules["__main__"], entry.partition(":")[2])
    if lazy and callable(spec.entry_point):
        spec.entry_point = _LazyCreator(cloudpickle.dumps(spec.entry_point))
    return spec


class _LazyCreator:
    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled

    def __call__(self, **keywords: Any) -> Any:
        return pickle.loads(self._pickled)(**keywords)
