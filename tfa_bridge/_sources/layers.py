"""Looking through an env's wrappers: their classes, attributes, signatures, limits and masks."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from typing import Any, cast

import numpy as np

from .._spaces.masks import MASK_KEY

TRUNCATED_KEY = "TimeLimit.truncated"  # where old Gym's info tells a time-out from a death
_MISSING: Any = object()
# The attributes in which wrappers keep their env.
_GYM, _TF_AGENTS = ("env", "venv"), ("_env", "_gym_env")
Names = tuple[str, ...]


def layers(env: object) -> list[Any]:
    """Lists a Gym env and the Gym envs that it wraps, outermost first."""
    return list(_walk(env, _GYM, _GYM, set()))


def all_layers(env: object) -> list[Any]:
    """As `layers`, but also through the wrappers of TF-Agents and PettingZoo."""
    return list(_walk(env, (*_GYM, "aec_env"), (*_GYM, *_TF_AGENTS), set()))


def tf_agents_layers(env: object) -> list[Any]:
    """Lists the env and the TF-Agents envs that it wraps, down to the first that is a Gym env."""
    return list(takewhile(is_tf_agents_env, all_layers(env)))


def envs_inside(env: object) -> list[Any]:
    """As `all_layers`, but also through `to_gymnasium` and into the lanes in this process."""
    names = (*_GYM, *_TF_AGENTS, "envs", "_envs", "py_env")
    return list(_walk(env, names, names, set()))


def innermost(env: Any) -> Any:
    """Gives the env at the bottom of the Gym wrappers."""
    return layers(env)[-1]


def unwrapped(env: Any) -> Any:
    """Gives Gym's `unwrapped`, which stops at an env that only contains another."""
    return env.unwrapped if hasattr(env, "unwrapped") else innermost(env)


def _walk(env: object, names: Names, tf_agents_names: Names, seen: set[int]) -> Iterator[Any]:
    seen.add(id(env))
    yield env
    for name in tf_agents_names if is_tf_agents_env(env) else names:
        held = _own(env, name)
        is_lanes = isinstance(held, (list, tuple)) and "envs" in names
        for inner in cast(list[object], held) if is_lanes else [held]:
            # Stock's proxy ends its worker when it is asked for an attribute that the env lacks.
            is_proxy = is_lanes and inherits(inner, "tf_agents", "ProcessPyEnvironment")
            if not is_proxy and hasattr(inner, "reset") and id(inner) not in seen:
                yield from _walk(inner, names, tf_agents_names, seen)


def _own(env: object, name: str) -> object:
    """Reads a stored attribute, or gives None, without running `__getattr__` or a property.

    It does not ask for `__dict__`, since that makes Python's later lookups on the object slower.
    """
    try:
        is_stored = not isinstance(getattr(type(env), name, None), property)
        return object.__getattribute__(env, name) if is_stored else None
    except AttributeError:
        return None


def inherits(value: object, library: str, name: str) -> bool:
    """Does `isinstance` against a class of a library that may not be imported."""
    return descends(type(value), library, name)


def descends(cls: type, library: str, name: str) -> bool:
    """Does `issubclass` against a class of a library that may not be imported."""
    bases = cls.__mro__
    return any(c.__name__ == name and c.__module__.partition(".")[0] == library for c in bases)


def is_py_env(env: object) -> bool:
    """Tells whether this is a PyEnvironment."""
    return inherits(env, "tf_agents", "PyEnvironment")


def is_tf_env(env: object) -> bool:
    """Tells whether this is a TFEnvironment."""
    return inherits(env, "tf_agents", "TFEnvironment")


def is_tf_agents_env(env: object) -> bool:
    """Tells whether this is a PyEnvironment or a TFEnvironment."""
    return is_py_env(env) or is_tf_env(env)


def has_old_gym_api(env_class: type) -> bool:
    """Tells whether a class is of gym up to 0.25, whose envs have `seed(n)` and `render(mode)`."""
    return any(cls.__module__ == "gym.core" and "seed" in vars(cls) for cls in env_class.__mro__)


