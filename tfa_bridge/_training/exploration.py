"""Random draws that last for several steps, so that an agent gets somewhere. No TensorFlow.

A draw lasts for n steps with a chance in proportion to 1 / n^2, as in Dabney et al., "Temporally
extended epsilon-greedy exploration". Most are short, and a few cross a good part of an episode.
"""

from collections.abc import Callable

import numpy as np

from .._agents import Nest
from .._sampling.arrays import random_stream
from .._spaces import nest
from .steps import Arrays, Step

LONGEST = 100  # steps
ENOUGH_FINDS = 20  # lasting noise biases PPO's gradient, and with 100 some policies have collapsed


class Durations:
    """Draws how many steps something lasts.

    Attributes:
        mean: The mean of those.
    """

    def __init__(self, random: np.random.Generator, longest: int) -> None:
        steps = np.arange(1, longest + 1)
        chances = steps**-2.0 / np.sum(steps**-2.0)
        self._random, self._ends, self.mean = random, np.cumsum(chances)[:-1], chances @ steps

    def draw(self, lanes: int) -> np.ndarray:
        """Gives one for each lane."""
        return self._ends.searchsorted(self._random.random(lanes)) + 1


class Noise:
    """A policy's noise. At any one step it has the distribution that a fresh draw has.

    Attributes:
        lasts: Whether a lane keeps its draw for some steps.
    """

    def __init__(self, random: np.random.Generator, lanes: int, lasts: bool) -> None:
        self._random, self._lanes, self.lasts = random, lanes, lasts
        self._durations = Durations(random, LONGEST)
        self._left, self._is_over = np.zeros(lanes, np.int64), np.ones((lanes, 1), bool)
        self._kept: dict[int, np.ndarray] = {}

    def step(self) -> None:
        """Moves on to the next step."""
        if self.lasts:
            is_over = self._left <= 1
            self._left = np.where(is_over, self._durations.draw(self._lanes), self._left - 1)
            self._is_over = is_over[:, None]

    def normal(self, width: int, part: int = 0) -> np.ndarray:
        """Gives standard normal numbers for a part of the action, a row for each lane."""
        return self._keep(part, self._random.standard_normal((self._lanes, width), np.float32))

    def gumbel(self, width: int, part: int = 0) -> np.ndarray:
        """Gives numbers such that the largest sum with some logits is a draw from those."""
        return self._keep(part, self._random.gumbel(size=(self._lanes, width)))

    def _keep(self, part: int, fresh: np.ndarray) -> np.ndarray:
        if self.lasts:
            fresh = self._kept[part] = np.where(self._is_over, fresh, self._kept.get(part, fresh))
        return fresh


class UntilFound:
    """Ends lasting noise once enough steps have been a termination, or had an unusual reward."""

    def __init__(self, noise: Noise) -> None:
        self._noise, self._finds = noise, 0
        self._usual: float | None = None  # the first reward

    def __call__(self, step: Step, steps: int) -> None:
        if self._noise.lasts and len(rewards := step.reward[valid := step.valid]):
            self._usual = rewards[0] if self._usual is None else self._usual
            self._finds += int(np.sum((rewards != self._usual) | (step.discount[valid] == 0)))
            self._noise.lasts = self._finds < ENOUGH_FINDS


class RandomActions:
    """Puts random actions in the place of a policy's, each for a few steps."""

    def __init__(
        self, actions: Nest, lanes: int, random: np.random.Generator, longest: int = LONGEST
    ) -> None:
        self._random, self._durations = random, Durations(random, longest)
        self._stream = random_stream(actions, random, (lanes,))
        self._left, self._kept = np.zeros(lanes, np.int64), nest.leaves(next(self._stream))

    def mix(
        self, action: Arrays, share: float | np.ndarray, allow: Callable[[Arrays], Arrays]
    ) -> Arrays:
        """Replaces that share of all actions, in the long run. `allow` mends a forbidden one."""
        left, lanes = self._left, len(self._left)
        chance = share / (share + (1 - share) * self._durations.mean)
        starts = self._random.random(lanes) < chance
        if np.count_nonzero(starts) and np.count_nonzero(starts := starts & (left == 0)):
            left = np.where(starts, self._durations.draw(lanes), left)
            self._kept = _where(starts, nest.leaves(next(self._stream)), self._kept)
        if not np.count_nonzero(left):
            return action
        self._left, self._kept = np.maximum(left - 1, 0), allow(self._kept)
        return _where(left > 0, self._kept, action)


def _where(lanes: np.ndarray, chosen: Arrays, others: Arrays) -> Arrays:
    return [np.where(lanes, a.T, b.T).T for a, b in zip(chosen, others, strict=True)]
