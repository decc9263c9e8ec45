"""A table's signature: how it is stored, and checking arrays against it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import tree

from .status import Code, StatusError

if TYPE_CHECKING:
    import tensorflow as tf

Shape = tuple[int | None, ...] | None  # None is a size, or a rank, that is not known


class Expected(NamedTuple):
    """The dtype and shape that one column must have."""

    name: str
    dtype: np.dtype[np.generic]
    shape: Shape

    def allows(self, dtype: np.dtype[np.generic], shape: Shape) -> bool:
        """Says whether an array of this dtype and shape could be the column."""
        if self.shape is None or shape is None:
            return dtype == self.dtype
        if dtype != self.dtype or len(shape) != len(self.shape):
            return False
        return all(a == b or None in (a, b) for a, b in zip(shape, self.shape, strict=True))


def encode(signature: object) -> bytes:
    """Serialises a nest of `tf.TensorSpec` as Reverb does.

    Raises:
        ValueError: A leaf is something else.
    """
    import tensorflow as tf
    from tensorflow.python.saved_model import nested_structure_coder

    for path, spec in tree.flatten_with_path(signature):
        if not isinstance(spec, tf.TensorSpec):
            raise ValueError(
                f"Unsupported signature spec at {path}: {spec!r}. Each leaf must be a "
                "tf.TensorSpec, which TF-Agents' tensor_spec.from_spec makes of an ArraySpec."
            )
    encoded: bytes = nested_structure_coder.encode_structure(signature).SerializeToString(
        deterministic=True
    )
    return encoded


def decode(signature: bytes) -> object:
    """Returns the nest of `tf.TensorSpec` that `encode` was given, in containers of its own."""
    return tree.map_structure(lambda spec: spec, _decode(signature))


@functools.lru_cache(maxsize=64)
def _decode(signature: bytes) -> object:
    from tensorflow.core.protobuf import struct_pb2
    from tensorflow.python.saved_model import nested_structure_coder

    return nested_structure_coder.decode_proto(struct_pb2.StructuredValue.FromString(signature))


@functools.lru_cache(maxsize=64)
def columns_of(signature: bytes) -> tuple[Expected, ...]:
    """Returns what a serialised signature asks of each column."""
    return expected_of(_decode(signature))


def expected_of(specs: object) -> tuple[Expected, ...]:
    """Returns what a nest of `tf.TensorSpec` asks of each column."""
    return tuple(
        Expected("/".join(map(str, path)), np.dtype(spec.dtype.as_numpy_dtype), _shape(spec.shape))
        for path, spec in tree.flatten_with_path(specs)
    )


def _shape(shape: tf.TensorShape) -> Shape:
    return None if shape.rank is None else tuple(shape.as_list())


def check(
    expected: Sequence[Expected],
    found: Sequence[tuple[np.dtype[np.generic], Shape]],
    source: str,
    subject: str,
) -> None:
    """Raises INVALID_ARGUMENT unless the columns of `subject` are what `source` asks for."""
    if len(found) != len(expected):
        names = ", ".join(column.name for column in expected)
        raise StatusError(
            Code.INVALID_ARGUMENT,
            f"{subject} has {len(found)} arrays, but {source} has {len(expected)} ({names}).",
        )
    for index, (column, (dtype, shape)) in enumerate(zip(expected, found, strict=True)):
        if not column.allows(dtype, shape):
            raise StatusError(
                Code.INVALID_ARGUMENT,
                f"{subject} has {describe(dtype, shape)} as array {index} ({column.name}), "
                f"but {source} has {describe(column.dtype, column.shape)}.",
            )


def describe(dtype: np.dtype[np.generic], shape: Shape) -> str:
    """Returns words such as `float32 of shape (2, 4)`."""
    name = "string" if dtype.hasobject else dtype.name
    return f"{name} of any shape" if shape is None else f"{name} of shape {shape}"
