"""Running code that draws from `random` or `np.random`, unseen by the rest of the program."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def generator_owner(layers: Iterable[object]) -> object:
    """Finds a layer that keeps a generator of its own, and so does not follow the global ones."""
    kinds = (random.Random, np.random.RandomState, np.random.Generator)
    held = ((layer, x) for layer in layers for x in getattr(layer, "__dict__", {}).values())
    return next((layer for layer, value in held if isinstance(value, kinds)), None)


def seed_globals(seed: int) -> None:
    """Seeds `random` and `np.random`."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


def get_globals() -> tuple[Any, Any]:
    """Gives the state of both global generators."""
    return random.getstate(), np.random.get_state()


def set_globals(state: tuple[Any, Any]) -> None:
    """Puts back a state from `get_globals`."""
    random.setstate(state[0])
    np.random.set_state(state[1])


@contextmanager
def borrowed_globals(seed: int | None) -> Iterator[None]:
    """Seeds the global generators for the block, and then puts them back as they were."""
    state = get_globals()
    try:
        if seed is not None:
            seed_globals(seed)
        yield
    finally:
        set_globals(state)
