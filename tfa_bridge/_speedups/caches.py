"""What a speed-up remembers of an object."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

_Cache = TypeVar("_Cache", bound="Cache")


class Cache:
    """What is remembered of one object. It is kept on the object, so that both are freed together.

    Checkpoints and SavedModels do not see it, and a copy or a pickle of the object starts afresh.
    """

    def __init__(self, owner: object) -> None:
        self.owner: Callable[[], Any] = weakref.ref(owner)

    def is_stale(self) -> bool:
        """Whether the object has changed so that nothing which was remembered holds."""
        return False

    def __reduce__(self) -> tuple[object, ...]:
        return tuple, ()


def cache_of(owner: object, kind: type[_Cache]) -> _Cache:
    """Returns an object's cache, which is made anew if it is missing or stale."""
    cache = vars(owner).get("_tfa_bridge_cache")
    if type(cache) is not kind or cache.owner() is not owner or cache.is_stale():
        cache = vars(owner)["_tfa_bridge_cache"] = kind(owner)
    return cache
