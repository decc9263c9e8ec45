"""Running k updates of a stock agent in one compiled call."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import tensorflow as tf
from tf_agents.agents import TFAgent

from .actor import Actor
from .calls import Call, batched, seeded_ops
from .steps import Batch, BatchShape, TrainingError


class Updates(NamedTuple):
    """What k updates gave."""

    losses: list[float]
    errors: np.ndarray | None  # temporal-difference errors, [k, size], if the batch had weights


class Updater:
    """Trains an agent on batches of one shape. With an actor, it also decides the next action."""

    def __init__(
        self,
        agent: TFAgent,
        shape: BatchShape,
        random: np.random.Generator,
        xla: bool,
        actor: Actor | None = None,
    ) -> None:
        self._agent, self._shape, self._actor = agent, shape, actor
        self._results = [[], [shape.size]] if shape.has_weights else [[]]  # of one update
        specs = batched(agent.training_data_spec, *shape[:3])
        specs += [tf.TensorSpec(shape[:2])] if shape.has_weights else []
        self._batch_end = len(specs)
        specs += [tf.TensorSpec([], tf.int32), *(actor.policy.inputs if actor else ())]
        self._call = Call(self._train, specs, random, xla)

    def update(self, batch: Batch) -> Updates:
        """Makes an update for each of at most `shape.updates` batches, in their order."""
        arrays = batch.steps.flat() + ([] if batch.weights is None else [batch.weights])
        k, most, actor = len(arrays[0]), self._shape.updates, self._actor
        if k < most:  # one graph serves every k, and leaves the padding alone
            arrays = [np.resize(array, (most, *array.shape[1:])) for array in arrays]
        arrays += [np.array(k, np.int32), *(actor.policy_inputs if actor else ())]
        try:
            outputs = self._call(arrays, seeds=k)
        except tf.errors.InvalidArgumentError as error:
            if "inf or nan" not in error.message.lower():  # the agent's own check, without XLA
                raise
            raise not_finite("the loss is nan") from None
        losses = outputs[0][:k].tolist()
        if not math.isfinite(sum(losses)):
            raise not_finite(f"the loss is {sum(losses)}")
        if actor:
            actor.decision = actor.policy.decision(outputs[len(self._results) :])
        return Updates(losses, outputs[1][:k] if self._shape.has_weights else None)

    def _train(self, seed: tf.Tensor, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        batches, (k, *policy_inputs) = tensors[: self._batch_end], tensors[self._batch_end :]

        def update(i: tf.Tensor, results: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
            with seeded_ops(seed + i * tf.constant([0, 1])):
                values = self._train_once([tf.gather(batch, i) for batch in batches])
            pairs = zip(results, values, strict=True)
            return i + 1, [tf.tensor_scatter_nd_update(old, [[i]], [new]) for old, new in pairs]

        if self._shape.updates == 1:  # a loop would only cost time
            results = [x[None] for x in self._train_once([batch[0] for batch in batches])]
        else:
            zeros = [tf.zeros([self._shape.updates, *shape]) for shape in self._results]
            _, results = tf.while_loop(
                lambda i, _: i < k, update, (0, zeros), parallel_iterations=1
            )
        return results + (self._actor.policy.act(policy_inputs) if self._actor else [])

    def _train_once(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        weights = tensors.pop() if self._shape.has_weights else None
        steps = tf.nest.pack_sequence_as(self._agent.training_data_spec, tensors)
        info = self._agent.train(steps, weights)
        loss = tf.cast(tf.reshape(info.loss, []), tf.float32)
        return [loss] if weights is None else [loss, info.extra.td_error]


def require_finite_weights(agent: TFAgent) -> None:
    """Raises TrainingError if the last update has spoilt the weights."""
    for variable in agent.trainable_variables:
        if not np.isfinite(variable.numpy()).all():
            raise not_finite(f"the weights {variable.name} are not finite")


def not_finite(what: str) -> TrainingError:
    """Gives the error for a loss or a weight that has overflowed."""
    return TrainingError(
        f"{what}. Lower the learning_rate, scale large rewards down, or pass normalize=True for "
        "large observations."
    )
