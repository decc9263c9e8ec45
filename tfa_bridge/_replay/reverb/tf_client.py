"""The client for use in TensorFlow code, eager or in a graph."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import tree

import tensorflow as tf

from .. import addresses, callbacks, signatures
from ..reading import INFO_FIELDS, timesteps
from ..status import Code, StatusError
from ..steps import Array
from . import _calls
from ._writer import StepWriter
from .replay_sample import ReplaySample, SampleInfo

_DONE = [np.array(True)]


class TFClient:
    """Reads and writes a server's tables with tensors. Its methods also work in `tf.function`.

    Args:
        server_address: As for `Client`.
        shared_name: Has no effect, since the clients of one address share their connection.
        name: The prefix of the ops' names.

    Example:
        >>> from tfa_bridge._replay import reverb
        >>> server = reverb.Server([reverb.Table.queue("jobs", max_size=10)])
        >>> client = reverb.TFClient(f"localhost:{server.port}")
        >>> client.insert([tf.constant(7)], tf.constant(["jobs"]), tf.ones([1], tf.float64))
        >>> int(client.sample("jobs", [tf.int32]).data[0])
        7
    """

    def __init__(
        self, server_address: str, shared_name: str | None = None, name: str = "reverb"
    ) -> None:
        self._server_address = _calls.as_text(server_address)
        self._name = name

    @property
    def server_address(self) -> str:
        """The address that the client was given."""
        return self._server_address

    @callbacks.unconverted
    def sample(self, table: str, data_dtypes: object, name: str | None = None) -> ReplaySample:
        """Samples an item, and returns its first step in the structure of `data_dtypes`.

        Raises:
            tf.errors.InvalidArgumentError: The step does not have these dtypes.
        """
        dtypes = [tf.as_dtype(dtype) for dtype in tree.flatten(data_dtypes)]
        expected = signatures.expected_of([tf.TensorSpec(None, dtype) for dtype in dtypes])

        def sample(table: bytes) -> list[Array]:
            backend = addresses.connect(self._server_address)
            [run] = _calls.sample_items(backend, table.decode(), 1)
            arrays = [array[0, ...] for array in timesteps(run)]
            found = [(array.dtype, array.shape) for array in arrays[INFO_FIELDS:]]
            subject = f"An item of the table {table.decode()!r}"
            signatures.check(expected, found, "data_dtypes", subject)
            return arrays

        outputs = [*SampleInfo.tf_dtypes(), *dtypes]
        inputs = [callbacks.name_tensor(table)]
        tensors = callbacks.call(sample, inputs, outputs, name or f"{self._name}_sample")
        for tensor in tensors[:INFO_FIELDS]:
            tensor.set_shape([])
        data = tree.unflatten_as(data_dtypes, tensors[INFO_FIELDS:])
        return ReplaySample(SampleInfo._make(tensors[:INFO_FIELDS]), data)

    @callbacks.unconverted
    def insert(
        self,
        data: Sequence[tf.Tensor],
        tables: tf.Tensor,
        priorities: tf.Tensor,
        name: str | None = None,
    ) -> tf.Operation | None:
        """Writes tensors as an item of one step, and waits until the tables have it.

        Args:
            data: The step's tensors, as a flat list.
            tables: The tables' names, as a string tensor of rank 1.
            priorities: The item's priority in each, as a float64 tensor of the same shape.
            name: The op's name.

        Returns:
            The op, in a graph.

        Raises:
            ValueError: `tables` or `priorities` is not such a tensor.
            tf.errors.InvalidArgumentError: The data does not match a table's signature.
        """
        if tables.dtype != tf.string or tables.shape.rank != 1:
            raise ValueError(f"tables must be a string tensor of rank 1, but it is {tables!r}.")
        if priorities.dtype != tf.float64 or priorities.shape.rank != 1:
            raise ValueError(f"priorities must be a float64 tensor of rank 1, not {priorities!r}.")
        if not tables.shape.is_compatible_with(priorities.shape):
            raise ValueError(
                f"priorities and tables must have the same shape, but they have {priorities.shape} "
                f"and {tables.shape}."
            )

        def insert(tables: Array, priorities: Array, *leaves: Array) -> list[Array]:
            writer = StepWriter(addresses.connect(self._server_address), 1, len(tables))
            try:
                writer.append(leaves)
                for table, priority in zip(tables.tolist(), priorities.tolist(), strict=True):
                    writer.create_item(table.decode(), 1, priority)
                _calls.flush(writer.stream)
            finally:
                writer.stream.close()
            return _DONE

        inputs = [tf.convert_to_tensor(each) for each in (tables, priorities, *data)]
        return _op(callbacks.call(insert, inputs, [tf.bool], name or f"{self._name}_insert"))

    @callbacks.unconverted
    def update_priorities(
        self, table: str, keys: tf.Tensor, priorities: tf.Tensor, name: str | None = None
    ) -> tf.Operation | None:
        """Gives items new priorities. Unknown keys are ignored.

        Args:
            table: The table's name.
            keys: Keys from samples' infos, as a uint64 tensor of rank 1.
            priorities: A float64 tensor of the same shape.
            name: The op's name.

        Returns:
            The op, in a graph.

        Raises:
            ValueError: A tensor has another dtype. In a graph, that is a TypeError.
            tf.errors.InvalidArgumentError: They have other shapes, or a priority is refused.
        """

        def update(
            table: bytes, keys: npt.NDArray[np.uint64], priorities: npt.NDArray[np.float64]
        ) -> list[Array]:
            if not keys.shape == priorities.shape == (keys.size,):
                raise StatusError(
                    Code.INVALID_ARGUMENT,
                    "keys and priorities must have rank 1 and one length, but their shapes are "
                    f"{keys.shape} and {priorities.shape}.",
                )
            backend = addresses.connect(self._server_address)
            backend.mutate_priorities(table.decode(), keys, priorities, ())
            return _DONE

        inputs = [
            callbacks.name_tensor(table),
            _tensor(keys, tf.uint64, "keys"),
            _tensor(priorities, tf.float64, "priorities"),
        ]
        name = name or f"{self._name}_update_priorities"
        return _op(callbacks.call(update, inputs, [tf.bool], name))


def _tensor(value: tf.Tensor, dtype: tf.DType, name: str) -> tf.Tensor:
    if tf.is_tensor(value) and value.dtype != dtype:
        error = ValueError if tf.executing_eagerly() else TypeError  # as of any op's input
        raise error(f"{name} must be {dtype.name}, but it is {value.dtype.name}. Use tf.cast.")
    return tf.convert_to_tensor(value, dtype)


def _op(outputs: Sequence[tf.Tensor]) -> tf.Operation | None:
    return None if tf.executing_eagerly() else outputs[0].op
