"""Memory: a recurrent encoder, and training a stock agent on sequences that start mid-episode.

Stock agents start every sequence from a state of zeros, and so forget all that came before it. Here
it starts from the state that the actor had, as in R2D2.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

import tensorflow as tf
from tf_agents.networks import encoding_network, network
from tf_agents.trajectories import StepType, Trajectory

from .._agents import Nest


@dataclass(eq=False)
class Start:
    """The state at the start of the sequences that are being trained on. A target shares it."""

    state: tf.Tensor | None = None


@contextmanager
def starting_from(starts: Sequence[Start], states: Sequence[tf.Tensor]) -> Iterator[None]:
    """Makes each sequence that is run in the block start from its state."""
    for start, state in zip(starts, states, strict=True):
        start.state = state
    try:
        yield
    finally:
        for start in starts:
            start.state = None


class MemoryEncoder(network.Network):
    """Gives an observation's features, and beside them what a GRU remembers of the episode."""

    def __init__(self, spec: Nest, size: int, start: Start, **encoding: object) -> None:
        super().__init__(spec, tf.TensorSpec([size], tf.float32, "memory"), "Memory")
        self._encoder = encoding_network.EncodingNetwork(spec, **encoding)
        self._cell = tf.keras.layers.GRUCell(size, bias_initializer=_lasting_biases)
        self._start = start

    def call(
        self,
        observation: Nest,
        step_type: tf.Tensor,
        network_state: Nest = (),
        training: bool = False,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        features, _ = self._encoder(observation, training=training)
        state = network_state
        if not tf.is_tensor(state):
            state = tf.zeros([tf.shape(features)[0], self._cell.units])
        if features.shape.rank == 2:
            remembered, state = self._remember((state, state), (features, step_type))
            return tf.concat([features, remembered], -1), state
        state = state if self._start.state is None else self._start.state
        by_time = tf.transpose(features, [1, 0, 2]), tf.transpose(step_type)
        remembered, states = tf.scan(self._remember, by_time, (state, state))
        return tf.concat([features, tf.transpose(remembered, [1, 0, 2])], -1), states[-1]

    def _remember(
        self, before: Sequence[tf.Tensor], step: Sequence[tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        (_, state), (features, step_type) = before, step
        is_first, is_last = (
            tf.equal(step_type, x)[:, None] for x in (StepType.FIRST, StepType.LAST)
        )
        remembered, _ = self._cell(features, [tf.where(is_first, 0.0, state)])
        return remembered, tf.where(is_last, state, remembered)  # see `after_blank_step`


def _lasting_biases(shape: Sequence[int], dtype: tf.DType) -> tf.Tensor:
    """Lets an untrained GRU's units keep a value for 2 to 50 steps, so that gradients get back."""
    biases = np.zeros(shape)
    biases[0, : shape[1] // 3] = np.linspace(0, np.log(50), shape[1] // 3)  # of the update gate
    return tf.constant(biases, dtype)


def after_blank_step(steps: Trajectory) -> Trajectory:
    """Puts a LAST step, which has no loss and leaves the state alone, in front of each sequence.

    DQN runs its networks on all steps but the last, and for the targets on all but the first. This
    way the targets see the first observation too, and both runs start from the same state.
    """
    first = tf.nest.map_structure(lambda x: x[:, :1], steps)
    last = tf.fill(first.step_type.shape, StepType.LAST)
    blank = first.replace(step_type=last, next_step_type=first.step_type)
    return tf.nest.map_structure(lambda *parts: tf.concat(parts, 1), blank, steps)
