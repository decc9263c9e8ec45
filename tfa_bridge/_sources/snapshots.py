"""Saving the attributes of envs and wrappers, so that they can be put back exactly."""

from __future__ import annotations

import copy
import inspect
import pickle
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from types import BuiltinFunctionType
from typing import Any

import cloudpickle
import numpy as np

from .layers import inherits, innermost, layers
from .pickling import ERRORS, EnvPickler, is_local_function, is_rebuilt, legacy_pickling, unpickler

# Unrelated values may hold the same one of these.
_CONSTANTS = (tuple, frozenset, np.dtype, np.generic, np.ufunc, BuiltinFunctionType, Enum)


@dataclass(frozen=True)
class Snapshot:
    """A pickled value, with what it refers to and does not copy."""

    data: bytes
    kept: tuple[object, ...]  # classes, functions and modules
    kinds: tuple[str, ...] = ()  # the classes of the layers that it was taken from

    def load(self, anchors: Sequence[object]) -> Any:
        def kept(index: int) -> object:
            item = self.kept[index]
            return item.function_for(anchors) if isinstance(item, _Given) else item

        return unpickler(self.data, kept, anchors).load()

    def __deepcopy__(self, memo: object) -> Snapshot:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # Wrappers keep lambdas, which only cloudpickle can send.
        return _load_snapshot, (self.data, cloudpickle.dumps(self.kept), self.kinds)


def _load_snapshot(data: bytes, kept: bytes, kinds: tuple[str, ...]) -> Snapshot:
    return Snapshot(data, pickle.loads(kept), kinds)


@dataclass(frozen=True)
class _Given:
    """A local function that refers to no part of the env, and whose variables may be a caller's."""

    saved: Snapshot
    function: Any = None
    owner: int = 0  # the id of the env that holds it

    def function_for(self, anchors: Sequence[object]) -> object:
        """Gives the very function to the env that it came from, and a copy to any other."""
        if id(anchors[0]) != self.owner:
            return self.saved.load(anchors)
        with suppress(*ERRORS):
            if EnvPickler().dumps(self.function) == self.saved.data:
                return self.function
        raise NotImplementedError(
            f"set_state: the variables of {self.function.__qualname__} have changed since "
            "get_state(), and they may be the env's state or your own. Keep the env's state in "
            "its attributes."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _Given, (self.saved,)


def try_deepcopy(value: Any) -> Any:
    """Copies a value that the env may later write into, or gives it as it is if that fails."""
    try:
        with legacy_pickling():
            return copy.deepcopy(value)
    except (TypeError, copy.Error):
        return value


def state_owner(env: object) -> Any:
    """Finds the layer whose own `get_state` stands for the env's state, or gives None."""
    having = [layer for layer in layers(env) if callable(getattr(layer, "get_state", None))]
    own = [layer for layer in having if inspect.getattr_static(layer, "get_state", None)]
    return next(iter(own + having[::-1]), None)


def layers_to_save(env: object) -> list[Any]:
    """Lists the layers to snapshot: all, or the wrappers around one with its own `get_state`."""
    stack, owner = layers(env), state_owner(env)
    depth = next((i for i, layer in enumerate(stack) if layer is owner), len(stack))
    inner = stack[depth + 1 :]
    wrappers = [
        x for x in inner if any(inherits(x, lib, "Wrapper") for lib in ("gym", "gymnasium"))
    ]
    return stack[:depth] + wrappers


def take(saved: Sequence[Any], anchors: Sequence[object], extra: object = None) -> Snapshot:
    """Copies the attributes of `saved`, and `extra`. A reference to an anchor stays a reference."""
    try:
        value = [_attributes(layer) for layer in saved], extra
        pickler = EnvPickler(map(id, anchors))
        data = pickler.dumps(value)
        if given := _given_functions(pickler, value, anchors):
            pickler = EnvPickler(map(id, anchors), given)
            data = pickler.dumps(value)
        return Snapshot(data, tuple(pickler.kept), _kinds(saved))
    except ERRORS as error:
        name = type(next(filter(_cannot_pickle, saved), anchors[-1])).__name__
        raise NotImplementedError(
            f"get_state: cannot copy {name} ({error}). Give {name} the methods get_state() and "
            "set_state(state)."
        ) from error


def _given_functions(
    whole: EnvPickler, value: object, anchors: Sequence[object]
) -> dict[int, _Given]:
    """Finds, by id, the local functions in `value` that refer to no other part of it."""
    functions = {id(x): x for x in whole.seen.values() if is_local_function(x)}
    if not functions:
        return {}
    rest = EnvPickler(map(id, anchors), functions)
    rest.dumps(value)
    own = {id(x) for x in rest.seen.values() if not isinstance(x, _CONSTANTS)} | {*map(id, anchors)}
    given = {}
    for function in functions.values():
        alone = EnvPickler(own)
        data = alone.dumps(function)
        if own.isdisjoint(alone.seen):
            given[id(function)] = _Given(Snapshot(data, (*alone.kept,)), function, id(anchors[0]))
    return given


def _kinds(saved: Sequence[object]) -> tuple[str, ...]:
    return tuple(type(layer).__name__ for layer in saved)


def restore(snapshot: Snapshot, saved: Sequence[Any], anchors: Sequence[object]) -> Any:
    """Puts a snapshot back in place, so that references stay good, and gives its `extra`."""
    if snapshot.kinds != _kinds(saved):
        raise ValueError(
            f"set_state: expected the state of {list(_kinds(saved))}, found that of another env "
            f"or of other wrappers: {list(snapshot.kinds)}."
        )
    attributes, extra = snapshot.load(anchors)
    for layer, values in zip(saved, attributes, strict=True):
        for key in _attributes(layer).keys() - values.keys():
            del vars(layer)[key]
        vars(layer).update(values)
    return extra


def _cannot_pickle(layer: Any) -> bool:
    with suppress(Exception):
        EnvPickler(map(id, layers(layer))).dumps(_attributes(layer))
        return False
    return True


def _attributes(layer: Any) -> dict[str, Any]:
    """Gives a layer's attributes, without pygame's windows and clocks, which cannot be copied."""
    if is_rebuilt(type(layer)):
        raise TypeError("it keeps its state in a simulator")
    if any(vars(cls).get("__slots__") for cls in type(layer).__mro__):
        raise TypeError("it keeps its state in __slots__")
    return {key: value for key, value in vars(layer).items() if not _is_for_display(type(value))}


def _is_for_display(kind: type) -> bool:
    # pygame 2.1's Clock claims to be a builtin.
    return f"{kind.__module__}.{kind.__name__}".startswith(("pygame", "builtins.Clock"))


def copy_forgets_state(env: Any) -> bool:
    """Tells whether a copy is built anew from the constructor's arguments, as simulators are."""
    return is_rebuilt(type(innermost(env)))
