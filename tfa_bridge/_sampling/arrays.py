"""Random arrays inside bounds."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._spaces import nest
from .._spaces.leaf import Leaf, largest_float, widest_bounds

Rng: TypeAlias = "np.random.RandomState | np.random.Generator"


def sample_bounded_spec(spec: Any, rng: Rng) -> np.ndarray:
    """Samples an array that matches a spec, with independent elements and inclusive bounds.

    Bounded elements are uniform. A float element that is unbounded is normal, and one that is
    bounded on one side is exponential, as in Gymnasium.

    Args:
        spec: An array spec or a tensor spec, with or without bounds.
        rng: A NumPy `Generator` or `RandomState`.

    Returns:
        An array of the spec's shape and dtype.

    Raises:
        AttributeError: `spec` has no shape or dtype.

    Example:
        >>> import numpy as np
        >>> import tfa_bridge
        >>> from tf_agents.specs import BoundedArraySpec
        >>> spec = BoundedArraySpec((2,), np.uint8, [0, 255], [0, 255])
        >>> tfa_bridge.sample_bounded_spec(spec, np.random.default_rng(0)).tolist()
        [0, 255]
    """
    return _sample_spec(spec, rng, ())


def sample_spec_nest(structure: Any, rng: Rng, outer_dims: Sequence[int] = ()) -> Any:
    """Samples every spec of a nest, as `sample_bounded_spec` does.

    Args:
        structure: Specs in any nest that `tf.nest` knows: dicts, tuples, lists or attrs classes.
        rng: A NumPy `Generator` or `RandomState`.
        outer_dims: The sizes of axes to put in front of each array, such as a batch's.

    Returns:
        Arrays in the same nest.

    Raises:
        AttributeError: A leaf of `structure` has no shape or dtype.

    Example:
        >>> import numpy as np
        >>> import tfa_bridge
        >>> specs = {"seen": tfa_bridge.load("CartPole-v1").observation_spec()}
        >>> tfa_bridge.sample_spec_nest(specs, np.random.default_rng(0), [5])["seen"].shape
        (5, 4)
    """
    outer = tuple(int(size) for size in outer_dims)
    return nest.map_leaves(lambda spec: _sample_spec(spec, rng, outer), structure)


def random_stream(structure: Any, rng: Rng, outer: tuple[int, ...]) -> Iterator[Any]:
    """Yields samples for a nest of leaves, drawn in blocks to spread NumPy's cost per call."""
    leaves: list[Leaf] = nest.leaves(structure)
    elements = math.prod(outer) * sum(leaf.size for leaf in leaves)
    rows = (max(4096 // max(elements, 64), 1), *outer)
    pack = nest.packer(structure)
    while True:
        blocks = [_sample(rows + x.shape, x.dtype, x.low, x.high, rng) for x in leaves]
        for i in range(rows[0]):
            yield pack([block[i, ...] for block in blocks])


def _sample_spec(spec: Any, rng: Rng, outer: tuple[int, ...]) -> np.ndarray:
    dtype = np.dtype(getattr(spec.dtype, "as_numpy_dtype", spec.dtype))
    low, high = (spec.minimum, spec.maximum) if hasattr(spec, "minimum") else widest_bounds(dtype)
    return _sample(outer + tuple(spec.shape), dtype, np.asarray(low), np.asarray(high), rng)


def _sample(
    shape: tuple[int, ...], dtype: np.dtype[Any], low: np.ndarray, high: np.ndarray, rng: Any
) -> np.ndarray:
    if 0 in shape:
        return np.zeros(shape, dtype)
    if dtype.kind in "iu":
        return _integers(shape, dtype, low, high, rng)
    if dtype.kind in "fV":
        return _floats(shape, dtype, low.astype(np.float64), high.astype(np.float64), rng)
    if dtype.kind == "c":
        return np.asarray(rng.normal(size=shape) + 1j * rng.normal(size=shape), dtype)
    if dtype.kind == "b":
        return _integers(shape, np.dtype(np.uint8), low, high, rng).astype(dtype)
    digits = _integers(shape, np.dtype(np.uint8), np.array(0), np.array(9), rng)
    return digits.astype("U1").astype(dtype)


def _integers(
    shape: tuple[int, ...], dtype: np.dtype[Any], low: np.ndarray, high: np.ndarray, rng: Any
) -> np.ndarray:
    if low.size == high.size == 1:
        low, high = int(low.item()), int(high.item())  # type: ignore[assignment]
    if isinstance(rng, np.random.Generator):
        return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))
    if isinstance(high, np.ndarray):
        # RandomState excludes the upper end, and high + 1 may not fit the dtype.
        if dtype.itemsize < 8:
            high = high.astype(np.int64)
        elif high.max() == np.iinfo(dtype).max:
            high = high.astype(object, order="C")
    return np.asarray(rng.randint(low, high + 1, shape, dtype))


def open_ends(dtype: np.dtype[Any], low: Any, high: Any) -> tuple[Any, Any]:
    """Marks the unbounded low and high ends. TF-Agents stores those as the dtype's limits."""
    limit = largest_float(dtype)
    return low <= -limit, high >= limit


def _floats(
    shape: tuple[int, ...], dtype: np.dtype[Any], low: np.ndarray, high: np.ndarray, rng: Any
) -> np.ndarray:
    no_low, no_high = open_ends(dtype, low, high)
    limit = largest_float(dtype)
    low, high = np.clip(low, -limit, limit), np.clip(high, -limit, limit)
    with np.errstate(over="ignore"):
        if np.isfinite(high - low).all():
            values = rng.uniform(low, high, shape)
        else:
            share = rng.uniform(size=shape)
            values = low * (1 - share) + high * share
        if (no_low | no_high).any():
            tail = rng.exponential(size=shape)
            values = np.where(no_high, low + tail, np.where(no_low, high - tail, values))
            values = np.where(no_low & no_high, rng.normal(size=shape), values)
    return np.asarray(np.clip(values, low, high)).astype(dtype)
