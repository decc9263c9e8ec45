"""What a worker takes over from the caller's process, so that its envs behave as they would there.

A worker imports the env's modules anew. It then tells what their settings are. If the script had
changed any, the workers are started again, and each takes the changes first.
"""

from __future__ import annotations

import copy
import importlib
import pickle
import random
import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import Any

import cloudpickle
import gin
import numpy as np
import wrapt

from .._sources.global_random import get_globals, seed_globals
from .._sources.pickling import legacy_pickling
from .._sources.registry import GYMNASIUM_FIRST, Recipe, registered_specs
from .._spaces.custom import CONVERSIONS
from .plan import EnvPlan, require_distinct
from .settings import Place, Survey, fork_stream, settings_of, watched_modules

Digests = dict[Place, bytes | None]
_BLANKS: tuple[object, ...] = (None, {}, [])
_MAKE_INSIDE = "Make it inside the factory, or use no workers."


def dumps(message: object) -> bytes:
    """Pickles a message, which may hold classes of the user's script and envs of old Gym."""
    with legacy_pickling():
        return bytes(cloudpickle.dumps(message))


def pack_share(plans: Sequence[EnvPlan], envs: range) -> bytes:
    """Pickles a share's plans, with what they have in common with the envs before them."""
    own, earlier = plans[envs.start : envs.stop], plans[: envs.start]
    if simulators := Survey(own).simulators:
        raise TypeError(
            f"load_batch: the factory holds a {type(simulators[0]).__name__}, which a worker would "
            f"build anew from its constructor's arguments, without later changes. {_MAKE_INSIDE}"
        )
    portable = {id(plan): _portable(plan) for plan in own}
    counts = {id(plan): sum(other is plan for other in earlier) for plan in own}
    pairs = [(portable[id(plan)], counts.pop(id(plan), 0)) for plan in own]
    try:
        return dumps((pairs, Survey(earlier).generators))
    except Exception as error:
        raise TypeError(
            f"load_batch: the factory and its options cannot be sent to a worker ({error}). "
            "Open files, locks and connections inside the factory, keep what is "
            "gin.configurable in a module of its own, or use no workers."
        ) from error


