"""Quick walks over the plain nests that TF-Agents passes around. The rest is left to `tf.nest`."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from itertools import count
from operator import itemgetter
from typing import Any

import numpy as np

import tensorflow as tf

from . import internals
from .internals import EagerTensor, dtype_number, shape_tuple, to_tensor

_NUMBERS = (np.bool_, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32)
NUMPY_TYPES = frozenset({np.ndarray, *_NUMBERS, np.uint64, np.float16, np.float32, np.float64})
_CONSTANT_TYPES = frozenset({type(None), bool, int, float, str})
_LEAF_TYPES = NUMPY_TYPES | _CONSTANT_TYPES | {EagerTensor}
_iterator_numbers = count()


class NotPlain(Exception):
    """A nest holds something that only TensorFlow's own walk handles."""


@lru_cache(256)
def is_named_tuple(kind: type) -> bool:
    """Whether a class is a named tuple that TensorFlow treats as no more than that."""
    protocols = ("__tf_tracing_type__", "__tf_flatten__", "__wrapped__", "_type_spec")
    is_special = any(hasattr(kind, name) for name in protocols)
    return issubclass(kind, tuple) and hasattr(kind, "_fields") and not is_special


def _is_plain_dict(nest: Any) -> bool:
    return type(nest) in (dict, OrderedDict) and all(type(key) is str for key in nest)


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """Gives what `tf.nest.map_structure` gives for one nest and a function without side effects."""
    kind: Any = type(nest)
    if kind in _LEAF_TYPES:
        return function(nest)
    if is_named_tuple(kind):
        return kind(*[map_leaves(function, item) for item in nest])
    if kind is tuple or kind is list:
        return kind([map_leaves(function, item) for item in nest])
    if _is_plain_dict(nest):
        return kind([(key, map_leaves(function, item)) for key, item in nest.items()])
    return tf.nest.map_structure(function, nest)


def zip_leaves(function: Callable[[Sequence[Any]], Any], nests: Sequence[Any]) -> Any:
    """Returns a nest of `function` of the leaves at each place. Raises `NotPlain` on a mismatch."""
    first = nests[0]
    kind: Any = type(first)
    if len(set(map(type, nests))) > 1:
        raise NotPlain
    if kind in _LEAF_TYPES:
        return function(nests)
    if is_named_tuple(kind):
        return kind(*[zip_leaves(function, items) for items in zip(*nests, strict=True)])
    if kind in (tuple, list) and len(set(map(len, nests))) == 1:
        return kind([zip_leaves(function, items) for items in zip(*nests, strict=True)])
    if _is_plain_dict(first) and all(nest.keys() == first.keys() for nest in nests):
        return kind([(key, zip_leaves(function, [nest[key] for nest in nests])) for key in first])
    raise NotPlain


def describe(nest: Any, signature: list[Hashable], tensors: list[tf.Tensor]) -> None:
    """Appends a nest's tensors to `tensors`, and all else that a trace depends on to `signature`.

    Raises:
        NotPlain: The nest holds a variable, a sparse tensor or another object.
    """
    kind: Any = type(nest)
    if kind is EagerTensor:
        signature += dtype_number(nest), shape_tuple(nest)
        tensors.append(nest)
    elif kind is tuple or kind is list or is_named_tuple(kind) or kind is internals.TrackedList:
        signature += kind, len(nest)
        for item in nest:
            describe(item, signature, tensors)
    elif kind in _CONSTANT_TYPES:
        signature += kind, nest
    elif kind is dict or kind is OrderedDict:
        signature += kind, tuple(nest)
        for item in nest.values():
            describe(item, signature, tensors)
    elif is_numeric(nest):
        describe(to_tensor(nest), signature, tensors)
    elif kind in internals.PROXIES:
        describe(nest.__wrapped__, signature, tensors)
    elif kind is internals.Iterator:  # by a number, so that the signature does not keep it alive
        signature += kind, vars(nest).setdefault("_tfa_bridge_number", next(_iterator_numbers))
        tensors.append(internals.iterator_handle(nest))
    else:
        raise NotPlain


def is_numeric(value: Any) -> bool:
    """Whether a value is a plain NumPy array or scalar of native booleans, integers or floats."""
    return type(value) in NUMPY_TYPES and value.dtype.kind in "biuf" and value.dtype.isnative


def packer(example: Any, tensors: Sequence[tf.Tensor]) -> Callable[[Sequence[tf.Tensor]], Any]:
    """Returns a function that builds a nest like `example` from a list like `tensors`.

    Raises:
        NotPlain: The example holds more than plain containers, constants and those very tensors.
    """
    places = {id(tensor): place for place, tensor in enumerate(tensors)}

    def build(nest: Any) -> Callable[[Sequence[tf.Tensor]], Any]:
        kind: Any = type(nest)
        if id(nest) in places:
            return itemgetter(places[id(nest)])
        if kind in _CONSTANT_TYPES or (kind is tuple and not nest):
            return lambda _: nest
        if kind in internals.PROXIES:
            inner = build(nest.__wrapped__)
            return lambda flat: kind(inner(flat))
        if kind in (dict, OrderedDict):
            items = [(key, build(item)) for key, item in nest.items()]
            return lambda flat: kind([(key, item(flat)) for key, item in items])
        if kind not in (tuple, list, internals.TrackedList) and not is_named_tuple(kind):
            raise NotPlain
        parts = [build(item) for item in nest]
        if is_named_tuple(kind):
            return lambda flat: kind(*[part(flat) for part in parts])
        return lambda flat: kind([part(flat) for part in parts])

    if len(places) != len(tensors):
        raise NotPlain
    return build(example)


def signature_of_call(arguments: Any, tensors: list[tf.Tensor]) -> Hashable | None:
    """Returns all that chooses the trace for an eager call, and appends its tensors to `tensors`.

    Returns None if the call is not eager, or if its arguments or its context are not plain.
    """
    if (context := internals.eager_context()) is None:
        return None
    signature = [context]
    try:
        describe(arguments, signature, tensors)
    except NotPlain:
        return None
    return tuple(signature)


def as_tensor(leaf: Any) -> tf.Tensor:
    """Gives what `tf.convert_to_tensor` gives in eager code."""
    if type(leaf) is EagerTensor:
        return leaf
    return to_tensor(leaf) if is_numeric(leaf) else tf.convert_to_tensor(leaf)
