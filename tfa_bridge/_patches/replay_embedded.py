"""The short paths from TF-Agents' Reverb classes to the bridge's Reverb API."""

from collections.abc import Callable, Iterator
from functools import wraps

import tensorflow as tf
from tf_agents.replay_buffers.reverb_replay_buffer import ReverbReplayBuffer
from tf_agents.replay_buffers.reverb_utils import ReverbAddTrajectoryObserver

from .._replay.batched import batched_dataset
from .._replay.reverb import TrajectoryWriter
from .changes import Replacement

MakeDataset = Callable[..., tf.data.Dataset]
Write = Callable[[ReverbAddTrajectoryObserver], None]


def changes() -> Iterator[Replacement]:
    """Yields the replacements for the buffer's datasets and for the observers' windows."""
    for name, is_one_pass in ("_as_dataset", False), ("_single_deterministic_pass_dataset", True):
        method = _in_whole_batches(getattr(ReverbReplayBuffer, name), is_one_pass)
        yield "replay_buffers.reverb_replay_buffer", f"ReverbReplayBuffer.{name}", method
    write = _in_whole_windows(ReverbAddTrajectoryObserver._write_cached_steps)
    yield "replay_buffers.reverb_utils", "ReverbAddTrajectoryObserver._write_cached_steps", write


def _in_whole_batches(stock: MakeDataset, is_one_pass: bool) -> MakeDataset:
    @wraps(stock)
    def make_dataset(
        self: ReverbReplayBuffer,
        sample_batch_size: int | None = None,
        num_steps: int | None = None,
        sequence_preprocess_fn: Callable[[object], object] | None = None,
        num_parallel_calls: int | None = None,
    ) -> tf.data.Dataset:
        arguments = self, sample_batch_size, num_steps, sequence_preprocess_fn
        if is_one_pass:
            is_refused = not self._deterministic_table
        else:
            is_refused = 0 < (sample_batch_size or 0) < (num_parallel_calls or 0)
        if is_refused:
            return stock(*arguments, num_parallel_calls)  # raises in its own words
        self._verify_num_steps(num_steps)
        return batched_dataset(*arguments, deterministic=is_one_pass)

    return make_dataset


def _in_whole_windows(stock: Write) -> Write:
    @wraps(stock)
    def write_cached_steps(self: ReverbAddTrajectoryObserver) -> None:
        if type(self._writer) is not TrajectoryWriter:  # closed, or a user's stand-in
            stock(self)
        elif self._sequence_lengths_reached():
            for table in self._table_names:
                self._writer._create_window(table, self._priority, self._sequence_length)

    return write_cached_steps
