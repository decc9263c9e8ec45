"""What an op's inputs must be, for XLA to treat them as TensorFlow's own kernel does.

TensorFlow raises for a bad index or a whole division by zero, and a NaN survives its maximum. XLA
gives some ordinary value in each case.
"""

from __future__ import annotations

import tensorflow as tf

from .internals import Tensors

_DIVISIONS = ("Div", "FloorDiv", "TruncateDiv", "Mod", "FloorMod", "TruncateMod")


def precondition(op: tf.Operation, inputs: Tensors) -> tf.Tensor | None:
    """Returns booleans that must all be true, or None if the op takes any input."""
    kind = op.type
    if kind in ("Max", "Min") and inputs[0].dtype.is_floating:
        return ~tf.math.is_nan(inputs[0])
    if kind in _DIVISIONS and inputs[1].dtype.is_integer:
        return tf.not_equal(inputs[1], 0)
    if kind.startswith("UnsortedSegment"):  # a negative id means that the row is left out
        return inputs[1] < tf.cast(inputs[2], inputs[1].dtype)
    if (limits := _index_limits(op, inputs)) is None:
        return None
    indices = inputs[0 if kind == "ScatterNd" else 1]
    return (indices >= 0) & (indices < tf.cast(limits, indices.dtype))


def _index_limits(op: tf.Operation, inputs: Tensors) -> tf.Tensor | None:
    kind = op.type
    if kind == "GatherV2":
        return _shape(inputs[0])[inputs[2]]
    if kind == "ResourceGather":
        return _shape(inputs[0])[op.get_attr("batch_dims")]
    if kind == "SparseSoftmaxCrossEntropyWithLogits":
        return _shape(inputs[0])[-1]
    if kind == "ScatterNd":
        return inputs[2][: tf.shape(inputs[0])[-1]]
    if kind.startswith(("GatherNd", "TensorScatter", "ResourceScatterNd")):
        return _shape(inputs[0])[: tf.shape(inputs[1])[-1]]
    return _shape(inputs[0])[0] if kind.startswith("ResourceScatter") else None


def _shape(source: tf.Tensor) -> tf.Tensor:
    is_variable = source.dtype == tf.resource
    return tf.raw_ops.VariableShape(input=source) if is_variable else tf.shape(source)
