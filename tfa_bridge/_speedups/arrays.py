"""TF-Agents' helpers for nests of arrays, which its metrics, observers and batches call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any

import numpy as np

import tensorflow as tf
from tf_agents.environments import batched_py_environment
from tf_agents.typing.types import Array, NestedArray, NestedTensor
from tf_agents.utils import nest_utils

from .._patches.changes import Change, replaced
from .._spaces import nest
from .internals import EagerTensor

_NUMPY_TYPES = frozenset({np.ndarray, *(np.dtype(code).type for code in "?bhilBHILefd")})
_LEAF_TYPES = _NUMPY_TYPES | {EagerTensor}


def is_numeric(value: Any) -> bool:
    """Whether a value is a plain NumPy array or scalar of native booleans, integers or floats."""
    return type(value) in _NUMPY_TYPES and value.dtype.kind in "biuf" and value.dtype.isnative


def map_leaves(function: Callable[[Any], object], structure: NestedArray) -> NestedArray:
    """Gives what `tf.nest.map_structure` gives, sooner if each leaf is an array or a tensor."""
    if type(structure) in _LEAF_TYPES:
        return function(structure)
    if isinstance(structure, tuple) and _LEAF_TYPES.issuperset(map(type, structure)):
        return nest.rebuild(structure, map(function, structure))  # most time steps
    if _LEAF_TYPES.issuperset(map(type, leaves := nest.leaves(structure))):
        return nest.pack(structure, map(function, leaves))
    return tf.nest.map_structure(function, structure)


def batched(leaf: Array) -> Array:
    """Gives what `np.expand_dims(leaf, 0)` gives."""
    return np.asanyarray(leaf)[None] if type(leaf) in _NUMPY_TYPES else np.expand_dims(leaf, 0)


def _unbatched(leaf: Array) -> Array:
    return leaf.squeeze(0) if type(leaf) is np.ndarray else np.squeeze(leaf, 0)


def _is_uniform(column: Sequence[Array]) -> bool:
    is_plain = _NUMPY_TYPES.issuperset(map(type, column)) and is_numeric(column[0])
    return is_plain and len({(x.dtype, x.shape) for x in column}) == 1


def nest_helpers() -> Iterator[Change]:
    """Replaces the functions that add, drop, stack and split a batch axis."""
    stock_stack = nest_utils.stack_nested_arrays
    stock_unstack, stock_is_tensor = batched_py_environment.unstack_actions, tf.is_tensor

    def batch_nested_array(nested_array: NestedArray) -> NestedArray:
        return map_leaves(batched, nested_array)

    def unbatch_nested_array(nested_array: NestedArray) -> NestedArray:
        return map_leaves(_unbatched, nested_array)

    def unbatch_nested_tensors_to_arrays(nested_tensors: NestedTensor) -> NestedArray:
        return map_leaves(lambda tensor: _unbatched(tensor.numpy()), nested_tensors)

    def stack_nested_arrays(nested_arrays: NestedArray) -> NestedArray:
        if type(nested_arrays) in (list, tuple) and nested_arrays:
            rows = list(map(nest.leaves, nested_arrays))
            columns = list(zip(*rows, strict=False))
            if len(columns) == len(rows[0]) and all(map(_is_uniform, columns)):
                return nest.pack(nested_arrays[0], map(np.array, columns))
        return stock_stack(nested_arrays)

    def unstack_actions(batched_actions: NestedArray) -> NestedArray:
        is_one_array = type(batched_actions) is np.ndarray and batched_actions.ndim
        return list(batched_actions) if is_one_array else stock_unstack(batched_actions)

    def is_tensor(x: object) -> bool:  # stock's asks a Protocol, which takes microseconds
        return type(x) not in _NUMPY_TYPES and stock_is_tensor(x)

    for module, function in (
        (nest_utils, batch_nested_array),
        (nest_utils, unbatch_nested_array),
        (nest_utils, unbatch_nested_tensors_to_arrays),
        (nest_utils, stack_nested_arrays),
        (batched_py_environment, unstack_actions),
        (tf, is_tensor),
    ):
        name = function.__name__
        yield replaced(module, name, wraps(getattr(module, name))(function))
