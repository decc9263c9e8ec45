"""Acting from a NumPy copy of a small dense network, at a fraction of a call to TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from .exploration import Noise
from .steps import Arrays, Decision

if TYPE_CHECKING:
    import tensorflow as tf
    from tf_agents.specs import BoundedTensorSpec

MOST_WEIGHTS = 500_000  # past this, arithmetic takes the time, and TensorFlow is better at it
FORBIDDEN = np.finfo(np.float32).min  # as a logit

# Takes the weights, the features, any mask, and the noise, which is None for the greedy action.
# Gives the leaves of the action and of the policy's info.
Head: TypeAlias = Callable[
    [Arrays, np.ndarray, np.ndarray | None, Noise | None], tuple[Arrays, Arrays]
]
Twin: TypeAlias = tuple[Sequence["tf.Variable"], Head]  # of a stock policy


class DensePolicy:
    """Decides as a stock policy would, on the weights as they were at the last `refresh`."""

    def __init__(self, twin: Twin, mask_place: int | None, noise: Noise | None) -> None:
        """`mask_place` is the mask's among the observation's leaves."""
        (self._variables, self._head), self._mask_place, self._noise = twin, mask_place, noise
        self.initial_state: Arrays = []
        self.refresh()

    def refresh(self) -> None:
        """Copies the weights."""
        from tensorflow.python.ops.gen_resource_variable_ops import read_variable_op as read

        # A variable's own `numpy` runs a second op, and takes three times as long.
        self._weights = [read(x.handle, x.dtype).numpy() for x in self._variables]

    def decide(self, outcome: Sequence[np.ndarray], observation: Arrays, state: Arrays) -> Decision:
        """Acts in each lane."""
        seen = [array.reshape(len(array), -1) for array in observation]
        mask = None if self._mask_place is None else seen.pop(self._mask_place)
        if self._noise:
            self._noise.step()
        features = seen[0] if len(seen) == 1 else np.concatenate(seen, 1)
        with np.errstate(all="ignore"):  # weights that overflow are reported as such
            action, info = self._head(self._weights, features, mask, self._noise)
        return Decision(action, state, info)


class Range:
    """The bounds of a continuous action.

    Attributes:
        half: Half the distance between those of each element.
        middle: The value halfway between them.
    """

    def __init__(self, spec: BoundedTensorSpec) -> None:
        self._low, self._high = (
            np.broadcast_to(x, spec.shape) for x in (spec.minimum, spec.maximum)
        )
        self.half = ((self._high - self._low) / 2).astype(np.float32)
        self.middle = (self._low + self.half).astype(np.float32)

    def squashed(self, values: np.ndarray) -> np.ndarray:
        """Brings any numbers into the range, smoothly."""
        return np.asarray(self.middle + self.half * np.tanh(values))

    def clipped(self, values: np.ndarray) -> np.ndarray:
        """Brings the numbers that are outside the range to its ends."""
        return np.asarray(np.minimum(np.maximum(values, self._low), self._high))


def relu(values: np.ndarray) -> np.ndarray:
    """Sets negative values to 0."""
    return np.asarray(np.maximum(values, 0))


def hidden(
    weights: Arrays, values: np.ndarray, activation: Callable[[np.ndarray], np.ndarray] = relu
) -> np.ndarray:
    """Runs dense layers, whose kernels and biases alternate in `weights`."""
    for i in range(0, len(weights), 2):
        values = activation(values.dot(weights[i]) + weights[i + 1])
    return values


def outputs(
    weights: Arrays, values: np.ndarray, activation: Callable[[np.ndarray], np.ndarray] = relu
) -> np.ndarray:
    """Runs dense layers, of which the last has no activation."""
    result: np.ndarray = hidden(weights[:-2], values, activation).dot(weights[-2]) + weights[-1]
    return result


def best(values: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Gives the place of each lane's largest value that the mask allows."""
    if mask is not None:  # a NaN counts as the largest, and must not stand in a forbidden place
        values = np.where(mask, np.maximum(values, FORBIDDEN), -np.inf)
    places: np.ndarray = values.argmax(1)
    return places
