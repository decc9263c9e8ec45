"""Ways to repair a method of TF-Agents and still run its own code."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias

from tensorflow.python.autograph.core.ag_ctx import Status, control_status_ctx
from tensorflow.python.autograph.impl.api import autograph_artifact, tf_convert

Function: TypeAlias = Callable[..., Any]


def around(stock: Function, repair: Function) -> Function:
    """Returns `repair` with the stock function as its first argument.

    AutoGraph leaves the repair as it is, and converts the stock function and the user's code that
    this calls just where it would have without the repair.
    """

    @wraps(stock, updated=())
    def repaired(*args: object, **kwargs: object) -> Any:
        status = control_status_ctx()
        is_converting = status.status is Status.ENABLED
        return repair(tf_convert(stock, status) if is_converting else stock, *args, **kwargs)

    return autograph_artifact(repaired)  # type: ignore[no-any-return]


class Overlay:
    """Stands for an object in one call of a stock method, with some attributes replaced."""

    def __init__(self, inner: object, **replaced: object) -> None:
        vars(self).update(replaced, _inner=inner)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._inner, name, value)
