"""Looking through a stack of Gym wrappers, by structure and not by version."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from .._spaces.masks import MASK_KEY

TRUNCATED_KEY = "TimeLimit.truncated"  # where old Gym's info tells a time-out from a death
_MISSING: Any = object()


def layers(env: Any) -> Iterator[Any]:
    """The env and all that it wraps, outermost first."""
    seen = set()
    while env is not None and id(env) not in seen:
        seen.add(id(env))
        yield env
        env = next((e for name in ("env", "venv") if hasattr(e := _own(env, name), "reset")), None)


def envs_inside(env: object) -> Iterator[object]:
    """It also goes through TF-Agents' wrappers, `to_gymnasium` and the lanes in this process."""
    seen, waiting = set(), [env]
    while waiting:
        if id(env := waiting.pop()) in seen or not hasattr(type(env), "reset"):
            continue
        seen.add(id(env))
        yield env
        for name in ("env", "venv", "envs", "py_env", "_env", "_envs", "_gym_env"):
            inner = _own(env, name)
            waiting += inner if isinstance(inner, (list, tuple)) else [inner]


def holds_adapted(env: object) -> bool:
    return any(inherits(inner, "tfa_bridge", "AdaptedEnvironment") for inner in envs_inside(env))


def _own(env: object, name: str) -> object:
    """Never a forwarded attribute. Asking for `__dict__` would slow all of the env's attributes."""
    try:
        is_stored = not isinstance(getattr(type(env), name, None), property)
        return object.__getattribute__(env, name) if is_stored else None
    except AttributeError:
        return None


def innermost(env: Any) -> Any:
    return list(layers(env))[-1]


def unwrapped(env: Any) -> Any:
    """Stops at an env that merely contains another, where `innermost` goes on."""
    return env.unwrapped if hasattr(env, "unwrapped") else innermost(env)


def find_attribute(env: Any, name: str, default: Any = _MISSING) -> Any:
    """Like `getattr`, but through Gymnasium's wrappers, which forward nothing."""
    for layer in layers(env):
        value = getattr(layer, name, _MISSING)
        if value is not _MISSING:
            return value
    if default is _MISSING:
        raise AttributeError(f"Neither the bridge nor {type(innermost(env)).__name__} has {name!r}")
    return default


def inherits(value: Any, library: str, name: str) -> bool:
    """`isinstance` against a library that may not be imported."""
    return descends(type(value), library, name)


def descends(cls: type, library: str, name: str) -> bool:
    bases = cls.__mro__
    return any(c.__name__ == name and c.__module__.partition(".")[0] == library for c in bases)


def takes(env: Any, method: str, argument: str, *, named: bool = False) -> bool:
    """Whether `argument` reaches a layer that accepts it; with `named`, not just as **kwargs."""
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
    """A user's `reset(**kwargs)` would pass it on, and take the pair for an observation."""

    def understands(layer: Any) -> bool:
        is_gyms = getattr(type(layer).reset, "__module__", "").startswith("gym.")
        if is_gyms or not takes(layer, "reset", "return_info", named=True):
            return True
        return "return_info" in inspect.signature(layer.reset).parameters

    return all(understands(layer) for layer in layers(env) if hasattr(type(layer), "reset"))


def has_twin_time_limit(env: object) -> bool:
    """Whether old Gym's TimeLimit lies over another of the same length."""
    for layer in layers(env):
        if inherits(layer, "gym", "TimeLimit") and has_old_gym_api(type(layer)):
            limits = inner_time_limits(layer)
            if limits.count(min(limits, default=0)) > 1 and limits[0] == min(limits):
                return True
    return False


def inner_time_limits(env: Any) -> list[int]:
    limits: Any = (_own(layer, "_max_episode_steps") for layer in layers(env))
    return [int(limit) for limit in limits if limit and limit != float("inf")]


def declared_mask_form(env: object) -> object:
    """What the env's metadata says of its action masks; see `Mask`."""
    for layer in layers(env):
        metadata = getattr(layer, "metadata", None)
        if isinstance(metadata, Mapping) and MASK_KEY in metadata:
            return metadata[MASK_KEY]
    return None


def is_tf_agents_env(env: Any) -> bool:
    return any(inherits(env, "tf_agents", name) for name in ("PyEnvironment", "TFEnvironment"))


def has_old_gym_api(env_class: type) -> bool:
    """True up to gym 0.25, whose envs have `seed(n)` and `render(mode)`."""
    return any(cls.__module__ == "gym.core" and "seed" in vars(cls) for cls in env_class.__mro__)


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


_ABSENT = object()


def _all_layers(env: object) -> Iterator[Any]:
    """It goes on through the wrappers of TF-Agents and PettingZoo, and into a Gym env of ours."""
    stack = list(layers(env))
    yield from stack
    own = getattr(stack[-1], "__dict__", {})
    names = (
        ("_env", "_gym_env") if inherits(stack[-1], "tf_agents", "PyEnvironment") else ("aec_env",)
    )
    if inner := [own[name] for name in names if own.get(name) is not None]:
        yield from _all_layers(inner[0])


def holder(env: object, name: str) -> Any:
    """The outermost layer that has the attribute itself, and does not just forward it; or None."""
    stack = list(_all_layers(env))
    own = (x for x in stack if inspect.getattr_static(x, name, _ABSENT) is not _ABSENT)
    return next(own, stack[-1] if hasattr(stack[-1], name) else None)


def has_attribute(env: object, name: str) -> bool:
    return holder(env, name) is not None


def call_attribute(env: object, call: tuple[str, Sequence[Any], Mapping[str, Any]]) -> Any:
    name, arguments, keywords = call
    if (layer := holder(env, name)) is None:
        kind = type(list(_all_layers(env))[-1]).__name__
        raise AttributeError(f"Neither {kind} nor any of its wrappers has {name!r}")
    value = getattr(layer, name)
    return value(*arguments, **keywords) if callable(value) else value


def mask_by_method(env: object, _: object = None) -> Any:
    """What sb3-contrib's `action_masks()` gives; None if the env has no such method."""
    method = find_attribute(env, "action_masks", None)
    return method() if callable(method) else None


def set_attribute(env: object, change: tuple[str, object]) -> None:
    layer = holder(env, change[0])
    setattr(env if layer is None else layer, *change)
