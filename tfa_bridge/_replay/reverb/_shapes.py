"""The shapes of the nests that a writer is given: telling them apart, and merging them."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import cast

import numpy as np
import tree

from ..._spaces import nest

_LEAF_TYPES: set[type] = {np.ndarray}


def shape_key(step: object, leaves: list[object]) -> Hashable:
    """Appends a step's leaves to `leaves`, and returns a key that only nests of its shape have.

    A leaf that is None is left out, and the key says so. With `tree`'s paths, an append would take
    several times as long.
    """
    if isinstance(step, tuple | list):
        key: list[Hashable] = [step.__class__]
        children: Sequence[object] = step
    elif isinstance(step, dict):
        names = tuple(sorted(step))
        key, children = [names], [step[name] for name in names]
    elif step is None:
        return None
    elif tree.is_nested(step):
        paths = tuple(path for path, _ in tree.flatten_with_path(step))
        key, children = [type(step).__name__, paths], tree.flatten(step)
    else:
        _LEAF_TYPES.add(type(step))
        leaves.append(step)
        return 0
    for child in children:
        if type(child) in _LEAF_TYPES:
            leaves.append(child)
            key.append(0)
        else:
            key.append(shape_key(child, leaves))
    return tuple(key)


def union(first: object, second: object) -> object:
    """Returns a nest with the fields of both, in the first's containers wherever they disagree."""
    if first is None:
        return second
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        merged = {name: union(first.get(name), second.get(name)) for name in {**first, **second}}
        factory = [first.default_factory] if isinstance(first, defaultdict) else []
        return cast(Callable[..., object], first.__class__)(*factory, merged)
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):
        if hasattr(first, "_fields") and first.__class__ is not second.__class__:
            return first
        return nest.rebuild(first, [union(*pair) for pair in itertools.zip_longest(first, second)])
    return first
