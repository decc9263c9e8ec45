"""Arrays as the tensors of a chunk: numbers compressed with raw snappy, and strings as they are."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import TypeAlias

import cramjam
import ml_dtypes
import numpy as np

from ..status import Code, StatusError
from ..steps import Array, Spec
from . import messages

# Rows of one tensor, flat: the raw bytes of numbers, or a list of strings.
Rows: TypeAlias = bytes | list[bytes]

# By their numbers in TensorFlow's DataType.
_DTYPES: dict[int, np.dtype[np.generic]] = {
    1: np.dtype(np.float32),
    2: np.dtype(np.float64),
    3: np.dtype(np.int32),
    4: np.dtype(np.uint8),
    5: np.dtype(np.int16),
    6: np.dtype(np.int8),
    7: np.dtype(object),
    8: np.dtype(np.complex64),
    9: np.dtype(np.int64),
    10: np.dtype(np.bool_),
    14: np.dtype(ml_dtypes.bfloat16),
    17: np.dtype(np.uint16),
    18: np.dtype(np.complex128),
    19: np.dtype(np.float16),
    22: np.dtype(np.uint32),
    23: np.dtype(np.uint64),
}
_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()}


def encode_row(array: Array) -> messages.Tensor:
    """Returns a tensor whose one row is `array`."""
    dtype, shape = _encode_header(array.dtype, array.shape)
    if array.dtype.hasobject:
        return messages.Tensor(dtype=dtype, shape=shape, strings=array.ravel().tolist())
    content = bytes(cramjam.snappy.compress_raw(array.tobytes()))
    return messages.Tensor(dtype=dtype, shape=shape, content=content)


def decode_rows(chunk: messages.Chunk, part: messages.Slice) -> tuple[Spec, Rows]:
    """Returns the spec of one row of a slice, and the slice's rows."""
    tensor = chunk.data.tensors[part.tensor]
    spec, count, width = _decode_header(tensor.dtype, tensor.shape)
    rows: Rows
    if spec.dtype.hasobject:
        rows = list(tensor.strings) or _split_strings(tensor.content, count * width)
    else:
        rows = bytes(cramjam.snappy.decompress_raw(tensor.content))
        if chunk.is_delta_encoded and spec.dtype.kind in "iu" and spec.shape and width:
            deltas = np.frombuffer(rows, spec.dtype).reshape(count, -1)
            rows = deltas.cumsum(axis=0, dtype=spec.dtype).tobytes()
    start, stop = part.offset, part.offset + part.length
    if len(rows) != count * width or not 0 <= start <= stop <= count:
        raise ValueError(f"chunk {chunk.key} does not hold the rows {start} to {stop}")
    return spec, rows[start * width : stop * width]


def join_rows(pieces: Sequence[Rows], dtype: np.dtype[np.generic]) -> Array:
    """Returns a new flat array of all the rows."""
    if dtype.hasobject:
        return np.array(list(itertools.chain.from_iterable(pieces)), object)
    return np.frombuffer(bytearray().join(pieces), dtype)  # type: ignore[arg-type]  # all bytes


@functools.lru_cache(maxsize=4096)
def _encode_header(dtype: np.dtype[np.generic], shape: tuple[int, ...]) -> tuple[int, bytes]:
    if dtype not in _NUMBERS:
        raise StatusError(Code.INVALID_ARGUMENT, _unsupported(f"the dtype {dtype}"))
    dimensions = [messages.Dimension(size=size) for size in (1, *shape)]
    return _NUMBERS[dtype], messages.Shape(dimensions=dimensions).SerializeToString()


@functools.lru_cache(maxsize=4096)
def _decode_header(number: int, shape: bytes) -> tuple[Spec, int, int]:
    """A row's spec, the number of rows, and a row's length in bytes or in strings."""
    if number not in _DTYPES:
        raise StatusError(Code.UNIMPLEMENTED, _unsupported(f"TensorFlow's DataType {number}"))
    dtype = _DTYPES[number]
    count, *inner = (axis.size for axis in messages.Shape.FromString(shape).dimensions)
    width = math.prod(inner) * (1 if dtype.hasobject else dtype.itemsize)
    return Spec(dtype, tuple(inner)), count, width


def _unsupported(found: str) -> str:
    names = ", ".join(sorted(dtype.name for dtype in _NUMBERS if not dtype.hasobject))
    return f"A step has {found}. Cast it to a string or to one of {names}."


def _split_strings(content: bytes, count: int) -> list[bytes]:
    """TensorFlow packs strings as the length of each, in base 128, and then all their text."""
    lengths, position = [], 0
    for _ in range(count):
        length = 0
        for shift in itertools.count(0, 7):
            length |= (content[position] & 0x7F) << shift
            position += 1
            if content[position - 1] < 0x80:
                break
        lengths.append(length)
    ends = itertools.accumulate(lengths, initial=position)
    return [content[start:stop] for start, stop in itertools.pairwise(ends)]
