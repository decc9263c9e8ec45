"""Copying TF-Agents' env wrappers, and setting attributes through them."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from .._sources.layers import envs_inside, is_forwarding, set_attribute
from .changes import Replacement


def changes() -> Iterator[Replacement]:
    """Mends the base classes of the wrappers, the batch and the TF env."""
    methods = {"__getattr__": _get, "__setattr__": _set, "__copy__": _copy}
    for name, method in methods.items():
        yield "environments.wrappers", f"PyEnvironmentBaseWrapper.{name}", method
    yield "environments.batched_py_environment", "BatchedPyEnvironment.__setattr__", _set
    yield "environments.tf_py_environment", "TFPyEnvironment.__setattr__", _set
    yield "environments.tf_wrappers", "TFEnvironmentBaseWrapper.__setattr__", _set


def _get(self: Any, name: str) -> Any:
    if name in ("_env", "__deepcopy__", "__getstate__", "__setstate__"):
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
    return getattr(self._env, name)


def _set(self: Any, name: str, value: object) -> None:
    # Stock's own wrappers keep only private attributes. A user's subclass may keep any.
    if (
        name[0] != "_"
        and type(self).__module__.startswith("tf_agents.")
        and name not in vars(self)
        and not hasattr(type(self), name)
        and any(map(is_forwarding, envs_inside(self)))
    ):
        set_attribute(self, name, value)
    else:
        object.__setattr__(self, name, value)


def _copy(self: Any) -> Any:
    return copy.deepcopy(self)
