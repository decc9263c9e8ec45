"""What a batched PyEnvironment needs from its lanes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ..._spaces import nest
from ..._spaces.errors import show
from ..calls import whole_seed
from ..encoded import Codecs

Batch = tuple[np.ndarray, Any, Any]  # outcomes, rewards, observations


class Lanes(ABC):
    size: int
    codecs: Codecs
    gym: Any  # what the user's attributes are looked up on

    @abstractmethod
    def reset(self) -> Any:
        """Starts a new episode in every lane, and gives the observations."""

    @abstractmethod
    def step(self, actions: Any) -> Batch: ...

    @abstractmethod
    def seed(self, seeds: list[int] | None) -> None: ...

    @abstractmethod
    def set_reset_options(self, options: Any) -> None: ...

    @abstractmethod
    def info(self) -> Any: ...

    @abstractmethod
    def render(self, mode: str) -> Any: ...

    @abstractmethod
    def close(self) -> None: ...


def lane_seeds(seed: Any, size: int) -> list[int] | None:
    """Lane i gets seed + i, as in Gymnasium."""
    if seed is None:
        return None
    if not nest.is_sequence(seed):
        return [whole_seed(seed) + lane for lane in range(size)]
    if len(seed) != size:
        raise ValueError(f"seed: expected one number, or {size} of them, found {show(seed)}.")
    return [whole_seed(one) for one in seed]


def stack_frames(frames: Any) -> Any:
    if frames is None or all(frame is None for frame in frames):
        return None
    return np.stack(frames) if all(isinstance(f, np.ndarray) for f in frames) else list(frames)