def is_from_library(method: object) -> bool:
    """Tells whether a wrapper's method comes from a library whose wrappers are known."""
    library = str(getattr(method, "__module__", "")).partition(".")[0]
    return library in ("gym", "gymnasium", "pettingzoo", "tfa_bridge")


def skips_frames(wrapper: object) -> bool:
    """Tells whether a wrapper has a setting that is named as those of frame skips are."""
    return any("skip" in name or "repeat" in name for name in vars(wrapper))


def holds_adapted(env: object) -> bool:
    """Tells whether the env, or any env inside it, came from `adapt`, even in a worker."""
    return any(
        inherits(inner, "tfa_bridge", "AdaptedEnvironment") or _own(inner, "_holds_adapted")
        for inner in envs_inside(env)
    )


def holds_seat(env: object) -> bool:
    """Tells whether the env, or any env inside it, plays a game by turns, even in a worker."""
    return any(
        inherits(x, "tfa_bridge", "Seat") or _own(x, "_holds_seat") for x in envs_inside(env)
    )


def has_idle_lanes(env: object) -> bool:
    """Tells whether a TF-Agents env is a game's, in which agents who do not play repeat LAST."""
    return any(_own(layer, "_has_idle_lanes") for layer in all_layers(env))


def find_attribute(env: Any, name: str, default: Any = _MISSING) -> Any:
    """Does `getattr` through Gymnasium's wrappers, which forward nothing."""
    for layer in layers(env):
        value = getattr(layer, name, _MISSING)
        if value is not _MISSING:
            return value
    if default is _MISSING:
        raise AttributeError(f"Neither the bridge nor {type(innermost(env)).__name__} has {name!r}")
    return default


def from_metadata(env: object, key: str) -> Any:
    """Reads a key from the outermost layer whose `metadata` has it, or gives None."""
    found = (getattr(layer, "metadata", None) for layer in layers(env))
    return next((each[key] for each in found if isinstance(each, Mapping) and key in each), None)


def layer_having(env: object, name: str) -> Any:
    """Finds the outermost layer that has an attribute itself, and does not only forward it."""
    stack = all_layers(env)
    own = (x for x in stack if _has_own(x, name))
    return next(own, stack[-1] if hasattr(stack[-1], name) else None)


def has_attribute(env: object, name: str) -> bool:
    """Tells whether the env or one of its wrappers has an attribute."""
    return layer_having(env, name) is not None


