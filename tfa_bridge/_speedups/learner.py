"""The `Actor` and `Learner` of `tf_agents.train`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import wraps

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.train import Actor, Learner
from tf_agents.utils import common

from .._patches.changes import Change
from . import internals


def kept_placement() -> Iterator[Change]:
    """Sets soft device placement only if it is off, since each setting rebuilds the config."""
    stock = common.soft_device_placement

    @wraps(stock)
    def soft_device_placement() -> AbstractContextManager[None]:
        return nullcontext() if internals.places_softly() else stock()

    yield "utils.common", "soft_device_placement", soft_device_placement


def _total(loss: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(loss) if tf.is_tensor(loss) and loss.shape.rank else loss


def single_steps() -> Iterator[Change]:
    """Makes each of a learner's iterations a call of its own, which XLA can then take over.

    Stock's graph holds the step twice, once inside a loop that reads the dataset.
    """
    stock = vars(Learner)["_train"]

    @common.function(autograph=True)
    def learner_step(learner: Learner, iterator: tf.data.Iterator) -> LossInfo:
        return tf.nest.map_structure(_total, learner.single_train_step(iterator))

    def train(
        self: Learner, iterations: tf.Tensor, iterator: tf.data.Iterator, parallel_iterations: int
    ) -> LossInfo:
        if tf.distribute.has_strategy() or not tf.executing_eagerly():
            return stock.__get__(self, type(self))(iterations, iterator, parallel_iterations)
        step = learner_step.__get__(self, type(self))
        for _ in range(int(iterations) - 1):
            step(iterator)
        return step(iterator)

    yield "train.learner", "Learner._train", train


def python_summary_check() -> Iterator[Change]:
    """Has an actor work out in Python whether its summaries are due, in place of two eager ops."""
    stock = Actor.run

    @wraps(stock)
    def run(self: Actor) -> None:
        if not self._write_summaries or not isinstance(self._train_step, tf.Variable):
            return stock(self)  # type: ignore[no-any-return]
        self._time_step, self._policy_state = self._driver.run(self._time_step, self._policy_state)
        if 0 < self._summary_interval <= self._train_step.numpy() - self._last_summary:
            self.write_metric_summaries()
            self._last_summary = self._train_step.numpy()

    yield "train.actor", "Actor.run", run
