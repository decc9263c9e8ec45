"""Closing a server, a stream or a reader when its owner is collected."""

import weakref
from collections.abc import Callable


def on_collection(
    owner: object, function: Callable[..., object], *arguments: object
) -> Callable[[], object]:
    """Calls a function once: when `owner` is collected, or when the result is called.

    Unlike `__del__`, it does not run while the interpreter is being taken apart.
    """
    finalizer = weakref.finalize(owner, function, *arguments)
    finalizer.atexit = False
    return finalizer
