"""Running k updates of a stock agent in one compiled call."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np

import tensorflow as tf
from tf_agents.agents import DqnAgent, TFAgent
from tf_agents.trajectories import Trajectory

from . import figures
from .calls import Call, batched, seeded_ops
from .recurrent import Start, after_blank_step, starting_from
from .steps import Arrays, Batch, BatchShape, TrainingError


class Updates(NamedTuple):
    """What k updates gave."""

    losses: list[float]
    errors: np.ndarray | None  # temporal-difference errors, [k, size], if the batch had weights


class Updater:
    """Trains an agent on batches of one shape."""

    def __init__(
        self,
        agent: TFAgent,
        shape: BatchShape,
        random: np.random.Generator,
        xla: bool,
        starts: Sequence[Start] = (),
    ) -> None:
        """`starts` are those of the agent's memories."""
        self._agent, self._shape, self._starts = agent, shape, starts
        self._results = [[], [shape.size]] if shape.has_weights else [[]]  # of one update
        specs = self._specs(shape.updates) + [tf.TensorSpec(shape[:2])] * shape.has_weights
        self._call = Call(self._train, [*specs, tf.TensorSpec([], tf.int32)], random, xla)
        self._latest: Arrays = []

    def _specs(self, *outer: int) -> list[tf.TensorSpec]:
        agent, (_, size, time, _) = self._agent, self._shape
        states = batched(agent.collect_policy.policy_state_spec, *outer, size)
        return batched(agent.training_data_spec, *outer, size, *[time] * bool(time)) + states

    def update(self, batch: Batch) -> Updates:
        """Makes an update for each of at most `shape.updates` batches, in their order."""
        self._latest = arrays = [*batch.steps.flat(), *batch.steps.policy_state]
        arrays = arrays + ([] if batch.weights is None else [batch.weights])
        k, most = len(arrays[0]), self._shape.updates
        if k < most:  # one graph serves every k, and leaves the padding alone
            arrays = [np.resize(array, (most, *array.shape[1:])) for array in arrays]
        try:
            outputs = self._call([*arrays, np.array(k, np.int32)], seeds=k)
        except tf.errors.InvalidArgumentError as error:
            if "inf or nan" not in error.message.lower():  # the agent's own check, without XLA
                raise
            raise not_finite("the loss is nan") from None
        losses = outputs[0][:k].tolist()
        if not math.isfinite(sum(losses)):
            raise not_finite(f"the loss is {sum(losses)}")
        return Updates(losses, outputs[1][:k] if self._shape.has_weights else None)

    def figures(self) -> dict[str, float]:
        """Measures the agent on its latest batch, if it has had one since the last call."""
        latest, self._latest = self._latest, []
        values = self._measure([array[-1] for array in latest]) if latest else []
        return dict(zip(figures.names(self._agent), map(float, values), strict=False))

    @cached_property
    def _measure(self) -> Call:
        def measure(seed: tf.Tensor, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
            with self._trajectory(tensors) as steps:
                return figures.measure(self._agent, steps)

        # With a generator of its own, how often it is called changes nothing in the run.
        return Call(measure, self._specs(), np.random.default_rng(0), xla=False)

    @contextmanager
    def _trajectory(self, tensors: list[tf.Tensor]) -> Iterator[Trajectory]:
        end = len(tensors) - len(self._starts)
        with starting_from(self._starts, tensors[end:]):
            yield tf.nest.pack_sequence_as(self._agent.training_data_spec, tensors[:end])

    def _train(self, seed: tf.Tensor, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        *batches, k = tensors

        def update(i: tf.Tensor, results: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
            with seeded_ops(seed + i * tf.constant([0, 1])):
                values = self._train_once([tf.gather(batch, i) for batch in batches])
            pairs = zip(results, values, strict=True)
            return i + 1, [tf.tensor_scatter_nd_update(old, [[i]], [new]) for old, new in pairs]

        if self._shape.updates == 1:  # a loop would only cost time
            return [x[None] for x in self._train_once([batch[0] for batch in batches])]
        zeros = [tf.zeros([self._shape.updates, *shape]) for shape in self._results]
        return list(tf.while_loop(lambda i, _: i < k, update, (0, zeros), parallel_iterations=1)[1])

    def _train_once(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        weights = tensors.pop() if self._shape.has_weights else None
        with self._trajectory(tensors) as steps:
            is_shifted = self._starts and isinstance(self._agent, DqnAgent)
            info = self._agent.train(after_blank_step(steps) if is_shifted else steps, weights)
        loss = tf.cast(tf.reshape(info.loss, []), tf.float32)
        if weights is None:
            return [loss]
        errors = info.extra.td_error
        return [loss, tf.reduce_mean(abs(errors), 1) if self._starts else errors]


def require_finite_weights(agent: TFAgent) -> None:
    """Raises TrainingError if the last update has spoilt the weights."""
    for variable in agent.trainable_variables:
        if not np.isfinite(variable.numpy()).all():
            raise not_finite(f"the weights {variable.name} are not finite")


def not_finite(what: str) -> TrainingError:
    """Gives the error for a loss or a weight that has overflowed."""
    return TrainingError(f"{what}. Lower the learning_rate, or leave out normalize=False.")
