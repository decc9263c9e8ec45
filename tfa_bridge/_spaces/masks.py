"""Action masks: which values of a discrete action are allowed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import nest
from .casting import as_numbers
from .errors import SpaceError

MASK_KEY = "action_mask"


def part_sizes(action_structure: Any) -> list[int] | None:
    """How many values each element of the action has; None unless all are discrete."""
    leaves = nest.leaves(action_structure)
    if not leaves or not all(leaf.is_discrete for leaf in leaves):
        return None
    return [count for leaf in leaves for count in leaf.counts()]


def mask_array(mask: Any, path: str) -> np.ndarray:
    """One array, also from Gymnasium's form for MultiDiscrete: a tuple with a mask a part."""
    if isinstance(mask, (tuple, list)) and mask and all(map(nest.is_sequence, mask)):
        return np.concatenate([mask_array(part, path) for part in mask], axis=-1)
    return as_numbers(mask, path)


def is_joint(shape: tuple[int, ...], sizes: Sequence[int], path: str) -> bool:
    """Whether a mask has an entry for each combination, and not for each value of each part."""
    if shape == (sum(sizes),):
        return False
    if shape in (tuple(sizes), (math.prod(sizes),)):
        return True
    cure = "Give one entry for each action: 1 where it is allowed, 0 where it is not."
    raise SpaceError("shape", path, f"shape {(sum(sizes),)}", f"shape {shape}", cure)


def split_parts(mask: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    if len(sizes) == 1:
        return [mask]
    return np.split(mask, np.cumsum(sizes)[:-1], axis=-1)


def choose_allowed(allowed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random index along the last axis at which `allowed` is true, or any if none is."""
    return np.asarray((rng.random(allowed.shape) + allowed).argmax(axis=-1))
