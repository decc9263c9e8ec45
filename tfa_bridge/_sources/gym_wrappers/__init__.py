"""Putting `gym_env_wrappers` around an env, with an adapter where two generations meet."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any

from .. import NotAnEnvError
from ..apis import open_single_source
from ..layers import descends, has_old_gym_api, inherits, layers

Wrapper = Callable[[Any], Any]


def apply_gym_wrappers(env: Any, wrappers: Sequence[Wrapper]) -> Any:
    """Applies the wrappers in order, with an adapter under each one of the other generation."""
    for wrapper in wrappers:
        env = _apply(wrapper, env)
    return env


def _apply(wrapper: Wrapper, env: Any) -> Any:
    """Applies one wrapper, over an adapter if it is of the other generation than `env`.

    A function, unlike a class, shows its generation only in what it builds or in how it fails, so
    it may be called a second time, with the adapter.
    """
    named = wrapper.func if isinstance(wrapper, partial) else wrapper
    adapter = _adapter([named], env) if isinstance(named, type) else None
    if adapter is None:
        try:
            result = wrapper(env)
        except Exception as error:
            return _apply_over_adapter(wrapper, env, error)
        stack = layers(result)
        added = list(takewhile(lambda layer: layer is not env, stack))
        if added == stack or (adapter := _adapter(map(type, reversed(added)), env)) is None:
            return result
    return wrapper(adapter(env))


def _apply_over_adapter(wrapper: Wrapper, env: Any, error: Exception) -> Any:
    """Tries a wrapper that failed with `error` on the other generation's form of the env."""
    for library in ("gymnasium", "gym"):
        if (adapter := _adapter_for(library, env)) is not None:
            if library == "gymnasium" and isinstance(error, AssertionError):
                return wrapper(adapter(env))  # Gymnasium refused the env before anything else
            with suppress(Exception):
                return wrapper(adapter(env))
    raise error


def _adapter(classes: Iterable[type], env: Any) -> Wrapper | None:
    """Chooses the adapter between `env` and wrappers of these classes, innermost first, if any."""
    cls = next((cls for cls in classes if not _only_forwards(cls)), object)
    return None if _fits_gymnasium(cls) else _adapter_for(_library(cls), env)


def _adapter_for(library: str | None, env: Any) -> Wrapper | None:
    """Chooses the adapter that shows `env` to a library's wrappers, if they need one."""
    if library == "gymnasium" and not inherits(env, "gymnasium", "Env") and _is_single(env):
        from .adapters import AsGymnasium

        return AsGymnasium
    deciding_layer = next((x for x in layers(env) if not _fits_gymnasium(type(x))), None)
    if library == "gym" and inherits(deciding_layer, "gymnasium", "Env") and _is_single(env):
        from .as_gym import AsGym

        return AsGym
    return None


def explain_unpacking(error: ValueError, env: object) -> None:
    """Raises a TypeError if `error` came from a Gym wrapper that wanted Gymnasium's five values."""
    has_adapter = any(inherits(layer, "tfa_bridge", "AsGym") for layer in layers(env))
    if has_adapter and "(expected 5, got 4)" in str(error):
        raise TypeError(
            "gym_env_wrappers: a gym.Wrapper is given old Gym's four values from step, but one of "
            "these expects five. Derive it from gymnasium.Wrapper."
        ) from error


def _library(cls: type) -> str | None:
    return next((name for name in ("gymnasium", "gym") if descends(cls, name, "Wrapper")), None)


def _is_single(env: object) -> bool:
    try:
        open_single_source(env)
    except NotAnEnvError:
        return False
    return True


def _fits_gymnasium(cls: type) -> bool:
    """Whether this is a wrapper from Gym that can stand on a Gymnasium env as it is."""
    return _library(cls) == "gym" and (_only_forwards(cls) or _takes_five_values(cls))


def _only_forwards(cls: type) -> bool:
    """Whether it passes on results of either form without a look at them."""
    methods = [getattr(cls, name, None) for name in ("step", "reset", "render")]
    owners = {getattr(method, "__qualname__", "").partition(".")[0] for method in methods}
    are_gyms = all(getattr(method, "__module__", "") == "gym.core" for method in methods)
    return are_gyms and owners <= {"Wrapper", "ActionWrapper"}


def _takes_five_values(cls: Any) -> bool:
    """Tells whether a Gym wrapper's `step` expects five values from its env.

    That is so from gym 0.26 on, and for a wrapper with an older Gym's base class whose `reset`
    has Gymnasium's arguments.
    """
    if descends(cls, "tfa_bridge", "AsGym"):
        return False
    if not has_old_gym_api(cls):
        return True
    arguments = inspect.signature(cls.reset).parameters.keys()
    return arguments >= {"seed", "options"} and "return_info" not in arguments
