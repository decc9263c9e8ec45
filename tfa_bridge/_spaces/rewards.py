"""Rewards: one float32, or float32 arrays where the env has a `reward_space`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import nest
from .casting import as_numbers, exact_cast
from .describe import SpaceOptions, describe
from .errors import SpaceError, first_of
from .leaf import Leaf

FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT32 = np.dtype(np.float32)
SCALAR = Leaf.unbounded("reward", (), _FLOAT32)


class Rewards:
    """Checks an env's rewards, and turns them into float32."""

    def __init__(self, reward_space: Any = None) -> None:
        self.is_scalar = reward_space is None
        self.structure: Any = SCALAR
        if reward_space is not None:
            # Unbounded, since the zero reward of a FIRST step may lie outside the space.
            self.structure = nest.map_leaves(
                lambda leaf: Leaf.unbounded(leaf.path, leaf.shape, _FLOAT32),
                describe(reward_space, "reward", SpaceOptions()).structure,
            )

    def zero(self, outer: tuple[int, ...] = ()) -> Any:
        return nest.map_leaves(lambda leaf: np.zeros(outer + leaf.shape, _FLOAT32), self.structure)

    def encode(self, reward: Any, outer: tuple[int, ...] = (), ignored: Any = None) -> Any:
        """Checks a reward and copies it to float32, with zero in the lanes that `ignored` picks."""
        if self.is_scalar:
            return self._encode_leaf(self.structure, reward, outer, ignored)
        return nest.map_parts(
            lambda leaf, part: self._encode_leaf(leaf, part, outer, ignored),
            self.structure,
            reward,
            "reward",
        )

    def stack(self, rewards: Sequence[Any]) -> Any:
        """Joins the lanes' rewards, which have been checked, into one batch."""
        return (
            np.array(rewards, _FLOAT32) if self.is_scalar else nest.stack(self.structure, rewards)
        )

    def _encode_leaf(self, leaf: Leaf, value: Any, outer: tuple[int, ...], ignored: Any) -> Any:
        array = reward_array(leaf, value, outer)
        if ignored is not None:
            array = array.copy()
            array[ignored] = 0
        result = as_float32(array, leaf.path)
        # The product is the quickest proof that all are finite.
        if np.vdot(result, result) < np.inf or (finite := np.isfinite(result)).all():
            return result
        fix = "Look for a division by 0, or the log of a number up to 0; check_env can replay it."
        found = first_of(result, ~finite).replace("nan", "NaN")
        raise SpaceError("bounds", leaf.path, "a finite number", found, fix)


def as_float32(array: np.ndarray, path: str) -> np.ndarray:
    """Copies a reward to float32, and raises a SpaceError if that would change it."""
    fix = "Scale the reward down. To have a large integer rounded, return float(reward)."
    return exact_cast(array, _FLOAT32, path, fix)


def reward_array(leaf: Leaf, value: Any, outer: tuple[int, ...]) -> np.ndarray:
    """Reads a reward as an array of the leaf's shape, in its own dtype."""
    array, shape = as_numbers(value, leaf.path), outer + leaf.shape
    if array.shape == shape:
        return array
    if leaf.size == 1 and array.size == np.prod(outer) and array.shape[: len(outer)] == outer:
        return array.reshape(shape)
    fix = "Return one number, or declare a vector reward by giving the env a reward_space."
    if leaf.shape:
        fix = (
            "The shape comes from the env's reward_space. If a wrapper makes the reward a scalar, "
            "set reward_space = None on that wrapper."
        )
    raise SpaceError("shape", leaf.path, f"shape {shape}", f"shape {array.shape}", fix)
