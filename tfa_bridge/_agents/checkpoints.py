"""The running statistics as something that a TensorFlow checkpoint saves."""

from __future__ import annotations

import json

import numpy as np

import tensorflow as tf

from .normalizing import Moments


class SavedMoments(tf.train.experimental.PythonState):
    """They are read when a checkpoint is written, so a step touches no TensorFlow variable."""

    def __init__(self, moments: dict[int, Moments]) -> None:
        self._moments = {each.leaf.path: each for each in moments.values()}

    def serialize(self) -> str:
        totals = {path: moments.totals for path, moments in self._moments.items()}
        return json.dumps(totals, default=np.ndarray.tolist)  # JSON keeps a float64 exactly

    def deserialize(self, string_value: str) -> None:
        saved = json.loads(string_value)
        expected = {path: moments.leaf.size for path, moments in self._moments.items()}
        found = {path: len(mean) for path, (_, mean, _) in saved.items()}
        if found != expected:
            raise ValueError(
                f"checkpoint: expected statistics of the sizes {expected}, found {found}. Restore "
                "it into an env with the observation space that it was saved from."
            )
        for path, (count, mean, squares) in saved.items():
            self._moments[path].set((count, np.array(mean), np.array(squares)))
