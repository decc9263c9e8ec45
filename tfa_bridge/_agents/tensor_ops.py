"""The operations of `ops.py` on tensors with one batch axis, in ops that TFLite has built in."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

import tensorflow as tf

from .._spaces.leaf import Leaf
from .._spaces.rewards import FLOAT32_MAX
from .ops import NARROW_FIX, Array, Ops, Shape


class TensorOps(Ops):
    """The operations on tensors. `Ops` says what each one does."""

    def read(self, value: object, path: str) -> Array:
        return value

    def outer(self, leaf: Leaf, array: Array) -> Shape:
        return (-1,)

    def require_inside(self, leaf: Leaf, array: Array, fix: str) -> None:
        values, low, high = (tf.cast(x, tf.int64) for x in (array, leaf.low, leaf.high))
        message = f"{leaf.path}: expected values inside the space, found one outside. {fix}"
        require((values >= low) & (values <= high), message)

    def refuse_nan(self, leaf: Leaf, array: Array, fix: str) -> None:
        require(tf.equal(array, array), f"{leaf.path}: expected a number, found NaN. {fix}")

    def cast(self, array: Array, dtype: DTypeLike) -> Array:
        return tf.cast(array, tf.as_dtype(np.dtype(dtype)))

    def narrow(self, leaf: Leaf, array: Array) -> Array:
        result = tf.cast(array, tf.float32)
        if leaf.is_discrete:
            is_same = tf.equal(tf.cast(result, array.dtype), array)
        else:
            is_same = tf.equal(tf.math.is_inf(result), tf.math.is_inf(array))
        require(is_same, f"{leaf.path}: expected a number that fits float32. {NARROW_FIX}")
        return result

    def subtract(self, array: Array, values: np.ndarray) -> Array:
        if values.dtype != np.float64:
            return array - values
        with tf.init_scope():
            their_high, their_low = (part.numpy() for part in _halves(tf.constant(values)))
        high, low = _halves(array)
        return (high - their_high) + (low - their_low)

    def divide(self, array: Array, divisor: np.float32) -> Array:
        return tf.cast(array, tf.float32) / divisor

    def clip(self, array: Array, low: np.ndarray, high: np.ndarray) -> Array:
        if low.dtype != np.float64:
            clipped = tf.minimum(tf.maximum(array, low.astype(np.float32)), high.astype(np.float32))
            return self.cast(clipped, low.dtype)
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
            return tf.bitcast(tf.gather(_bits(table), rows), tf.float64)
        carrier = np.int64 if table.dtype.kind in "iub" else np.float32
        return self.cast(tf.gather(table.astype(carrier), rows), table.dtype)

    def one_hot(self, columns: Array, counts: Sequence[int]) -> Array:
        if len(counts) > 1:
            columns = self.columns(columns, np.repeat(np.arange(len(counts)), counts))
        return tf.cast(tf.equal(columns, np.arange(sum(counts), dtype=np.int64)), tf.float32)


def require(conditions: Array, message: str) -> tf.Operation:
    """Adds a check that all conditions hold. TFLite's converter drops it."""
    # The raw op, since `tf.debugging` may add control flow.
    return tf.raw_ops.Assert(condition=tf.reduce_all(conditions), data=[tf.constant(message)])


def _halves(array: Array) -> tuple[Array, Array]:
    """Splits float64, on which TFLite has no arithmetic, into two float32 that add up to it."""
    bits = tf.bitcast(array, tf.int64)

    def without_low_bits(count: int) -> Array:
        return tf.cast(tf.bitcast(bits - bits % 2**count, tf.float64), tf.float32)

    # Of the 52 bits of its fraction, float32 has no room for 29. With none, a power of two is left.
    power = without_low_bits(52)
    power = tf.minimum(tf.maximum(power, -FLOAT32_MAX), FLOAT32_MAX)  # an infinity would give NaN
    return without_low_bits(29), tf.cast(bits % 2**29, tf.float32) * (power * 2.0**-52)


def _bits(values: np.ndarray) -> np.ndarray:
    return np.array(values).view(np.int64)


def _rounded_up(values: np.ndarray) -> np.ndarray:
    """Returns the least float32 numbers that are not below these values."""
    nearest = np.asarray(values, np.float32)
    return np.where(nearest < values, np.nextafter(nearest, np.float32(np.inf)), nearest)


TENSORS = TensorOps()
