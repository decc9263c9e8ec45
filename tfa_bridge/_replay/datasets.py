"""A `tf.data` dataset over a table.

Each call into Python waits one short slice at most, and the pipeline drops the empty results. So
TensorFlow can cancel a blocked iterator, which it does when the iterator is deleted.

No plain `map` may follow the read. TensorFlow would make it parallel, or fuse it with a `batch`. It
would then read ahead, and a `take` that ends would wait for an item which may never come.
"""

import itertools

import numpy as np
import tree

import tensorflow as tf
from tensorflow.python.data.ops.map_op import _MapDataset

from . import callbacks, interrupts, waiting
from .finalizers import on_collection
from .reading import Reader, Request, Rows
from .steps import Array, aligned_bytes

_numbers = itertools.count()
_readers: dict[int, Reader] = {}
_unread: set[int] = set()


@callbacks.unconverted
def read_table(
    address: str | tf.Tensor, table: str | tf.Tensor, request: Request, element_spec: object
) -> tf.data.Dataset:
    """Returns a dataset in which each iterator has a `Reader` of its own.

    An element is a whole result for a request of BATCH, and otherwise one row. `element_spec` is
    any nest whose leaves are the specs of a reader's arrays.
    """
    whole, specs = request.rows is Rows.BATCH, tree.flatten(element_spec)
    dtypes = [spec.dtype for spec in specs]
    nothing = [np.zeros(0, dtype.as_numpy_dtype) for dtype in dtypes]

    def start(address: bytes, table: bytes) -> list[Array]:
        if waiting.exit_has_begun():
            # Here this is a quiet error, which also stops a pipeline that starts over at each end.
            raise StopIteration
        reader = Reader(address.decode(), table.decode(), request)
        reader.open()
        return [_token_for(reader)]

    def read(token: Array) -> list[Array]:
        number = token.item()
        _unread.discard(number)
        if waiting.exit_has_begun():
            raise StopIteration
        reader = _readers[number]
        if arrays := reader.read(waiting.SLICE):
            return [array[None] for array in arrays] if whole else arrays
        interrupts.check()
        if reader.ended or waiting.program_is_over(reader.waited):
            raise StopIteration
        return nothing

    def read_op(token: tf.Tensor) -> object:
        tensors = callbacks.op(read, [token], dtypes)
        for tensor, spec in zip(tensors, specs, strict=True):
            tensor.set_shape(tf.TensorShape([None]).concatenate(spec.shape))
        return tuple(tensors)

    plain = callbacks.unconverted
    tokens = (
        tf.data.Dataset.from_tensors((callbacks.name_tensor(address), callbacks.name_tensor(table)))
        .map(plain(lambda *names: callbacks.call(start, names, [tf.int64])[0]))
        .flat_map(plain(lambda token: tf.data.Dataset.from_tensors(token).repeat()))
    )
    # It waits on the iterator's own thread, which no graph needs, and StopIteration ends it.
    options = {"use_inter_op_parallelism": False, "preserve_cardinality": False}
    return Wrapped(_MapDataset(tokens, plain(read_op), **options).unbatch(), element_spec)


def without_lists(nest: object) -> object:
    """Returns a nest with tuples for its lists, which `tf.data` would take for tensors."""
    return tree.traverse(lambda x: tuple(x) if isinstance(x, list) else x, nest, top_down=False)


def _token_for(reader: Reader) -> Array:
    """An array that names the reader, and closes it when TensorFlow lets go of the array.

    `from_generator` also has a finaliser, but that logs an error whenever a program ends with a
    live iterator. TensorFlow holds on to an aligned array for as long as its tensor lives.
    """
    number = next(_numbers)
    token = aligned_bytes(8).view(np.int64)
    token[0] = number
    _readers[number] = reader
    _unread.add(number)
    on_collection(token.base, _release, number)
    return token


def _release(number: int) -> None:
    if number not in _unread:  # or else TensorFlow took a copy, and the iterator is still alive
        _readers.pop(number).close()


class Wrapped(tf.data.Dataset):
    """A dataset that gives the tensors of another, in the containers of `element_spec`."""

    def __init__(self, dataset: tf.data.Dataset, element_spec: object) -> None:
        self._dataset = dataset
        self._element_spec = element_spec
        super().__init__(dataset._variant_tensor)

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._dataset]

    @property
    def element_spec(self) -> object:
        """The specs of one element."""
        return self._element_spec
