"""The learning rate over the course of a run."""

from collections.abc import Callable

import numpy as np

import tensorflow as tf
from tensorflow.python.ops.gen_resource_variable_ops import assign_variable_op

from .._spaces.errors import show
from .algorithms.base import HUGE
from .steps import TrainingError


class Schedule:
    """Sets the rate before each round of updates, by the step at which the round before came.

    So the first round has the whole rate and the last has some, even if they are the same.
    """

    def __init__(
        self, variable: tf.Variable, rate: float | Callable[[float], float], steps: int, span: range
    ) -> None:
        """A number falls over `span`, if that has a length. Its end is the run's total."""
        self._variable, self._rate, self._steps, self._span = variable, rate, steps, span
        try:
            self(steps)
        except TrainingError as error:
            raise ValueError(str(error)) from None
        except TypeError as error:
            raise TypeError(
                "settings: expected learning_rate to be a function of the progress, such as "
                f"lambda progress: 1e-3, and a call with a number gave: {error}"
            ) from error

    def __call__(self, steps: int) -> None:
        # A variable's own `assign` costs as much as an update of a small network.
        assign_variable_op(self._variable.handle, np.float32(self.rate_at(self._steps)))
        self._steps = steps

    def rate_at(self, steps: int) -> float:
        """Gives the rate after so many steps."""
        total = self._span.stop
        if not callable(self._rate):
            left = max(total - steps, 1) / len(self._span) if self._span else 1
            return self._rate * min(left, 1)
        rate = np.asarray(self._rate(progress := min(steps / total, 1)))
        if rate.dtype.kind in "fiu" and not rate.shape and 0 <= float(rate) <= HUGE:
            return float(rate)
        raise TrainingError(
            f"settings: expected learning_rate({progress:g}) to give a number, 0 or more, found "
            f"{show(rate.tolist())}. The progress goes from 0 to 1."
        )
