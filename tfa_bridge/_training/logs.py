"""A run's history as TensorBoard's event files."""

import math
from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf


class Logs:
    """Writes figures into a folder, or nowhere if that is None."""

    def __init__(self, folder: Path | None) -> None:
        self._writer = folder and tf.summary.create_file_writer(str(folder))

    def write(self, steps: int, figures: Mapping[str, float]) -> None:
        """Writes those figures of a row that are known."""
        if self._writer:
            with self._writer.as_default(steps), tf.summary.record_if(True):
                for name, value in figures.items():
                    if name != "steps" and not math.isnan(value):
                        tf.summary.scalar(name, value)
            self._writer.flush()

    def close(self) -> None:
        """Closes the file."""
        if self._writer:
            self._writer.close()
