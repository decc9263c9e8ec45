"""TF-Agents' samplers, with the bridge's in their place for the specs that they get wrong.

Any other spec keeps stock's samples, so a seeded program draws the same numbers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import tensorflow as tf
from tf_agents.specs import array_spec, tensor_spec

from .._sampling import arrays, tensors
from .changes import Replacement
from .overlay import Function, around

_MOST_ELEMENTS = 1024  # for bounds that differ, stock makes an op for each element


def changes() -> Iterator[Replacement]:
    """Gives the replacements for the samplers of arrays and of tensors."""
    tensor_nest = tensors.with_elementwise_limits(tensor_spec.sample_spec_nest)
    yield "specs.array_spec", "sample_bounded_spec", around(array_spec.sample_bounded_spec, _array)
    yield "specs.array_spec", "sample_spec_nest", around(array_spec.sample_spec_nest, _arrays)
    yield (
        "specs.tensor_spec",
        "sample_bounded_spec",
        around(tensor_spec.sample_bounded_spec, _tensor),
    )
    yield "specs.tensor_spec", "sample_spec_nest", tensor_nest
    yield "specs", "sample_spec_nest", tensor_nest


def _arrays(
    stock: Function, structure: Any, rng: arrays.Rng, outer_dims: Sequence[int] = ()
) -> Any:
    def sample(spec: Any) -> Any:
        return (stock if _is_numeric(spec) else arrays.sample_spec_nest)(spec, rng, outer_dims)

    return tf.nest.map_structure(sample, structure)


def _array(stock: Function, spec: Any, rng: arrays.Rng) -> Any:
    return (stock if _stock_samples_array(spec, rng) else arrays.sample_bounded_spec)(spec, rng)


def _tensor(stock: Function, spec: Any, seed: Any = None, outer_dims: Any = None) -> Any:
    sample = stock if _stock_samples_tensor(spec, seed) else tensors.sample_bounded_spec
    return sample(spec, seed, outer_dims)


def _is_numeric(spec: Any) -> bool:
    return isinstance(spec, array_spec.ArraySpec) and spec.dtype.kind in "iuf"


def _stock_samples_array(spec: Any, rng: arrays.Rng) -> bool:
    if not _is_numeric(spec) or not hasattr(spec, "minimum") or 0 in spec.shape:
        return False
    low, high = spec.minimum, spec.maximum
    is_scalar = not low.ndim and not high.ndim
    if spec.dtype.kind == "f":  # where one float64 span overflows, stock halves every bound
        return is_scalar or spec.dtype.itemsize < 8 or bool(np.all(high / 2 - low / 2 < 2.0**1022))
    is_whole = is_scalar or (
        low.shape == high.shape == spec.shape and 1 < low.size <= _MOST_ELEMENTS
    )
    return is_whole and not isinstance(rng, np.random.Generator) and _has_room(spec, 2**63)


def _stock_samples_tensor(spec: Any, seed: Any) -> bool:
    dtype, (low, high) = tf.as_dtype(spec.dtype), np.broadcast_arrays(spec.minimum, spec.maximum)
    if not low.size or dtype not in (tf.float32, tf.float64, tf.uint8, tf.int32, tf.int64):
        return False
    if dtype.is_floating:  # stock keeps to an eighth of the dtype's range
        no_low, no_high = arrays.open_ends(low.dtype, low, high)
        is_inside = bool(np.all(abs(np.append(low[~no_low], high[~no_high])) < dtype.max / 8))
    else:  # TensorFlow's op is visibly biased on a very wide range
        is_inside = _has_room(spec, 2 ** (max(dtype.size, 4) * 6))
    if not is_inside or ((low == low.flat[0]).all() and (high == high.flat[0]).all()):
        return is_inside
    has_each_bound = spec.minimum.shape == spec.maximum.shape == tuple(spec.shape)
    # Stock takes equal rows for equal elements, and ops that share a seed in a graph agree.
    has_equal_rows = (low == low[0]).all() and (high == high[0]).all()
    is_independent = seed is None or tf.executing_eagerly()
    return has_each_bound and low.size <= _MOST_ELEMENTS and is_independent and not has_equal_rows


def _has_room(spec: Any, widest: int) -> bool:
    """Whether stock can add 1 to each upper bound, and the range is narrower than `widest`."""
    low, high = int(spec.minimum.min()), int(spec.maximum.max())
    return high < np.iinfo(spec.maximum.dtype).max and high - low < widest
