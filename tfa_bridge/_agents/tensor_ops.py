"""The operations of `ops.py` on tensors with one batch axis, in ops that TFLite has built in."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

import tensorflow as tf

from .._spaces.leaf import Leaf
from .._spaces.rewards import FLOAT32_MAX
from .ops import Array, Ops, Shape, narrow_fix


class TensorOps(Ops):
    """The operations on the tensors of one graph. `Ops` says what each one does."""

    def __init__(self) -> None:
        self._zero: Array = None  # it can be computed only if all checks so far pass

    def require(self, conditions: Array, message: str) -> None:
        """Adds a check that all conditions hold, which `after_checks` waits for."""
        holds = tf.reduce_all(conditions)
        # The raw op, since `tf.debugging` may add control flow.
        assertion = tf.raw_ops.Assert(condition=holds, data=[tf.constant(message)])
        # Converters drop it, but runtimes stop at an index that is out of range. ONNX Runtime then
        # gives the op's name.
        name = re.sub(r"[^a-zA-Z0-9]+", "_", message.partition(". ")[0])
        with tf.control_dependencies([assertion]):
            zero = tf.gather([0], tf.cast(~holds, tf.int32), name=name)
        self._zero = zero if self._zero is None else self._zero + zero

    def after_checks(self, array: Array) -> Array:
        """Returns the same values, which no runtime computes unless all checks pass."""
        if self._zero is None or array.dtype == tf.string:
            return array
        return self._carried(array, lambda values: values - tf.cast(self._zero, values.dtype))

    def read(self, value: object, path: str) -> Array:
        return value

    def outer(self, leaf: Leaf, array: Array) -> Shape:
        return (-1,)

    def require_inside(self, leaf: Leaf, array: Array, fix: str) -> None:
        values, low, high = (tf.cast(x, tf.int64) for x in (array, leaf.low, leaf.high))
        message = f"{leaf.path}: expected values inside the space, found one outside. {fix}"
        # TFLite's converter fails on `values >= 0` where the values were cast from bools.
        self.require(tf.equal(tf.minimum(tf.maximum(values, low), high), values), message)

    def refuse_nan(self, leaf: Leaf, array: Array, fix: str) -> None:
        is_number = tf.abs(tf.cast(array, tf.float32)) >= 0
        self.require(is_number, f"{leaf.path}: expected a number, found NaN. {fix}")

    def cast(self, array: Array, dtype: DTypeLike) -> Array:
        return tf.cast(array, tf.as_dtype(np.dtype(dtype)))

    def narrow(self, leaf: Leaf, array: Array, dtype: np.dtype) -> Array:
        result = self.cast(array, dtype)
        if leaf.is_discrete:  # an export checks its floats as they come in
            back, given = (tf.cast(x, tf.int64) for x in (tf.cast(result, array.dtype), array))
            message = f"{leaf.path}: expected a number that fits {dtype}. {narrow_fix(dtype)}"
            self.require(tf.equal(back, given), message)
        return result

    def subtract(self, array: Array, values: np.ndarray) -> Array:
        is_wide = values.dtype == np.float64
        # An infinity times a factor of 0 would be NaN, which each runtime clips in its own way.
        return _finite(self._subtract_wide(array, values) if is_wide else array - values)

    def _subtract_wide(self, array: Array, values: np.ndarray) -> Array:
        with tf.init_scope():
            theirs = [piece.numpy() for piece in _pieces(tf.constant(values))]
        # The clipping also keeps graph optimisers from adding up the constants first.
        high, middle, low = (_finite(a - b) for a, b in zip(_pieces(array), theirs, strict=True))
        return _finite(high + middle) + low

    def multiply(self, array: Array, factors: np.ndarray) -> Array:
        if factors.any():
            return array * factors
        # TFLite's converter would turn a product with zeros into a constant for a batch of one.
        return tf.minimum(tf.abs(array), 0)

    def divide(self, array: Array, divisor: np.float32) -> Array:
        return tf.cast(array, tf.float32) / divisor

    def clip(self, array: Array, low: np.ndarray, high: np.ndarray) -> Array:
        if low.dtype == np.float64:
            return self._clip_wide(array, low, high)
        clipped = tf.minimum(tf.maximum(array, low.astype(np.float32)), high.astype(np.float32))
        return self.cast(clipped, low.dtype)

    def _clip_wide(self, array: Array, low: np.ndarray, high: np.ndarray) -> Array:
        # TFLite cannot compare or select float64, so this compares float32 and selects the bits.
        bits = tf.bitcast(tf.cast(array, tf.float64), tf.int64)
        bits = tf.where(array < _rounded_up(low), _bits(low), bits)
        bits = tf.where(array > -_rounded_up(-high), _bits(high), bits)
        return tf.bitcast(bits, tf.float64)

    def reshape(self, array: Array, shape: Shape) -> Array:
        if 0 in shape:  # the batch size cannot be inferred from no elements
            return tf.zeros([tf.shape(array)[0], *shape[1:]], array.dtype)
        return tf.reshape(array, shape)

    def concat(self, arrays: Sequence[Array], axis: int = -1) -> Array:
        return tf.concat(list(arrays), axis)

    def join_channels(self, frames: Array) -> Array:
        depth, height, width, channels = frames.shape[1:]
        pixels = tf.reshape(frames, (-1, depth, height * width, channels))
        return tf.reshape(tf.transpose(pixels, (0, 2, 1, 3)), (-1, height, width, depth * channels))

    def pick(self, array: Array, places: Array) -> Array:
        return tf.gather(array, places, axis=1, batch_dims=1)

    def columns(self, array: Array, indices: np.ndarray) -> Array:
        return tf.gather(array, indices.astype(np.int32), axis=1)

    def look_up(self, table: np.ndarray, rows: Array) -> Array:
        if table.dtype == np.float64:
            return self._carried(tf.constant(table), lambda values: tf.gather(values, rows))
        carrier = np.int64 if table.dtype.kind in "iub" else np.float32
        return self.cast(tf.gather(table.astype(carrier), rows), table.dtype)

    def _carried(self, array: Array, move: Callable[[Array], Array]) -> Array:
        """Applies a function that only moves values, in a dtype on which TFLite can run it."""
        if array.dtype == tf.float64:
            return tf.bitcast(move(tf.bitcast(array, tf.int64)), tf.float64)
        carrier = tf.float32 if array.dtype.is_floating else tf.int64
        return tf.cast(move(tf.cast(array, carrier)), array.dtype)

    def one_hot(self, columns: Array, counts: Sequence[int]) -> Array:
        if len(counts) > 1:
            columns = self.columns(columns, np.repeat(np.arange(len(counts)), counts))
        return tf.cast(tf.equal(columns, np.arange(sum(counts), dtype=np.int64)), tf.float32)


class Float64Ops(TensorOps):
    """The same for ONNX, which computes in float64 and cannot read a number's bits."""

    def _subtract_wide(self, array: Array, values: np.ndarray) -> Array:
        return tf.cast(array - values, tf.float32)

    def _clip_wide(self, array: Array, low: np.ndarray, high: np.ndarray) -> Array:
        return tf.minimum(tf.maximum(tf.cast(array, tf.float64), low), high)

    def _carried(self, array: Array, move: Callable[[Array], Array]) -> Array:
        return move(array) if array.dtype == tf.float64 else super()._carried(array, move)


def _finite(array: Array) -> Array:
    return tf.minimum(tf.maximum(array, -FLOAT32_MAX), FLOAT32_MAX)


def _pieces(array: Array) -> tuple[Array, Array, Array]:
    """Splits float64, on which TFLite has no arithmetic, into three float32 that add up to it."""
    bits = tf.bitcast(array, tf.int64)

    def without_low_bits(count: int) -> Array:
        return tf.cast(tf.bitcast(bits - bits % 2**count, tf.float64), tf.float32)

    # Of the 52 bits of its fraction, float32 has no room for 29. With none, a power of two is left.
    unit = _finite(without_low_bits(52)) * 2.0**-52  # an infinity would give NaN
    low = bits % 2**14
    middle = bits % 2**29 - low
    return without_low_bits(29), tf.cast(middle, tf.float32) * unit, tf.cast(low, tf.float32) * unit


def _bits(values: np.ndarray) -> np.ndarray:
    return np.array(values).view(np.int64)


def _rounded_up(values: np.ndarray) -> np.ndarray:
    """Returns the least float32 numbers that are not below these values."""
    nearest = np.asarray(values, np.float32)
    return np.where(nearest < values, np.nextafter(nearest, np.float32(np.inf)), nearest)
