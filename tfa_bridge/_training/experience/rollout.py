"""PPO's experience: a rollout of every lane, its advantages, and some passes in minibatches."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

import tensorflow as tf
from tf_agents.agents import PPOAgent

from ..._sources.results import LAST
from ..algorithms import PPO
from ..algorithms.parts import takes_minibatches
from ..calls import Call, batched
from ..returns import ReturnScale
from ..steps import Arrays, Batch, BatchShape, Step
from .base import Collected, updates_in_a_call


class Rollout(Collected):
    """Keeps steps until each lane has `rollout` of them, and the observation after those."""

    def __init__(
        self,
        agent: PPOAgent,
        lanes: int,
        settings: PPO,
        random: np.random.Generator,
        left: int,
        returns: ReturnScale,
    ) -> None:
        self._agent, self._random, self._epochs = agent, random, settings.epochs
        self._returns = returns
        # The steps that are `left` fill no longer one, even if every episode has one step.
        self._length = length = min(settings.rollout, 2 * max(left, 1))
        self._has_trained = False
        self._steps: list[Step] = []
        # The rollout in training and its states, with the lanes end to end.
        self._columns: Arrays = []
        self._states: Arrays = []
        self._picks: Iterator[np.ndarray] = iter(())
        self._takes_minibatches = takes_minibatches(agent)
        self.shape = BatchShape(1, lanes, length + 1)
        if self._takes_minibatches:
            time = min(settings.memory_steps, length) if settings.memory else 1
            sequences = lanes * math.ceil(length / time)
            size = min(math.ceil(settings.batch_size / time), sequences)
            due = settings.epochs * math.ceil(sequences / size)
            updates = updates_in_a_call(due, batched(agent.training_data_spec, size, time))
            self.shape = BatchShape(updates, size, time)
        if (self.shape.size * self.shape.time if self._takes_minibatches else lanes * length) < 2:
            raise ValueError(
                "settings: PPO compares the steps of an update with each other, so it learns "
                "nothing from one. Set batch_size, and rollout times lanes, to 2 or more."
            )
        whole = batched(agent.collect_data_spec, lanes, length + 1)
        self._prepare = Call(self._with_advantages, whole, random, settings.xla)

    def _with_advantages(self, seed: tf.Tensor, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        steps = tf.nest.pack_sequence_as(self._agent.collect_data_spec, tensors)
        return list(tf.nest.flatten(self._agent.preprocess_sequence(steps)))

    def add(self, step: Step, steps: int) -> int:
        due = self._close(step) if len(self._steps) == self._length else 0
        self._steps.append(step)
        return due

    def time_out(self, lanes: np.ndarray) -> None:
        for step in self._steps[-1:]:
            ends = np.where(lanes & step.valid, np.int32(LAST), step.next_step_type)
            self._steps[-1] = step._replace(next_step_type=ends)

    def finish(self, last: Step) -> int:
        # A few steps that are left over would only upset a policy that has had whole rollouts.
        valid = sum(np.count_nonzero(step.valid) for step in self._steps)
        is_enough = self._takes_minibatches and valid >= self.shape.size * self.shape.time
        is_whole = len(self._steps) == self._length
        return self._close(last) if is_enough or is_whole or not self._has_trained else 0

    def _close(self, last: Step) -> int:
        steps, self._steps, count = self._steps, [], len(self._steps)
        steps += [last] * (self._length + 1 - count)
        rollout = self._returns.scaled(last.with_flat(_by_lane(step.flat() for step in steps)))
        # As at a time-out, the returns go on from the last observation's value, and no further.
        rollout.next_step_type[:, count - 1] = LAST
        if not (valid := rollout.valid[:, :count]).any():
            return 0
        if count < self._length:  # the padding is marked as a game's idle steps are
            rollout.step_type[:, count:] = rollout.next_step_type[:, count:] = LAST
            rollout.reward[:, count:], rollout.discount[:, count:] = 0, -0.0
        self._has_trained = True
        self._update_normalizers(rollout, valid)
        self._like = rollout = last.with_flat(self._prepare(rollout.flat()))
        if self._takes_minibatches:  # marked as idle, a step between episodes counts in no mean
            rollout.discount[~rollout.valid] = -0.0
        self._columns = [x.reshape(-1, *x.shape[2:]) for x in rollout.flat()]
        states = _by_lane(step.policy_state for step in steps)
        self._states = [x.reshape(-1, *x.shape[2:]) for x in states]
        firsts = np.arange(len(valid)) * (self._length + 1)
        if not self._takes_minibatches:
            self._picks = iter([firsts])
            return 1
        # The last sequence of a lane overlaps the one before, since its length is fixed.
        time, size = self.shape.time, self.shape.size
        starts = np.minimum(np.arange(0, count, time), max(count - time, 0))
        starts = (firsts[:, None] + starts)[
            np.logical_or.reduceat(valid, np.arange(0, count, time), 1)
        ]
        # So too, the last minibatch is filled up from the first.
        shape = math.ceil(len(starts) / size), size
        epochs = (np.resize(self._random.permutation(starts), shape) for _ in range(self._epochs))
        self._picks = (picks for epoch in epochs for picks in epoch)
        return self._epochs * shape[0]

    def _update_normalizers(self, rollout: Step, valid: np.ndarray) -> None:
        """Does for an agent that was built for `PPOLearner` what that would."""
        agent = self._agent
        has_any = agent._observation_normalizer or agent._reward_normalizer
        if has_any and not agent.update_normalizers_in_train:
            kept = [tf.constant(x[:, : valid.shape[1]][valid][None]) for x in rollout.flat()]
            steps = tf.nest.pack_sequence_as(agent.collect_data_spec, kept)
            agent.update_observation_normalizer(steps.observation)
            agent.update_reward_normalizer(steps.reward)

    def sample(self, k: int) -> Batch:
        starts = np.stack([*islice(self._picks, k)])
        picks = starts[..., None] + np.arange(self.shape.time)
        steps = self._like.with_flat(column.take(picks, 0) for column in self._columns)
        return Batch(steps._replace(policy_state=[state[starts] for state in self._states]))


def _by_lane(steps: Iterable[Sequence[np.ndarray]]) -> Arrays:
    """Joins the arrays of some steps into arrays with the outer axes [lane, time]."""
    return [np.array(column).swapaxes(0, 1).copy() for column in zip(*steps, strict=True)]
