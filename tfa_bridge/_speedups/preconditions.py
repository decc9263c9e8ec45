"""The ops that XLA may compile, and the values for which it treats them as TensorFlow does.

TensorFlow raises for a bad index or a whole division by zero, and a NaN survives its maximum. XLA
gives some ordinary value in each case. An op that is not named here is never compiled.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import tensorflow as tf

from .internals import Tensors, constant_value

# Once their shapes are known, no value makes these fail or differ.
_UNCONDITIONAL = """
    Abs Add AddN AddV2 All Any BatchMatMulV2 BiasAdd BiasAddGrad BroadcastArgs BroadcastGradientArgs
    BroadcastTo Cast Ceil ConcatOffset ConcatV2 Const DivNoNan Equal ExpandDims Fill Floor Greater
    GreaterEqual IsFinite IsInf IsNan Less LessEqual LogicalAnd LogicalNot LogicalOr MatMul Mean Mul
    Neg NotEqual OneHot OnesLike Pack Prod Range Rank ReadVariableOp RealDiv Reshape Select SelectV2
    Shape ShapeN SigmoidGrad Size Split SplitV Sqrt Square SquaredDifference Squeeze StopGradient
    Sub Sum TanhGrad Tile Transpose Unpack ZerosLike
""".split()  # noqa: SIM905
# XLA may lose a NaN or an infinity that goes into these, as in a maximum,
_FINITE_INPUTS = """
    ArgMax ArgMin Exp LeakyRelu LeakyReluGrad Log Log1p LogSoftmax Max Maximum Min Minimum Pow Relu
    ReluGrad Sigmoid Sign Softmax SoftmaxCrossEntropyWithLogits Softplus Tanh
""".split()  # noqa: SIM905
_FINITE_OUTPUT = ("Exp", "Log", "Pow", "Rsqrt")  # or out of these, as in log(exp(x))
# TensorFlow may replace one of these by 0 if a constant 0 goes in, even beside a NaN.
_PRODUCTS = ("BatchMatMulV2", "MatMul", "Mul", "RealDiv")
_BY_A_POSITIVE_INTEGER = ("FloorDiv", "FloorMod", "Pow", "RealDiv")
_SLICES = ("Slice", "StridedSlice", "StridedSliceGrad")  # XLA moves a wrong start into range
# From an op's inputs, what its indices must be below.
_INDEX_LIMITS: dict[str, Callable[..., tf.Tensor]] = {
    "GatherV2": lambda source, indices, axis: tf.shape(source)[axis],
    "GatherNd": lambda source, indices: tf.shape(source)[: indices.shape[-1]],
    "ScatterNd": lambda indices, updates, shape: shape[: indices.shape[-1]],
    "UnsortedSegmentSum": lambda data, segments, count: count,
}


class CannotCompile(Exception):
    """A graph holds something that XLA might treat differently from TensorFlow."""


def preconditions(op: tf.Operation) -> Tensors:
    """Returns booleans that must all be true for XLA to give what the op's own kernel gives.

    Raises:
        CannotCompile: No such conditions are known for the op.
    """
    kind, inputs = op.type, list(op.inputs)
    if kind == "Cast" and inputs[0].dtype.is_floating and (whole := op.outputs[0].dtype).is_integer:
        return [inputs[0] > whole.min - 1.0, inputs[0] < whole.max + 1.0]
    if kind in _BY_A_POSITIVE_INTEGER and inputs[1].dtype.is_integer:
        return [inputs[1] > 0]
    if kind == "Mean" and inputs[0].dtype.is_integer:  # only TensorFlow sums in a wider type
        raise CannotCompile("it takes the mean of integers")
    if kind in _PRODUCTS and any(np.all(constant_value(each) == 0) for each in inputs):
        return [tf.math.is_finite(each) for each in inputs if each.dtype.is_floating]
    if kind in _FINITE_INPUTS or kind in _FINITE_OUTPUT:
        watched = inputs if kind in _FINITE_INPUTS else []
        watched += op.outputs if kind in _FINITE_OUTPUT else []
        return [tf.math.is_finite(each) for each in watched if each.dtype.is_floating]
    is_fixed_slice = kind in _SLICES and all(constant_value(x) is not None for x in inputs[1:4])
    if is_fixed_slice or kind in _UNCONDITIONAL:
        return []
    if kind not in _INDEX_LIMITS:
        raise CannotCompile(f"it has a {kind} op")
    indices = inputs[0 if kind == "ScatterNd" else 1]
    return [indices >= 0, indices < tf.cast(_INDEX_LIMITS[kind](*inputs), indices.dtype)]
