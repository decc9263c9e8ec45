"""The globals and class attributes of an env's modules, compared between two processes."""

from __future__ import annotations

import hashlib
import inspect
import pickle
import random
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np

from .._sources.pickling import legacy_pickling
from .._sources.snapshots import copy_forgets_state

Place = tuple[str, str, str]  # a module, one of its classes or "", and an attribute
GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_ENV_BASES = {
    "gymnasium": "Env",
    "gym": "Env",
    "pettingzoo": "ParallelEnv",
    "pettingzoo.utils": "AECEnv",
    "dm_env": "Environment",
    "tf_agents.environments": "PyEnvironment",
}


def watched_modules() -> set[str]:
    """Names the loaded modules that are the user's own, or in a package that defines an env.

    Of the libraries that define an API, only those with an env or a wrapper count.
    """
    classes = [getattr(sys.modules.get(home), name, None) for home, name in _ENV_BASES.items()]
    names = set()
    for cls in filter(None, classes):  # the list grows as it is read
        names.add(cls.__module__)
        classes += type.__subclasses__(cls)
    packages = set(map(_package, names)) - set(map(_package, _ENV_BASES))
    stdlib = sysconfig.get_path("stdlib")
    for name, module in list(sys.modules.items()):
        file = isinstance(module, ModuleType) and inspect.getattr_static(module, "__file__", None)
        is_own = isinstance(file, str) and not file.startswith(stdlib) and "-packages" not in file
        if is_own or (file and _package(name) in packages):
            names.add(name)
    left_out = ("tfa_bridge", "__main__", "__mp_main__")  # the script's own go by value
    return {name for name in names & sys.modules.keys() if _package(name) not in left_out}


def _package(module: str) -> str:
    return module.partition(".")[0]


def settings_of(name: str) -> Iterator[tuple[Place, Any]]:
    """Lists a module's globals, and the attributes of the classes that it defines."""
    own = dict(vars(sys.modules[name]))
    classes = {k: vars(v) for k, v in own.items() if isinstance(v, type) and v.__module__ == name}
    for holder, values in {"": own, **classes}.items():
        for key, value in list(values.items()):
            is_pythons = key.startswith("__") and not isinstance(value, FunctionType)
            if not is_pythons and not isinstance(value, ModuleType):
                yield (name, holder, key), value


class Survey(cloudpickle.Pickler):
    """Walks a value as pickling would, for a digest of it and for what needs care in a worker.

    With `by_name`, a function or a class counts by its name, and not by what it holds.
    """

    def __init__(self, value: object, *, by_name: bool = False) -> None:
        hashed = hashlib.sha256()
        super().__init__(SimpleNamespace(write=hashed.update), pickle.HIGHEST_PROTOCOL)
        self.generators: list[Any] = []
        self.simulators: list[Any] = []  # whose copies are built anew
        self.digest: bytes | None = None  # for a value that cannot be pickled
        self._by_name = by_name
        with suppress(Exception), legacy_pickling():
            self.dump(value)
            self.digest = hashed.digest()

    def persistent_id(self, value: Any) -> str | None:
        if not isinstance(value, (type, FunctionType)):
            if isinstance(value, GENERATORS):
                self.generators.append(value)
            elif hasattr(type(value), "step") and copy_forgets_state(value):
                self.simulators.append(value)
        elif self._by_name:
            home = value.__module__ if isinstance(value, type) else inspect.getfile(value)
            return f"{home}:{value.__qualname__}"
        return None


def fork_stream(generator: Any, number: int) -> None:
    """Turns a copy of a random generator to a stream of its own, which follows from `number`."""
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        bits.state = type(bits)([number, *generator.bytes(16)]).state
    elif isinstance(generator, random.Random):
        generator.seed(f"{number} {generator.getrandbits(128)}")
    else:
        generator.seed([number, *generator.bytes(16)])
