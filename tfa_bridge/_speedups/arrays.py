"""TF-Agents' helpers for nests of arrays, which its metrics, observers and batches call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import wraps

import numpy as np

import tensorflow as tf
from tf_agents.environments import batched_py_environment
from tf_agents.typing.types import Array, NestedArray, NestedTensor
from tf_agents.utils import nest_utils

from .._patches.changes import Change, replaced
from .nests import NUMPY_TYPES, NotPlain, is_numeric, map_leaves, zip_leaves


def batched(leaf: Array) -> Array:
    """Gives what `np.expand_dims(leaf, 0)` gives."""
    return np.asanyarray(leaf)[None] if type(leaf) in NUMPY_TYPES else np.expand_dims(leaf, 0)


def _unbatched(leaf: Array) -> Array:
    return leaf.squeeze(0) if type(leaf) is np.ndarray else np.squeeze(leaf, 0)


def _stacked(leaves: Sequence[Array]) -> Array:
    first = leaves[0]
    if is_numeric(first) and len({(leaf.dtype, leaf.shape) for leaf in leaves}) == 1:
        return np.array(leaves)
    return np.stack(leaves)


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
            with suppress(NotPlain):
                return zip_leaves(_stacked, nested_arrays)
        return stock_stack(nested_arrays)

    def unstack_actions(batched_actions: NestedArray) -> NestedArray:
        is_one_array = type(batched_actions) is np.ndarray and batched_actions.ndim
        return list(batched_actions) if is_one_array else stock_unstack(batched_actions)

    def is_tensor(x: object) -> bool:  # stock's asks a Protocol, which takes microseconds
        return type(x) not in NUMPY_TYPES and stock_is_tensor(x)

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
