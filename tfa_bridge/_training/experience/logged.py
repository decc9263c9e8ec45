"""Experience for an offline agent: windows of logged episodes, drawn at random."""

import numpy as np

import tensorflow as tf
from tf_agents.agents import BehavioralCloningAgent, TFAgent

from ..calls import batched
from ..logged import Episodes
from ..returns import ReturnScale
from ..steps import Batch, BatchShape, Step
from .base import MOST_UPDATES, Experience, updates_in_a_call


class Logged(Experience):
    """Has all of its steps from the start, and so nothing to save."""

    def __init__(
        self,
        agent: TFAgent,
        episodes: Episodes,
        size: int,
        random: np.random.Generator,
        returns: ReturnScale,
    ) -> None:
        self._episodes, self._random, self._returns = episodes, random, returns
        spec = agent.training_data_spec
        self._seen = len(tf.nest.flatten(spec.observation))
        is_cloning = isinstance(agent, BehavioralCloningAgent)
        time = (
            agent._as_trajectory._num_outer_dims - 1 if is_cloning else agent.train_sequence_length
        )
        updates = updates_in_a_call(MOST_UPDATES, batched(spec, size, time or 1))
        self.shape = BatchShape(updates, size, time)
        # Boundary rows start no window, so the n-th step lies as many rows on as episodes ended.
        starts = episodes.columns.starts
        self._firsts = starts - np.arange(len(starts))

    def sample(self, k: int) -> Batch:
        steps = self._random.integers(
            len(self._episodes) - len(self._firsts), size=(k, self.shape.size)
        )
        places = steps + self._firsts.searchsorted(steps, "right") - 1
        if self.shape.time:
            places = places[..., None] + np.arange(self.shape.time)
        kind, *middle, next_kind, reward, discount = self._episodes.rows(places)
        seen, taken = middle[: self._seen], middle[self._seen :]
        return Batch(self._returns.scaled(Step(kind, seen, taken, [], next_kind, reward, discount)))
