"""How `load_batch` makes an env, in the caller's process and in a worker alike."""

from __future__ import annotations

import copy
import importlib
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import cloudpickle
import gin
import wrapt

from .._episodes.codecs import Codecs, differing_path
from .._episodes.options import EnvOptions
from .._sources.gym_wrappers import apply_gym_wrappers
from .._sources.layers import layers
from .._sources.registry import GYMNASIUM_FIRST, Recipe, registered_specs
from .._spaces.custom import CONVERSIONS


@dataclass(frozen=True)
class EnvPlan:
    """All that it takes to make one env of a batch."""

    factory: Callable[[], Any]
    wrappers: Sequence[Callable[[Any], Any]]
    options: EnvOptions
    setup: ScriptSetup | None = None  # for a worker

    def make(self) -> tuple[Any, Any]:
        """Makes the env, and gives it with and without its `gym_env_wrappers`."""
        with self.setup.applied(self.factory) if self.setup else nullcontext():
            wrapped = self.factory()
            return apply_gym_wrappers(wrapped, self.wrappers), wrapped


def require_distinct(first: Any, second: Any) -> None:
    """Refuses two lanes that share an env or a wrapper."""
    if {id(layer) for layer in layers(first)} & {id(layer) for layer in layers(second)}:
        raise SharedInstanceError(
            "load_batch: expected a new env from each call of the factory, found the same instance "
            "twice, shared by the lanes. Make it inside the factory: lambda: MyEnv()."
        )


class SharedInstanceError(ValueError):
    """A factory gave the same env twice."""


class UnequalLanesError(ValueError):
    """The lanes of a batch differ in their spaces or their agents."""


def require_same_spaces(first: Codecs, other: Codecs, lane: int, first_lane: int = 0) -> None:
    """Refuses a lane whose spaces differ from the first one's."""
    if (path := differing_path(first, other)) is not None:
        raise UnequalLanesError(
            f"lane {lane}, {path}: expected the shape, dtype and bounds of lane {first_lane}, "
            "found others. Give all lanes the same spaces."
        )


class ScriptSetup:
    """What a script set up at run time: gin's bindings, registered envs and registered spaces.

    A worker takes each part only once it has loaded the module that it concerns, since another
    might import TensorFlow.
    """

    def __init__(self) -> None:
        self._spaces = [(e[0].__module__, cloudpickle.dumps(e)) for e in CONVERSIONS.items()]
        lines = gin.config_str().splitlines()
        self._bindings = "\n".join(x for x in lines if not x.startswith(("import ", "from ")))
        self._scope = gin.current_scope()
        self._registries: dict[str, dict[str, bytes]] = {}
        for library in filter(sys.modules.get, GYMNASIUM_FIRST):
            for name, spec in registered_specs(library).items():
                with suppress(Exception):  # an unrelated env must not stop the batch
                    pickled = cloudpickle.dumps(portable_spec(spec, lazy=True))
                    self._registries.setdefault(library, {})[name] = pickled

    @contextmanager
    def applied(self, factory: Callable[[], Any]) -> Iterator[None]:
        """Repeats the script's setup in a worker, around the block that makes one env."""
        if isinstance(factory, Recipe) and isinstance(entry := factory.spec.entry_point, str):
            importlib.import_module(entry.partition(":")[0])  # so that gin knows its names
        while self._registries:  # the factory itself may be the first to import the library
            library, specs = self._registries.popitem()
            wrapt.register_post_import_hook(partial(_register, specs), library)
        gin.parse_config(self._bindings, skip_unknown=True)
        with gin.config_scope(self._scope):
            yield
        CONVERSIONS.update(pickle.loads(x) for home, x in self._spaces if home in sys.modules)


def _register(specs: dict[str, bytes], library: ModuleType) -> None:
    registration = library.envs.registration
    # A package that the env imports later registers its ids again, which gym before 0.22 refuses.
    if hasattr(registration, "parse_env_id"):
        warnings.filterwarnings("ignore", ".*Overriding environment")
        registry = getattr(registration.registry, "env_specs", registration.registry)
        for name, spec in specs.items():
            with suppress(Exception):
                registry[name] = pickle.loads(spec)


def portable_spec(spec: Any, *, lazy: bool = False) -> Any:
    """Copies a registry's entry for a worker. With `lazy`, loading it imports nothing."""
    spec, entry = copy.copy(spec), spec.entry_point
    if isinstance(entry, str) and entry.startswith("__main__:"):
        spec.entry_point = getattr(sys.modules["__main__"], entry.partition(":")[2])
    if lazy and callable(spec.entry_point):
        spec.entry_point = partial(_load_and_call, cloudpickle.dumps(spec.entry_point))
    return spec


def _load_and_call(pickled: bytes, /, **keywords: Any) -> Any:
    return pickle.loads(pickled)(**keywords)
