"""Ways to repair a method of TF-Agents and still run its own code."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias

import tensorflow as tf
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


class UnsavedVariable(tf.__internal__.tracking.Trackable):
    """A variable that goes into a SavedModel, whose functions need it, but into no checkpoint."""

    def __init__(self, value: object, shape: object = None) -> None:
        with tf.init_scope():
            self.variable = tf.Variable(
                value,
                shape=shape,
                trainable=False,
                synchronization=tf.VariableSynchronization.ON_READ,  # one for each replica
                aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
            )

    def _trackable_children(self, save_type: str = "checkpoint", **_: object) -> dict[str, object]:
        return {"variable": self.variable} if save_type == "savedmodel" else {}
