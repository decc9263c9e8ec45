"""A call's signature: its arguments' structure, its tensors' types and its Python values."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from functools import lru_cache
from itertools import count
from typing import Any

import tensorflow as tf

from . import internals
from .arrays import is_numeric
from .internals import EagerTensor, dtype_number, shape_tuple, to_tensor

_CONSTANT_TYPES = frozenset({type(None), bool, int, float, str})
_iterator_numbers = count()


class NotPlain(Exception):
    """A call holds something that only TensorFlow's own way of calling handles."""


@lru_cache(256)
def _is_named_tuple(kind: type) -> bool:
    """Whether a class is a named tuple that TensorFlow treats as no more than that."""
    protocols = ("__tf_tracing_type__", "__tf_flatten__", "__wrapped__", "_type_spec")
    is_special = any(hasattr(kind, name) for name in protocols)
    return issubclass(kind, tuple) and hasattr(kind, "_fields") and not is_special


def _describe(nest: Any, signature: list[Hashable], tensors: list[tf.Tensor]) -> None:
    """Appends a nest's tensors to `tensors`, and all else that a trace depends on to `signature`.

    Raises:
        NotPlain: The nest holds a variable, a sparse tensor or another object.
    """
    kind: Any = type(nest)
    if kind is EagerTensor:
        signature += dtype_number(nest), shape_tuple(nest)
        tensors.append(nest)
    elif kind is tuple or kind is list or _is_named_tuple(kind) or kind is internals.TrackedList:
        signature += kind, len(nest)
        for item in nest:
            _describe(item, signature, tensors)
    elif kind in _CONSTANT_TYPES:
        signature += kind, nest
    elif kind is dict or kind is OrderedDict:
        signature += kind, tuple(nest)
        for item in nest.values():
            _describe(item, signature, tensors)
    elif is_numeric(nest):
        _describe(to_tensor(nest), signature, tensors)
    elif kind in internals.PROXIES:
        _describe(nest.__wrapped__, signature, tensors)
    elif kind is internals.Iterator:  # by a number, so that the signature does not keep it alive
        signature += kind, vars(nest).setdefault("_tfa_bridge_number", next(_iterator_numbers))
        tensors.append(internals.iterator_handle(nest))
    else:
        raise NotPlain


def signature_of_call(arguments: Any, tensors: list[tf.Tensor]) -> Hashable | None:
    """Returns all that chooses the trace for an eager call, and appends its tensors to `tensors`.

    Returns None if the call is not eager, or if its arguments or its context are not plain.
    """
    if (context := internals.eager_context()) is None:
        return None
    signature = [context]
    try:
        _describe(arguments, signature, tensors)
    except NotPlain:
        return None
    return tuple(signature)
