"""Reading and writing an env's attributes through its wrappers, as Gymnasium's vector envs do."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .layers import find_attribute, inherits, layers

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
