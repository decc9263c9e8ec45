"""Putting `gym_env_wrappers` around an env, with an adapter where two generations meet."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from .. import NotAnEnvError
from ..apis import open_single_source
from ..code import unpacks_five_values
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
            frames = traceback.walk_tb(error.__traceback__)
            builders = [type(frame.f_locals.get("self")) for frame, _ in frames]
            refusing = [cls for cls in builders if _library(cls)][:1]
            if (adapter := _adapter(refusing, env, has_refused=True)) is None:
                raise
        else:
            stack = layers(result)
            added = list(takewhile(lambda layer: layer is not env, stack))
            if added == stack or (adapter := _adapter(map(type, reversed(added)), env)) is None:
                return result
    return wrapper(adapter(env))


def _adapter(classes: Iterable[type], env: Any, *, has_refused: bool = False) -> Wrapper | None:
    """Chooses the adapter between `env` and wrappers of these classes, innermost first, if any."""
    cls = next((cls for cls in classes if has_refused or not _only_forwards(cls)), object)
    library = _library(cls)
    if library == "gymnasium" and not inherits(env, "gymnasium", "Env") and _is_single(env):
        from .adapters import AsGymnasium

        return AsGymnasium
    if library == "gym" and (has_refused or not _takes_five_values(cls)):
        deciding_layer = next(
            (layer for layer in layers(env) if not _fits_gymnasium(type(layer))), None
        )
        if inherits(deciding_layer, "gymnasium", "Env") and _is_single(env):
            from .as_gym import AsGym

            return AsGym
    return None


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

    That is so from gym 0.26 on, and for a wrapper that is written for Gymnasium but has an older
    Gym's base class.
    """
    if descends(cls, "tfa_bridge", "AsGym"):
        return False
    if not has_old_gym_api(cls):
        return True
    return not cls.step.__module__.startswith("gym.") and unpacks_five_values(cls)
