"""`TFUniformReplayBuffer`, whose eager `add_batch` is dozens of ops that only move values."""

from __future__ import annotations

from collections.abc import Iterator
from functools import wraps

import tensorflow as tf
from tf_agents.replay_buffers import TFUniformReplayBuffer
from tf_agents.replay_buffers.table import Table
from tf_agents.typing.types import NestedTensor

from .._patches.changes import Change
from . import internals
from .repeats import RepeatedCall, cache_of, skip_autograph


class _AddBatch(RepeatedCall):
    def may_trace(self) -> bool:
        return self.owner().table_fn is Table


def traced_additions() -> Iterator[Change]:
    """Makes a repeated eager `add_batch` one call of a graph."""
    stock = TFUniformReplayBuffer._add_batch

    @wraps(stock)
    def add_batch(self: TFUniformReplayBuffer, items: NestedTensor) -> tf.Operation | None:
        function = function_for(self, items)
        if function is None:
            return stock(self, items)
        return function(items)

    def write(
        buffer: TFUniformReplayBuffer, items: NestedTensor
    ) -> None:  # a graph function cannot return stock's op
        stock(buffer, items)

    @skip_autograph
    def function_for(
        buffer: TFUniformReplayBuffer, items: NestedTensor
    ) -> internals.Function | None:
        if type(buffer) is not TFUniformReplayBuffer or not tf.executing_eagerly():
            return None
        # Stock casts NumPy values and Python numbers to the table's dtype, and a graph would not.
        if not all(type(leaf) is internals.EagerTensor for leaf in tf.nest.flatten(items)):
            return None
        return cache_of(buffer, _AddBatch).function_for(write, (items,))

    yield "replay_buffers.tf_uniform_replay_buffer", "TFUniformReplayBuffer._add_batch", add_batch
