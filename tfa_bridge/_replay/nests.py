"""Taking nests apart and putting them together, as `tree` does, but fast enough for every step."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import cast

import numpy as np
import tree

_Build = Callable[[Iterator[object]], object]
_LEAF_TYPES: set[type] = {np.ndarray}


def flatten(nest: object, leaves: list[object]) -> Hashable:
    """Appends a nest's leaves to `leaves`, and returns a key that only nests of its shape have.

    A leaf that is None is left out, and the key says so.
    """
    if isinstance(nest, tuple | list):
        key: list[Hashable] = [type(nest)]
        children: Sequence[object] = nest
    elif isinstance(nest, dict):
        names = tuple(sorted(nest))
        key, children = [names], [nest[name] for name in names]
    elif nest is None:
        return None
    elif tree.is_nested(nest):
        paths = tuple(path for path, _ in tree.flatten_with_path(nest))
        key, children = [type(nest).__name__, paths], tree.flatten(nest)
    else:
        _LEAF_TYPES.add(type(nest))
        leaves.append(nest)
        return 0
    for child in children:
        if type(child) in _LEAF_TYPES:
            leaves.append(child)
            key.append(0)
        else:
            key.append(flatten(child, leaves))
    return tuple(key)


def builder(structure: object) -> Callable[[Sequence[object]], object]:
    """Returns a function that packs leaves into a new nest like `structure`."""
    build = _builder(structure)
    return lambda leaves: build(iter(leaves))


def _builder(structure: object) -> _Build:
    if not tree.is_nested(structure):
        return next
    if type(structure) is dict:
        order, named = dict.fromkeys(structure), sorted(structure)
        builds = [(name, _builder(structure[name])) for name in named]
        return lambda leaves: order | {name: build(leaves) for name, build in builds}
    if type(structure) in (tuple, list) or hasattr(type(structure), "_make"):
        make = _maker(structure)
        parts = [_builder(child) for child in cast(Sequence[object], structure)]
        return lambda leaves: make([build(leaves) for build in parts])
    count = len(tree.flatten(structure))
    return lambda leaves: tree.unflatten_as(structure, list(itertools.islice(leaves, count)))


def _maker(sequence: object) -> Callable[[list[object]], object]:
    kind = sequence.__class__  # TensorFlow's tracking proxies give the class that they wrap
    return cast(Callable[[list[object]], object], getattr(kind, "_make", kind))


def union(first: object, second: object) -> object:
    """Returns a nest with the fields of both. Where they disagree, it is like the first."""
    if first is None:
        return second
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return {name: union(first.get(name), second.get(name)) for name in {**first, **second}}
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):
        if hasattr(first, "_fields") and first.__class__ is not second.__class__:
            return first
        children = [union(*pair) for pair in itertools.zip_longest(first, second)]
        return _maker(first)(children)
    return first
