"""What a speed-up remembers of an object, and eager methods that become graphs once they repeat."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any, TypeVar

import tensorflow as tf

from . import internals, nests

_Cache = TypeVar("_Cache", bound="Cache")
_Function = TypeVar("_Function", bound=Callable[..., object])

_EAGER_CALLS = 20  # of one signature before its trace, which costs about as much as they do
_MOST_SIGNATURES = 8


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


def skip_autograph(function: _Function) -> _Function:
    """Has AutoGraph call a function as it is, without the cost of `do_not_convert` on each call."""
    return internals.mark_as_converted(function)  # type: ignore[no-any-return]


class RepeatedCall(Cache):
    """Counts the eager calls of one method of an object, and traces the signatures that repeat."""

    def __init__(self, owner: object) -> None:
        super().__init__(owner)
        self._calls: dict[Hashable, int] = {}
        self._functions: dict[Hashable, internals.Function | None] = {}

    def may_trace(self) -> bool:
        """Whether a graph would do what the method does."""
        return True

    def function_for(
        self, method: Callable[..., object], arguments: tuple[object, ...]
    ) -> internals.Function | None:
        """Returns the graph function for these arguments, or None if the call is to stay eager."""
        if (signature := nests.signature_of_call(arguments, [])) is None:
            return None
        if signature in self._functions:
            return self._functions[signature]
        if len(self._calls) >= _MOST_SIGNATURES:
            self._calls.clear()
        self._calls[signature] = calls = self._calls.get(signature, 0) + 1
        if calls >= _EAGER_CALLS and len(self._functions) < _MOST_SIGNATURES:
            self._functions[signature] = self._trace(method, arguments)
        return None

    def _trace(
        self, method: Callable[..., object], arguments: tuple[object, ...]
    ) -> internals.Function | None:
        function = tf.function(MethodType(method, self.owner()), autograph=False)
        try:
            return (
                function
                if self.may_trace() and function.get_concrete_function(*arguments)
                else None
            )
        except Exception:  # the method needs eager tensors, or will raise its own error
            return None
