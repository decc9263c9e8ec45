"""The scale that makes an agent blind to the units of the reward."""

import json

import numpy as np

import tensorflow as tf

from .._sources.results import LAST
from .steps import Step


class ReturnScale(tf.train.experimental.PythonState):
    """Follows the root mean square of each lane's discounted sum of rewards.

    Rewards are only multiplied. A shift would change what an episode's end is worth, and clipping
    what a rare prize is.
    """

    def __init__(self, gamma: float, size: float) -> None:
        """Returns get about that `size`. With 0, rewards stay as they are."""
        self._gamma, self._size = gamma, size
        self._sums, self._count, self._squares = np.zeros(1), 0, 0.0

    def __call__(self, step: Step, steps: int) -> None:
        """Takes in a step of every lane."""
        sums = (self._sums if step.lost is None else self._sums * ~step.lost) + step.reward
        self._squares += float(sums.dot(sums))
        self._count += int(np.count_nonzero(step.valid))
        self._sums = sums * (step.next_step_type != LAST) * self._gamma

    def fit(self, rewards: np.ndarray, starts: np.ndarray) -> None:
        """Takes in logged episodes, each with its boundary row, unless it has seen steps before."""
        if self._count or not self._size:
            return
        lengths = np.diff(starts, append=len(rewards)) - 1
        order = np.argsort(-lengths)
        starts, lengths, sums = starts[order], lengths[order], np.zeros(len(starts))
        # They are played side by side, longest first, so those that still run are the first few.
        for step, running in enumerate((-lengths).searchsorted(-np.arange(lengths[0])).tolist()):
            sums = sums[:running] * self._gamma + rewards[starts[:running] + step]
            self._squares += float(sums.dot(sums))
        self._count = int(lengths.sum())

    @property
    def factor(self) -> float:
        """What rewards are multiplied by."""
        is_scaled = self._size and self._squares
        return self._size * float(self._count / self._squares) ** 0.5 if is_scaled else 1.0

    def scaled(self, steps: Step) -> Step:
        """Gives the steps with rewards in the agent's units."""
        return steps._replace(reward=(steps.reward * np.float64(self.factor)).astype(np.float32))

    def serialize(self) -> str:
        """Gives the totals for a checkpoint."""
        return json.dumps([self._count, self._squares])

    def deserialize(self, string_value: str) -> None:
        """Takes the totals from `serialize`."""
        self._count, self._squares = json.loads(string_value)