class ScriptSetup:
    """What a script set up at run time: settings, gin's bindings, envs, spaces and seeds.

    A worker takes each part only once it has loaded the module that it concerns, since another
    might import TensorFlow.
    """

    def __init__(self) -> None:
        self._modules = watched_modules()
        self._changes: dict[Place, bytes] = {}
        self._imported: dict[str, Digests] = {}  # in a worker: each module just after its import
        self._seed = int.from_bytes(Survey(get_globals()).digest or b"", "little")
        self._spaces = [(e[0].__module__, dumps(e)) for e in CONVERSIONS.items()]
        lines = gin.config_str().splitlines()
        self._bindings = "\n".join(x for x in lines if not x.startswith(("import ", "from ")))
        self._objects = {  # bound values that have no form in that text
            (*owner, name): try_dumps(value)
            for owner, values in gin.config._CONFIG.items()
            for name, value in values.items()
            if not gin.config._is_literally_representable(value)
        }
        self.scope = gin.current_scope()
        self._registries = {
            library: {
                name: try_dumps(_portable_spec(spec, lazy=True))
                for name, spec in registered_specs(library).items()
            }
            for library in filter(sys.modules.get, GYMNASIUM_FIRST)
        }

    def learn_changes(self, reports: Iterable[tuple[Digests, set[Place]]]) -> bool:
        """Notes what the workers' `report`s lack of the script's settings; True if anything."""
        found: Digests = {}
        known, blanks = dict(self._changes), [Survey(x).digest for x in _BLANKS]
        own_state: set[Place] = set()  # what making an env changes, such as a cache or a counter
        for digests, changed in filter(None, reports):
            found, own_state = found | digests, own_state | changed
        for module in filter(sys.modules.get, dict.fromkeys(place[0] for place in found)):
            for place, value in settings_of(module):
                if place in own_state or Survey(value, by_name=True).digest == found.get(place):
                    continue
                if (pickled := try_dumps(value)) is not None:
                    self._changes[place] = pickled
                elif found.get(place) not in blanks:  # else a handle or a cache, filled on demand
                    raise TypeError(
                        f"load_batch: the script has changed {'.'.join(filter(None, place))}, "
                        f"and the new value cannot be sent to a worker. {_MAKE_INSIDE}"
                    )
        return self._changes.keys() != known.keys()

    # The rest runs in a worker.

    def install(self, first_env: int) -> None:
        """Takes over what the script set up, before any module of the env's is imported."""
        seed_globals(self._seed + first_env)
        self._globals = Survey(get_globals()).digest
        for library, specs in self._registries.items():
            wrapt.register_post_import_hook(partial(_register, specs), library)
        for name in self._modules:
            wrapt.register_post_import_hook(partial(self._note_import, name), name)
        for (home, holder, key), pickled in self._changes.items():  # in the order of their imports
            module = importlib.import_module(home)
            setattr(getattr(module, holder) if holder else module, key, pickle.loads(pickled))

    def make(self, plan: EnvPlan, earlier: int, tests_factory: bool) -> tuple[Any, Any]:
        """Makes the env that the plan gives after `earlier` others, as if it had made them here."""
        factory = plan.factory
        if isinstance(factory, Recipe) and isinstance(entry := factory.spec.entry_point, str):
            importlib.import_module(entry.partition(":")[0])  # so that gin knows its names
        self._bind()
        state = earlier and (Survey(plan).digest, self._changed())
        made = plan.make()
        for _ in range(earlier):
            before, state = state, (Survey(plan).digest, self._changed())
            if state == before:  # it counts nothing, so one call is like the next
                if tests_factory:  # each worker has its own copy, so no two of them could show it
                    require_distinct(spare := factory(), made[0])
                    getattr(spare, "close", lambda: None)()
                break
            getattr(made[0], "close", lambda: None)()
            made = plan.make()
        CONVERSIONS.update(pickle.loads(x) for home, x in self._spaces if home in sys.modules)
        return made

    def report(self) -> tuple[Digests, set[Place]]:
        """Gives the settings as they were imported, and those that have changed since."""
        imported = {k: v for digests in self._imported.values() for k, v in digests.items()}
        return imported, set(self._changed())

    def fork_streams(self, shared: list[Any], first_env: int) -> None:
        """Keeps the copies of a generator that all envs share from giving the same numbers."""
        values = (value for name in watched_modules() for _, value in settings_of(name))
        found = [x for value in values for x in Survey(value, by_name=True).generators]
        for generator in {id(x): x for x in shared + found}.values():
            with suppress(NotImplementedError):  # the system's own has no state
                fork_stream(generator, first_env)

    def has_drawn_globally(self) -> bool:
        """Tells whether the envs have used `random` or `np.random`."""
        return Survey(get_globals()).digest != self._globals

    def _note_import(self, name: str, _: ModuleType) -> None:
        self._imported[name] = _digests(name)
        self._bind()

    def _changed(self) -> Digests:
        now = ((then, _digests(name)) for name, then in list(self._imported.items()))
        return {k: v for then, later in now for k, v in later.items() if v != then.get(k, b"")}

    def _bind(self) -> None:
        gin.parse_config(self._bindings, skip_unknown=True)
        for key in [key for key in self._objects if key[1] in gin.config._REGISTRY]:
            if (pickled := self._objects.pop(key, b"")) is None:
                raise TypeError(
                    f"load_batch: gin's value for {key[1]}.{key[2]} cannot be sent to a worker. "
                    f"{_MAKE_INSIDE}"
                )
            if pickled:  # or an import on the way has bound it
                gin.bind_parameter(key, pickle.loads(pickled))


def move_globals_on() -> None:
    """Draws from the global generators, so that the next workers are seeded otherwise."""
    random.random()
    np.random.random()


def _digests(module: str) -> Digests:
    return {place: Survey(value, by_name=True).digest for place, value in settings_of(module)}


def try_dumps(value: object) -> bytes | None:
    """Gives None for what cannot be pickled, which is a fault only if an env needs it."""
    with suppress(Exception):
        return dumps(value)
    return None


def _register(specs: dict[str, bytes | None], library: ModuleType) -> None:
    registration = library.envs.registration
    # A package that the env imports later registers its ids again, which gym before 0.22 refuses.
    if hasattr(registration, "parse_env_id"):
        warnings.filterwarnings("ignore", ".*Overriding environment")
        registry = getattr(registration.registry, "env_specs", registration.registry)
        for name, spec in specs.items():
            with suppress(Exception):
                registry[name] = pickle.loads(spec or b"")


def _portable(plan: EnvPlan) -> EnvPlan:
    if not isinstance(recipe := plan.factory, Recipe):
        return plan
    return replace(plan, factory=replace(recipe, spec=_portable_spec(recipe.spec)))


def _portable_spec(spec: Any, *, lazy: bool = False) -> Any:
    """Copies a registry's entry for a worker. With `lazy`, loading it imports nothing."""
    spec, entry = copy.copy(spec), spec.entry_point
    if isinstance(entry, str) and entry.startswith("__main__:"):
        spec.entry_point = getattr(sys.modules["__main__"], entry.partition(":")[2], entry)
    if lazy and callable(spec.entry_point):
        spec.entry_point = partial(_load_and_call, try_dumps(spec.entry_point))
    return spec


def _load_and_call(pickled: bytes | None, /, **keywords: Any) -> Any:
    if pickled is None:
        raise TypeError("load_batch: a registered env's entry point cannot be sent to a worker.")
    return pickle.loads(pickled)(**keywords)