def call_attribute(
    env: object, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """Calls a method found through the wrappers. Any other attribute gives its value."""
    if (layer := layer_having(env, name)) is None:
        kind = type(all_layers(env)[-1]).__name__
        raise AttributeError(f"Neither {kind} nor any of its wrappers has {name!r}")
    value = getattr(layer, name)
    return value(*arguments, **keywords) if callable(value) else value


def set_attribute(env: object, name: str, value: object) -> None:
    """Sets an attribute on the outermost layer that has it, or else on the innermost."""
    stack = all_layers(env)
    holders = (x for x in stack if is_forwarding(x) or _has_own(x, name))
    if (holder := next(holders, None)) is None and is_py_env(stack[-1]):
        lanes = _own(stack[-1], "_envs")  # of stock's batches
        if isinstance(lanes, (list, tuple)):
            raise AttributeError(
                f"{name}: {type(stack[-1]).__name__} would keep this from its envs. Set it on "
                "each of them, or make the batch with tfa_bridge.load_batch."
            )
    setattr(stack[-1] if holder is None else holder, name, value)


def is_forwarding(env: object) -> bool:
    """Tells whether this is a wrapper of the bridge, which hands on what is set on it."""
    return inherits(env, "tfa_bridge", "Forwarding")


def _has_own(layer: object, name: str) -> bool:
    return inspect.getattr_static(layer, name, _MISSING) is not _MISSING


@contextmanager
def shadowed(owner: object, name: str, value: object) -> Iterator[None]:
    """Gives one instance's public attribute another value for the block."""
    own = vars(owner)
    before, own[name] = own.get(name, _MISSING), value
    try:
        yield
    finally:
        if before is _MISSING:
            del own[name]
        else:
            own[name] = before


def takes(env: Any, method: str, argument: str, *, named: bool = False) -> bool:
    """Tells whether a keyword reaches a layer that accepts it; with `named`, by its name."""
    for layer in layers(env):
        try:
            parameters = inspect.signature(getattr(layer, method)).parameters
        except (AttributeError, TypeError, ValueError):
            return False
        if argument in parameters:
            return True
        if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            return False
    return not named


def understands_return_info(env: object) -> bool:
    """Tells whether every wrapper copes with old Gym's `reset(return_info=True)`.

    A user's `reset(**kwargs)` would pass it on, and take the pair for an observation.
    """

    def understands(layer: Any) -> bool:
        is_gyms = getattr(type(layer).reset, "__module__", "").startswith("gym.")
        if is_gyms or not takes(layer, "reset", "return_info", named=True):
            return True
        return "return_info" in inspect.signature(layer.reset).parameters

    return all(understands(layer) for layer in layers(env) if hasattr(type(layer), "reset"))


def inner_time_limits(env: object) -> list[int]:
    """Lists the time limits of the env's wrappers, Gym's and TF-Agents', outermost first."""
    limits: Any = (
        layer.duration
        if inherits(layer, "tf_agents", "TimeLimit")
        else _own(layer, "_max_episode_steps")
        for layer in all_layers(env)
    )
    return [int(limit) for limit in limits if limit and limit != float("inf")]


def is_old_time_limit(layer: object) -> bool:
    """Tells whether this is old Gym's TimeLimit, which tells of a time-out in the info."""
    return inherits(layer, "gym", "TimeLimit") and has_old_gym_api(type(layer))


def has_twin_time_limit(env: object) -> bool:
    """Tells whether old Gym's TimeLimit lies over another of the same length."""
    old = filter(is_old_time_limit, layers(env))
    return any(x[0] == min(x) and x[0] in x[1:] for x in map(inner_time_limits, old) if x)


def has_timed_out(env: object) -> bool:
    """Tells whether one of Gym's TimeLimit wrappers has run out, by its own count of steps."""
    wrappers = (getattr(layer, "__dict__", {}) for layer in layers(env)[:-1])
    return any(
        0 < (x.get("_max_episode_steps") or 0) <= (x.get("_elapsed_steps") or 0) for x in wrappers
    )


def declared_mask_form(env: object) -> object:
    """Reads what the env's metadata says of its action masks; see `Mask`."""
    return from_metadata(env, MASK_KEY)


def mask_method(env: object) -> Callable[..., Any] | None:
    """Finds `action_masks`, by which sb3-contrib's envs give their mask. It may be a property."""
    layer = layer_having(env, "action_masks")
    stored = inspect.getattr_static(layer, "action_masks", None)
    passes_it_on = inherits(layer, "tfa_bridge", "GymnasiumEnv")  # by a property that may raise
    if isinstance(stored, (property, np.ndarray, list)) and not passes_it_on:
        return partial(masks_of, layer)
    method = getattr(layer, "action_masks", None)
    return method if callable(method) else None


def masks_of(layer: Any) -> Any:
    """Gives the value of a layer's `action_masks`, or calls it if it is a method."""
    return masks() if callable(masks := layer.action_masks) else masks


def mask_by_method(env: object) -> Any:
    """Calls the env's `action_masks()`, or gives None if it has no such method."""
    return method() if (method := mask_method(env)) else None


def has_mask_method(env: object) -> bool:
    """Tells whether the env or its lanes have `action_masks()`, even lanes in other processes."""
    inside = envs_inside(env)
    batches = (x for x in inside if inherits(x, "tfa_bridge", "BatchEnvironment"))
    return any(map(mask_method, inside)) or any(x._stepper.lanes.has_mask_method() for x in batches)
