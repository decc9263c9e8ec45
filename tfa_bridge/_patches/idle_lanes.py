"""Counting an agent that has left a game once, although its idle lane repeats LAST.

A driver makes one time step both the end of a transition and the start of the next. So an idle
step that is no LAST would be learnt from, and one that is LAST counts as another episode. The
game's env therefore marks its idle steps, with a discount of -0.0, and this repair of
`Trajectory.is_last` leaves out marked steps alone.
"""

from collections.abc import Iterator
from functools import wraps
from typing import Any

import numpy as np

import tensorflow as tf
from tf_agents.trajectories import Trajectory

from .changes import Replacement

_MARK = np.float32(-0.0).view(np.int32)


def is_idle(discount: Any) -> Any:
    """Marks the idle steps in a float32 array or tensor of discounts."""
    if tf.is_tensor(discount):
        return tf.equal(tf.bitcast(discount, tf.int32), _MARK)
    return discount.view(np.int32) == _MARK


def idle_among(steps: Any, discount: Any) -> Any:
    """Marks those of the marked steps that are idle. Stock takes anything for a discount."""
    if not _is_like(discount, steps) or discount.dtype != np.float32:
        return steps & False
    return steps & is_idle(discount)


def changes() -> Iterator[Replacement]:
    """Gives the one replacement that the repair makes."""
    stock = Trajectory.is_last

    @tf.autograph.experimental.do_not_convert
    @wraps(stock)
    def is_last(self: Trajectory) -> Any:
        result = stock(self)
        if not _is_like(self.step_type, result):  # such a trajectory is not from a game
            return result
        return result & ~idle_among(self.is_boundary(), self.discount)

    yield "trajectories.trajectory", "Trajectory.is_last", is_last


def _is_like(value: object, like: Any) -> bool:
    if isinstance(like, (np.ndarray, np.generic)):
        return isinstance(value, (np.ndarray, np.generic)) and value.shape == like.shape
    is_tensor = isinstance(value, tf.Tensor) and isinstance(like, tf.Tensor)
    return is_tensor and bool(like.shape.is_compatible_with(getattr(value, "shape", None)))
