"""What dm-tree lacks: quick packing, and errors that name the place where a value does not fit.

Values are matched to a structure by key, never by position.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import tree

from .errors import SpaceError, show, show_some
from .leaf import Leaf, child_path

leaves: Callable[[Any], list[Any]] = tree.flatten  # in `tf.nest`'s order, which sorts keys


def rebuild(like: Any, items: Any) -> Any:
    """Builds a container of the type of `like`: from a dict for a mapping, else from a list."""
    kind = dict if isinstance(like, defaultdict) else like.__class__  # sees through TF's proxies
    if isinstance(like, Mapping):
        return kind({key: items[key] for key in like})
    return kind(*items) if hasattr(like, "_fields") else kind(items)


def packer(structure: Any) -> Callable[[Iterable[Any]], Any]:
    """Returns `tree.unflatten_as` for one structure, made quick enough for every step."""
    build = _builder(structure)
    return lambda flat: build(iter(flat))


def _builder(structure: Any) -> Callable[[Iterator[Any]], Any]:
    kind = structure.__class__  # sees through TensorFlow's tracking proxies
    if kind is Leaf or not tree.is_nested(structure):
        return next
    if kind is dict or kind is OrderedDict:
        order = kind.fromkeys(structure)
        named = [(key, _builder(structure[key])) for key in sorted(structure)]
        return lambda flat: order | {key: build(flat) for key, build in named}
    if kind is tuple or kind is list or hasattr(kind, "_make"):
        make, parts = getattr(kind, "_make", kind), [_builder(child) for child in structure]
        return lambda flat: make([build(flat) for build in parts])
    count = len(leaves(structure))
    return lambda flat: tree.unflatten_as(structure, list(islice(flat, count)))


def pack(structure: Any, flat: Iterable[Any]) -> Any:
    """Puts leaves into the containers of `structure`. To do so often, keep a `packer`."""
    return _builder(structure)(iter(flat))


def map_leaves(function: Callable[[Any], Any], structure: Any) -> Any:
    """Applies a function to each leaf of a nest."""
    return pack(structure, map(function, leaves(structure)))


def flatten(structure: Any, value: Any, path: str) -> list[Any]:
    """Lists the parts of `value` that stand where `structure` has leaves."""
    if type(structure) is Leaf:
        return [value]
    if isinstance(structure, Mapping):
        require_keys(structure, value, path)
        named = [(key, structure[key], value[key]) for key in sorted(structure)]
    else:
        require_length(len(structure), value, path)
        named = list(zip(_names(structure), structure, value, strict=True))
    flat = []
    for key, child, part in named:
        flat += [part] if type(child) is Leaf else flatten(child, part, child_path(path, key))
    return flat


def map_parts(function: Callable[[Leaf, Any], Any], structure: Any, value: Any, path: str) -> Any:
    """Calls a function with each leaf and its part of `value`, and nests the results."""
    return pack(structure, map(function, leaves(structure), flatten(structure, value, path)))


def children(structure: Any) -> list[tuple[Any, Any]]:
    """Lists the parts of a dict or a tuple, each after its name in a path. A leaf has none."""
    if isinstance(structure, (tuple, list)):
        return list(zip(_names(structure), structure, strict=True))
    return list(structure.items()) if isinstance(structure, Mapping) else []


def declared_leaves(structure: Any) -> list[Any]:
    """Lists the leaves in the order in which the keys were declared."""
    if not tree.is_nested(structure):
        return [structure]
    return [leaf for _, child in children(structure) for leaf in declared_leaves(child)]


def _names(items: Sequence[Any]) -> Sequence[str]:
    return getattr(items, "_fields", None) or [f"tuple_{i}" for i in range(len(items))]


def stack(structure: Any, items: Sequence[Any]) -> Any:
    """Stacks nests that are known to match `structure` along a new first axis."""
    if type(structure) is Leaf:
        if not items:
            return structure.filler((0,))
        if not structure.shape:
            return np.array(items)
        return np.concatenate(items).reshape(len(items), *structure.shape)
    if isinstance(structure, Mapping):
        columns = {key: stack(structure[key], [item[key] for item in items]) for key in structure}
        return rebuild(structure, columns)
    return rebuild(
        structure, [stack(child, [item[i] for item in items]) for i, child in enumerate(structure)]
    )


def key_errors(expected: Mapping[Any, Any], value: Any, path: str) -> list[SpaceError]:
    """Lists an error for each key that `value` lacks, and one for those that it has too many."""
    if not isinstance(value, Mapping):
        wanted = f"a dict with the keys {show_some(expected)}"
        return [SpaceError("structure", path, wanted, show(value), "Use a dict with those keys.")]
    errors = []
    for key in expected:
        if key not in value:
            found = f"only {show_some(value)}" if value else "an empty dict"
            fix = "Give every declared key every time, or take this one out of the space."
            errors.append(
                SpaceError("structure", child_path(path, key), f"the key {key!r}", found, fix)
            )
    extra = [key for key in value if key not in expected]
    if extra:
        wanted = f"only the keys {show_some(expected)}"
        found = f"the extra key {show_some(extra)}"
        fix = "Declare the key in the space, or move it to the info."
        errors.append(SpaceError("structure", child_path(path, extra[0]), wanted, found, fix))
    return errors


def require_keys(expected: Mapping[Any, Any], value: Any, path: str) -> None:
    """Raises the first of `key_errors`."""
    if not isinstance(value, Mapping) or value.keys() != expected.keys():
        for error in key_errors(expected, value, path):
            raise error


def is_sequence(value: Any) -> bool:
    """Tells whether this is a tuple, a list or an array with an axis."""
    return isinstance(value, (tuple, list)) or (isinstance(value, np.ndarray) and value.ndim > 0)


def require_length(length: int, value: Any, path: str) -> None:
    """Raises unless `value` is a sequence of this length."""
    if not is_sequence(value) or len(value) != length:
        fix = "Give one item for each part of the space."
        raise SpaceError("structure", path, f"a tuple of {length}", show(value), fix)


def require_same_containers(structure: Any, value: Any, path: str) -> None:
    """Raises where `value` has a list for a tuple or the like, which `tf.nest` would refuse."""
    if isinstance(structure, Mapping):
        for key, child in structure.items():
            require_same_containers(child, value[key], child_path(path, key))
    elif isinstance(structure, (tuple, list)):
        name = type(structure).__name__
        if type(value).__name__ != name:
            fix = "Use the same kind of container as the spec."
            raise SpaceError("structure", path, f"a {name}", show(value), fix)
        for key, child, part in zip(_names(structure), structure, value, strict=True):
            require_same_containers(child, part, child_path(path, key))


def require_sortable_keys(mapping: Mapping[Any, Any], path: str) -> None:
    """Raises for a dict whose keys TensorFlow could not sort."""
    try:
        sorted(mapping)
    except TypeError:
        fix = "TensorFlow orders a dict by its keys: make them all strings."
        found = f"the keys {show_some(mapping)}"
        raise SpaceError("space", path, "keys that can be sorted", found, fix) from None


def describe_specs(specs: Any, path: str) -> Any:
    """Turns a nest of TF-Agents specs into leaves, in the same containers."""
    if isinstance(specs, Mapping):
        require_sortable_keys(specs, path)
    if isinstance(specs, (Mapping, tuple, list)):
        parts = {key: describe_specs(spec, child_path(path, key)) for key, spec in children(specs)}
        return rebuild(specs, parts if isinstance(specs, Mapping) else list(parts.values()))
    if not (hasattr(specs, "shape") and hasattr(specs, "dtype")):
        fix = "Describe it with an ArraySpec or a BoundedArraySpec."
        raise SpaceError("space", path, "a spec", show(specs), fix)
    return Leaf.of_spec(path, specs)
