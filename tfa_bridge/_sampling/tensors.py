"""Random tensors inside bounds.

Each sample comes from one random op: ops that share a seed in a graph give the same numbers.
This imports no TF-Agents, since importing that applies the repair which imports this.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

import tensorflow as tf
from tensorflow.python.framework.tensor_spec import BoundedTensorSpec

from .._spaces.leaf import largest_float
from .arrays import open_ends


@tf.autograph.experimental.do_not_convert
def sample_bounded_spec(spec: Any, seed: Any = None, outer_dims: Any = None) -> Any:
    """Samples a tensor inside a spec's bounds, in place of `tensor_spec.sample_bounded_spec`."""
    dtype = tf.as_dtype(spec.dtype)
    outer = tf.convert_to_tensor([] if outer_dims is None else outer_dims, tf.int32)
    shape = tf.concat([outer, tf.convert_to_tensor(spec.shape, tf.int32)], axis=0)
    low, high = np.broadcast_arrays(spec.minimum, spec.maximum)
    if not low.size:
        return tf.zeros(shape, dtype)
    if (low == low.flat[0]).all() and (high == high.flat[0]).all():
        low, high = np.asarray(low.flat[0]), np.asarray(high.flat[0])
    sample = _floats if dtype.is_floating else _integers
    return sample(shape, dtype, low, high, seed)


def _integers(shape: Any, dtype: Any, low: np.ndarray, high: np.ndarray, seed: Any) -> Any:
    carrier = tf.int32 if dtype.size < 4 or dtype == tf.int32 else tf.int64
    # TensorFlow's own op takes scalar bounds alone, and is visibly biased on very wide ranges.
    if not low.ndim and int(high) < carrier.max and int(high) - int(low) < 2 ** (carrier.size * 6):
        return tf.cast(tf.random.uniform(shape, int(low), int(high) + 1, carrier, seed), dtype)
    # In uint64 every span fits, and sums wrap round to the right bits of any signed dtype.
    start = low.astype(np.uint64)
    span = np.asarray(np.subtract(high.astype(np.uint64), start))
    words = tf.random.uniform(tf.concat([[2, _TRIES], shape], axis=0), 0, 2**32, tf.int64, seed)
    bits = tf.bitcast(tf.bitwise.left_shift(words[0], 32) + words[1], tf.uint64)
    is_full = span == np.iinfo(np.uint64).max
    count = np.asarray(np.add(np.where(is_full, np.uint64(0), span), np.uint64(1)))
    # Below this, a draw would favour the low values; take the first try that is not.
    fair_from = np.asarray(np.remainder(np.add(~count, np.uint64(1)), count))
    draw = bits[_TRIES - 1]
    for attempt in range(_TRIES - 1):
        draw = tf.where(bits[attempt] >= fair_from, bits[attempt], draw)
    offset = tf.where(is_full, draw, tf.math.floormod(draw, count))
    total = tf.bitcast(offset, tf.int64) + start.astype(np.int64)
    return tf.bitcast(total, dtype) if dtype == tf.uint64 else tf.cast(total, dtype)


_TRIES = 4


def _floats(shape: Any, dtype: Any, low: np.ndarray, high: np.ndarray, seed: Any) -> Any:
    numpy_dtype = np.dtype(dtype.as_numpy_dtype)
    limit = largest_float(numpy_dtype)
    low, high = (np.clip(bound.astype(np.float64), -limit, limit) for bound in (low, high))
    no_low, no_high = open_ends(numpy_dtype, low, high)
    share = tf.random.uniform(shape, 2**-53, 1, tf.float64, seed)
    values = (1 - share) * low + share * high
    if np.any(no_low | no_high):
        tail = -tf.math.log(share)
        values = tf.where(no_high, tail + low, tf.where(no_low, -tail + high, values))
        normal = tf.math.ndtri(tf.minimum(share, 1 - 2**-53))
        values = tf.where(no_low & no_high, normal, values)
    return tf.cast(tf.minimum(tf.maximum(values, low), high), dtype)


def with_elementwise_limits(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Returns stock's `sample_spec_nest`, with `minimum` and `maximum` applied to each element.

    Stock applies them with Python's min and max, which refuse arrays.
    """

    @wraps(stock)
    def sample_spec_nest(
        structure: Any,
        seed: Any = None,
        outer_dims: Any = (),
        minimum: Any = None,
        maximum: Any = None,
    ) -> Any:
        def narrow(spec: Any) -> Any:
            if not isinstance(spec, tf.TensorSpec) or spec.dtype in (tf.string, tf.bool):
                return spec
            spec = BoundedTensorSpec.from_spec(spec)
            low, high = spec.minimum, spec.maximum
            low = low if minimum is None else np.where(low < minimum, minimum, low)
            high = high if maximum is None else np.where(high > maximum, maximum, high)
            return BoundedTensorSpec(spec.shape, spec.dtype, low, high)

        if minimum is not None or maximum is not None:
            structure = tf.nest.map_structure(narrow, structure)
        return stock(structure, seed, outer_dims)

    return tf.autograph.experimental.do_not_convert(sample_spec_nest)  # type: ignore[no-any-return]
