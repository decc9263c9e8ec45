"""Copies and snapshots of Gym envs."""

from __future__ import annotations

import copy
import copyreg
import sys
from typing import Any

from .layers import find_attribute, inherits, innermost, layers


def allow_legacy_pickling() -> None:
    """gym 0.22 to 0.25 have a generator class that no current NumPy can copy or pickle."""
    generator = getattr(sys.modules.get("gym.utils.seeding"), "RandomNumberGenerator", None)
    if generator is not None and generator.__module__.startswith("gym."):
        copyreg.pickle(generator, lambda rng: (type(rng), (rng.bit_generator,)))


def copy_forgets_state(env: Any) -> bool:
    """Whether a copy is built anew from the constructor's arguments, as simulators are."""
    base = innermost(env)
    uses_ez_pickle = any(inherits(base, library, "EzPickle") for library in ("gym", "gymnasium"))
    return uses_ez_pickle and type(base).__getstate__.__qualname__.startswith("EzPickle.")


def has_own_state(env: Any) -> bool:
    return callable(find_attribute(env, "get_state", None))


def snapshot(env: Any) -> list[dict[str, Any]]:
    """The attributes of each layer; only the time-limit counters where the env has get_state."""
    stack = list(layers(env))
    if has_own_state(env):
        return [{k: v for k, v in vars(layer).items() if k == "_elapsed_steps"} for layer in stack]
    name = type(stack[-1]).__name__
    cure = f"Give {name} the methods get_state() and set_state(state)."
    if copy_forgets_state(env):
        raise NotImplementedError(f"get_state: {name} keeps its state in a simulator. {cure}")
    try:
        return _copy_attributes([_state_of(layer, stack) for layer in stack], stack)
    except (TypeError, AttributeError, copy.Error) as error:
        raise NotImplementedError(f"get_state: cannot copy {name} ({error}). {cure}") from error


def restore(env: Any, attributes: list[dict[str, Any]]) -> None:
    """In place, so that references to the env stay good."""
    stack, is_whole = list(layers(env)), not has_own_state(env)
    for layer, saved in zip(stack, _copy_attributes(attributes, stack), strict=True):
        for key in _state_of(layer, stack).keys() - saved.keys() if is_whole else ():
            del vars(layer)[key]
        vars(layer).update(saved)


def _state_of(layer: Any, stack: list[Any]) -> dict[str, Any]:
    """Its attributes, less windows and the links between layers, which belong to one instance."""
    return {
        key: value
        for key, value in vars(layer).items()
        if not _is_for_display(value) and all(value is not other for other in stack)
    }


def _is_for_display(value: Any) -> bool:
    kind = type(value)
    # pygame 2.1's Clock claims to be a builtin.
    return kind.__module__.startswith("pygame") or (kind.__module__, kind.__name__) == (
        "builtins",
        "Clock",
    )


def _copy_attributes(attributes: list[dict[str, Any]], stack: list[Any]) -> list[dict[str, Any]]:
    allow_legacy_pickling()
    return copy.deepcopy(attributes, {id(layer): layer for layer in stack})
