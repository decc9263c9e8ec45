"""What the loop asks of a store of experience."""

from pathlib import Path
from typing import Protocol

import numpy as np

import tensorflow as tf

from ..calls import byte_size
from ..steps import Batch, BatchShape, Step

MOST_UPDATES, _MOST_BYTES = 16, 2**22  # in one call; beyond these, its own cost is negligible


class Experience(Protocol):
    """Gives the batches for updates."""

    shape: BatchShape

    def require_updates(self, steps: int) -> None:
        """Raises ValueError if no update could be due between `steps` and the run's end."""
        return

    def sample(self, k: int) -> Batch:
        """Gives the batches for k of the updates that are due."""

    def report(self, errors: np.ndarray) -> None:
        """Takes the temporal-difference errors, [k, size], of a sample that had weights."""
        return

    def save(self, file: Path) -> None:
        """Writes what a resumed run needs."""
        return

    def restore(self, file: Path, format_version: int) -> None:
        """Reads what `save` wrote, once the env's statistics are back."""
        return


class Collected(Experience, Protocol):
    """Takes an actor's steps, and says when updates are due."""

    def add(self, step: Step, steps: int) -> int:
        """Takes the step that brought the run to `steps`. Gives how many updates are now due."""

    def time_out(self, lanes: np.ndarray) -> None:
        """Makes the latest step of each marked lane its episode's last, with its discount kept."""

    def finish(self, last: Step) -> int:
        """Takes the run's last observation, and gives how many updates are due on what is left."""


def updates_in_a_call(due: int, batch: list[tf.TensorSpec]) -> int:
    """Gives how many updates to take in one call, where so many are due at a time."""
    return max(min(due, MOST_UPDATES, _MOST_BYTES // sum(map(byte_size, batch))), 1)
