"""`ReverbReplayBuffer.as_dataset`, drawing a whole batch from the table at a time.

Stock interleaves up to 32 datasets of single items and batches them afterwards, which is most of
its cost. The elements here have stock's structure, dtypes, shapes and distribution.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.framework.ops import EagerTensor

from .._spaces import nest
from . import callbacks, signatures, waiting
from .datasets import Wrapped, read_table, without_lists
from .finalizers import on_collection
from .reading import Reader, Request, Rows
from .reverb._calls import as_text
from .reverb.replay_sample import SampleInfo
from .status import StatusError

if TYPE_CHECKING:
    from tf_agents.replay_buffers.reverb_replay_buffer import ReverbReplayBuffer

_HOST = "/job:localhost/replica:0/task:0/device:CPU:0"
_STOCK_SHUFFLE = 100  # windows for each item of a batch, where the items' length is not known
_built: weakref.WeakKeyDictionary[object, dict[object, tf.data.Dataset]] = (
    weakref.WeakKeyDictionary()
)


def batched_dataset(
    buffer: ReverbReplayBuffer,
    sample_batch_size: int | None,
    num_steps: int | None,
    sequence_preprocess_fn: Callable[[object], object] | None,
    deterministic: bool = False,
) -> tf.data.Dataset:
    """Returns the dataset of (data, info) that stock's `as_dataset` gives for these arguments.

    The caller has made stock's checks of them. `deterministic` is `single_deterministic_pass`.
    """
    arguments = buffer, sample_batch_size, num_steps, sequence_preprocess_fn, deterministic
    if sequence_preprocess_fn or not tf.executing_eagerly():
        return _build(*arguments)
    # On-policy programs ask again in each iteration, and tracing costs more than their sampling.
    built, key = _built.setdefault(buffer, {}), (sample_batch_size, num_steps, deterministic)
    if key not in built:
        built[key] = _build(*arguments)
    return built[key]


def _build(
    buffer: ReverbReplayBuffer,
    sample_batch_size: int | None,
    num_steps: int | None,
    sequence_preprocess_fn: Callable[[object], object] | None,
    deterministic: bool,
) -> tf.data.Dataset:
    address, table, length = (
        as_text(buffer._server_address),
        buffer._table_name,
        buffer._sequence_length,
    )
    batch_size = int(sample_batch_size or 1)
    splits = bool(num_steps) and num_steps != length
    whole = bool(sample_batch_size) and not splits and not sequence_preprocess_fn
    data_spec = without_lists(
        nest.map_leaves(lambda x: tf.TensorSpec([length, *x.shape], x.dtype), buffer.data_spec)
    )
    spec = data_spec, SampleInfo._make(tf.TensorSpec([length], x) for x in SampleInfo.tf_dtypes())
    windows = (length or _STOCK_SHUFFLE * num_steps) // num_steps if num_steps else 1
    timeout_ms = buffer._rate_limiter_timeout_ms
    request = Request(
        signatures.expected_of(data_spec),
        Rows.BATCH if whole else Rows.ITEMS,
        size=max(batch_size // windows, 1),
        in_flight=1 if deterministic else buffer._dataset_buffer_size or 3 * batch_size,
        timeout=None if timeout_ms < 0 else timeout_ms / 1000,
        for_tf_agents=True,
    )
    if whole:
        spec = nest.map_leaves(lambda x: tf.TensorSpec([batch_size, *x.shape], x.dtype), spec)
        open_reader = functools.partial(Reader, address, table, request)
        return _Batches(read_table(address, table, request, spec), open_reader)
    dataset = read_table(address, table, request, spec)
    if sequence_preprocess_fn:
        dataset = dataset.flat_map(  # a `map` would read ahead: see `datasets`
            lambda data, info: tf.data.Dataset.from_tensors((sequence_preprocess_fn(data), info))
        )
    if splits:
        from tf_agents.replay_buffers.reverb_replay_buffer import truncate_reshape_rows_by_num_steps

        split = functools.partial(truncate_reshape_rows_by_num_steps, num_steps=num_steps)
        dataset = dataset.flat_map(lambda *item: tf.data.Dataset.from_tensor_slices(split(item)))
        if not deterministic:  # one buffer, as large as those of stock's datasets together
            cycle = min(batch_size, buffer._max_cycle_length)
            dataset = dataset.shuffle(windows * (batch_size // cycle) * cycle)
    return dataset.batch(batch_size, drop_remainder=True) if sample_batch_size else dataset


class _Batches(Wrapped):
    """Whole batches, which an eager loop reads straight from the table.

    A batch costs less to draw than to hand through `tf.data`, so nothing is gained by prefetching.
    Any other transformation gives an ordinary dataset.
    """

    def __init__(self, dataset: tf.data.Dataset, open: Callable[[], Reader]) -> None:
        super().__init__(dataset, dataset.element_spec)
        self._open = open

    def prefetch(self, buffer_size: int, name: str | None = None) -> _Batches:
        return _Batches(self._dataset.prefetch(buffer_size, name=name), self._open)

    def __iter__(self) -> OwnedIterator:
        if not tf.executing_eagerly():
            return super().__iter__()
        return _BatchIterator(self, self._open())


class _BatchIterator(OwnedIterator):
    """TensorFlow's own iterator in a graph, and a plain reader outside one."""

    def __init__(self, dataset: tf.data.Dataset, reader: Reader) -> None:
        super().__init__(dataset)
        self._reader = reader
        self._pack = nest.packer(dataset.element_spec)
        self._reading = threading.Lock()  # threads may share an iterator
        on_collection(self, reader.close)

    def _next_internal(self) -> object:
        if not tf.executing_eagerly():
            return super()._next_internal()
        try:
            for seconds in waiting.slices():
                with self._reading:
                    arrays = self._reader.read(seconds)
                if arrays:
                    # tf.constant makes the same call, after checks that cost several times more.
                    return self._pack([EagerTensor(array, _HOST) for array in arrays])
                if self._reader.ended:
                    break
        except StatusError as error:
            raise callbacks.op_error(error) from None
        raise tf.errors.OutOfRangeError(None, None, "End of sequence")
