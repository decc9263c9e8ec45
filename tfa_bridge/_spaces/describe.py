"""From a Gym or Gymnasium space to its codec.

The standard spaces are known by class name, so that neither library has to be imported.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from . import nest
from .arrays import ArrayCodec, DiscreteCodec, IndexCodec, NarrowedBoxCodec, array_codec
from .codec import Codec
from .containers import DictCodec, NestCodec, SpecLeaves, TupleCodec
from .custom import CONVERSIONS, CustomCodec
from .errors import SpaceError, show
from .leaf import Kind, Leaf, child_path, widest_bounds
from .padded import (
    DEFAULT_STRING_BYTES,
    GraphCodec,
    OneOfCodec,
    SequenceCodec,
    TextCodec,
    Utf8Codec,
    max_size_argument,
    require_modest_size,
)

MaxSize: TypeAlias = "int | tuple[int, int] | Mapping[str, int | tuple[int, int]] | None"

# `to_gymnasium` leaves (dtype, bounded) on each space under this name, for the way back.
SPEC_HINT = "_tfa_bridge_spec"


@dataclass(frozen=True)
class SpaceOptions:
    """The options that decide which specs a space gets."""

    dtype_map: Mapping[Any, Any] | None = None
    max_size: MaxSize = None
    keep_dtype: bool = False
    # The checker goes on without `max_size`; the paths that needed one are noted here.
    guess_size: int | None = None
    guessed_paths: list[str] = field(default_factory=list)


def describe(space: Any, path: str, options: SpaceOptions) -> Codec:
    """Builds the codec of a space. `path` names the space in errors and specs."""
    if isinstance(space, SpecLeaves):
        is_array = isinstance(space.leaves, Leaf)
        return array_codec(space.leaves) if is_array else NestCodec(path, space.leaves)
    for cls in type(space).__mro__:
        if cls in CONVERSIONS:
            stand_in = CONVERSIONS[cls].as_space(space)
            if isinstance(stand_in, cls):
                fix = f"Make the as_space registered for {cls.__name__} return a standard space."
                raise SpaceError("space", path, "a standard space", show(stand_in), fix)
            return CustomCodec(space, cls, describe(stand_in, path, options))
        if name := _standard_name(cls):
            return _BUILDERS[name](space, path, options)
    if _holds_strings(space):
        by_path = options.max_size if isinstance(options.max_size, Mapping) else {}
        return Utf8Codec(path, _sizes(by_path.get(path, DEFAULT_STRING_BYTES), path)[0])
    fix = "Use a space from gymnasium.spaces."
    if hasattr(space, "contains") or hasattr(space, "sample"):
        fix = f"Describe it with tfa_bridge.register_space({type(space).__name__}, ...)."
    raise SpaceError("space", path, "a known space", show(space), fix)


def _standard_name(cls: Any) -> str | None:
    module = getattr(cls, "__module__", "")
    is_standard = module.startswith(("gym.spaces", "gymnasium.spaces"))
    return cls.__name__ if is_standard and cls.__name__ in _BUILDERS else None


def _holds_strings(space: Any) -> bool:
    if getattr(getattr(space, "dtype", None), "kind", None) == "U":
        return True
    try:
        return isinstance(copy.deepcopy(space).sample(), str)  # a copy, to spare its generator
    except Exception:
        return False


def _mapped_dtype(space: Any, options: SpaceOptions) -> np.dtype[Any] | None:
    dtype_map = options.dtype_map or {}
    by_name = {_standard_name(key): dtype for key, dtype in dtype_map.items()}
    for cls in type(space).__mro__:
        name = _standard_name(cls)
        dtype = dtype_map.get(cls, by_name.get(name) if name else None)
        if dtype is not None:
            mapped: np.dtype[Any] = np.dtype(getattr(dtype, "as_numpy_dtype", dtype))
            return mapped
    return None


def _holds(dtype: np.dtype[Any], low: Any, high: Any) -> bool:
    if dtype.kind == "b":
        return False  # a BoundedArraySpec cannot be bool
    least, most = widest_bounds(dtype)
    if dtype.kind in "fV":  # past this, it skips integers
        most = 2 ** (ml_dtypes.finfo(dtype).nmant + 1)
        least = -most
    return not np.size(low) or (least <= int(np.min(low)) and int(np.max(high)) <= most)


def _too_narrow(path: str, dtype: np.dtype[Any], low: Any, high: Any) -> SpaceError:
    expected = f"a numeric dtype that holds {np.min(low)} to {np.max(high)}"
    return SpaceError("space", path, expected, str(dtype), "Give spec_dtype_map a wider dtype.")


def _integer_leaf(
    space: Any, path: str, options: SpaceOptions, bounds: tuple[Any, Any], default: Any, kind: Kind
) -> Leaf:
    mapped = _mapped_dtype(space, options)
    default = getattr(space, SPEC_HINT, (default,))[0]
    choices = [np.dtype(d) for d in (default, np.int64, np.uint64)] if mapped is None else [mapped]
    for dtype in choices:
        if _holds(dtype, *bounds):
            return Leaf.of(path, np.shape(bounds[1]), dtype, *bounds, kind)
    raise _too_narrow(path, choices[-1], *bounds)


def _discrete(space: Any, path: str, options: SpaceOptions) -> Codec:
    start = int(getattr(space, "start", 0))
    bounds = start, start + int(space.n) - 1
    leaf = _integer_leaf(space, path, options, bounds, np.int64, "category")
    return DiscreteCodec(leaf, getattr(space, "dtype", np.int64), keep_dtype=options.keep_dtype)


def _multi_discrete(space: Any, path: str, options: SpaceOptions) -> Codec:
    # As Python integers: the space's own dtype may overflow in the sum.
    start = np.asarray(getattr(space, "start", 0)).astype(object)
    bounds = start, start + np.asarray(space.nvec).astype(object) - 1
    leaf = _integer_leaf(space, path, options, bounds, np.int32, "category")
    return IndexCodec(leaf, getattr(space, "dtype", np.int64), keep_dtype=options.keep_dtype)


def _multi_binary(space: Any, path: str, options: SpaceOptions) -> Codec:
    bounds = 0, np.ones(space.n, np.int8)
    leaf = _integer_leaf(space, path, options, bounds, np.int32, "flag")
    return IndexCodec(leaf, getattr(space, "dtype", np.int8), keep_dtype=options.keep_dtype)


def _box(space: Any, path: str, options: SpaceOptions) -> Codec:
    own = np.dtype(getattr(space, "dtype", np.float32))
    keep_dtype, mapped = options.keep_dtype, _mapped_dtype(space, options)
    dtype = own if mapped is None else mapped
    if dtype.kind in "OSU" or (mapped is None and not getattr(space, SPEC_HINT, (own, True))[1]):
        return ArrayCodec(Leaf.unbounded(path, space.shape, dtype), own, keep_dtype=keep_dtype)
    if dtype.kind == "b":
        dtype = np.dtype(np.int32)
    elif dtype.kind == "f" and dtype.itemsize > 8:
        dtype = np.dtype(np.float64)  # TensorFlow's widest
    low, high = _box_bounds(space, path)
    kind: Kind = "flag" if own.kind == "b" else "number"
    leaf = Leaf.of(path, space.shape, dtype, *_bounds_as(dtype, low, high, path), kind)
    if own.kind == dtype.kind == "f" and dtype.itemsize < own.itemsize:
        return NarrowedBoxCodec(leaf, low.astype(own), high.astype(own), keep_dtype=keep_dtype)
    return array_codec(leaf, own, keep_dtype=keep_dtype)


def _box_bounds(space: Any, path: str) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.asarray(space.low), np.asarray(space.high)
    if high.dtype.kind in "iu" and hasattr(space, "bounded_above"):
        # Old Gym casts an infinite bound to an arbitrary integer.
        lost = ~np.asarray(space.bounded_above) & (high <= low)
        high = np.where(lost, high.dtype.type(np.iinfo(high.dtype).max), high)
    if low.shape != tuple(space.shape) or high.shape != tuple(space.shape):
        found = f"bounds of shapes {low.shape} and {high.shape}"
        try:
            low, high = np.broadcast_to(low, space.shape), np.broadcast_to(high, space.shape)
        except ValueError:
            fix = "Build a new Box instead of changing one."
            raise SpaceError("space", path, f"shape {space.shape}", found, fix) from None
    if not (low <= high).all():
        found = "a low that is above its high, or NaN"
        raise SpaceError("space", path, "low <= high", found, "Correct the Box's bounds.")
    return low, high


def _bounds_as(
    dtype: np.dtype[Any], low: np.ndarray, high: np.ndarray, path: str
) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(all="ignore"):
        new_low, new_high = low.astype(dtype), high.astype(dtype)
    if dtype.kind in "iu":
        least, most = (dtype.type(limit) for limit in widest_bounds(dtype))
        open_low, open_high = np.isinf(low), np.isinf(high)
        # With a plain 0, NumPy 1 would turn a scalar uint64 into a float.
        finite = (np.where(np.isinf(x), np.zeros_like(x), x) for x in (low, high))
        if not _holds(dtype, *finite):
            raise _too_narrow(path, dtype, low, high)
        return np.where(open_low, least, new_low), np.where(open_high, most, new_high)
    return new_low, new_high


def _parts(spaces: Any, path: str, options: SpaceOptions) -> list[Codec]:
    return [describe(s, child_path(path, f"tuple_{i}"), options) for i, s in enumerate(spaces)]


def _tuple(space: Any, path: str, options: SpaceOptions) -> Codec:
    return TupleCodec(path, _parts(space.spaces, path, options))


def _dict(space: Any, path: str, options: SpaceOptions) -> Codec:
    parts = {key: describe(s, child_path(path, key), options) for key, s in space.spaces.items()}
    return DictCodec(path, parts, space.spaces)


def _text(space: Any, path: str, options: SpaceOptions) -> Codec:
    characters = space.character_set if hasattr(space, "character_set") else space.charset
    dtype = _integer_leaf(space, path, options, (0, len(characters)), np.int32, "character").dtype
    return TextCodec(path, characters, (space.min_length, space.max_length), dtype)


def _one_of(space: Any, path: str, options: SpaceOptions) -> Codec:
    options = replace(options, keep_dtype=False)
    return OneOfCodec(path, _parts(space.spaces, child_path(path, "options"), options))


def _sequence(space: Any, path: str, options: SpaceOptions) -> Codec:
    (limit, _), guessed = _max_size(path, options, "Sequence", "items")
    options = replace(options, keep_dtype=False)
    item = describe(space.feature_space, child_path(path, "values"), options)
    return SequenceCodec(path, item, limit, stacked=getattr(space, "stack", False), guessed=guessed)


def _graph(space: Any, path: str, options: SpaceOptions) -> Codec:
    limits, guessed = _max_size(path, options, "Graph", "(nodes, edges)")
    options = replace(options, keep_dtype=False)
    node, edge = describe(space.node_space, child_path(path, "nodes"), options), None
    if space.edge_space is not None:
        edge = describe(space.edge_space, child_path(path, "edges"), options)
    library = next(cls.__module__ for cls in type(space).__mro__ if _standard_name(cls))
    instance_type = sys.modules[library].GraphInstance
    return GraphCodec(path, (node, edge), limits, instance_type, guessed=guessed)


def _max_size(
    path: str, options: SpaceOptions, name: str, example: str
) -> tuple[tuple[int, int], bool]:
    size = options.max_size.get(path) if isinstance(options.max_size, Mapping) else options.max_size
    if size is not None:
        return _sizes(size, path), False
    if options.guess_size is not None:
        options.guessed_paths.append(path)
        return _sizes(options.guess_size, path), True
    other_form = ", or one number for all" if path else ""
    fix = f"Specs have fixed shapes: pass {max_size_argument(path, example)}{other_form}."
    raise SpaceError("space", path, f"a maximum size for this {name}", "none", fix)


def _sizes(size: Any, path: str) -> tuple[int, int]:
    pair = tuple(size) if isinstance(size, (tuple, list)) else (size, size)
    if len(pair) != 2 or not all(isinstance(n, (int, np.integer)) and n > 0 for n in pair):
        fix = "Pass a whole number as max_size, or (nodes, edges) for a Graph."
        raise SpaceError("space", path, "a max_size of 1 or more", repr(size), fix)
    require_modest_size(path, int(max(pair)), 1)
    return int(pair[0]), int(pair[1])


_BUILDERS: dict[str, Callable[[Any, str, SpaceOptions], Codec]] = {
    "Box": _box,
    "Discrete": _discrete,
    "MultiDiscrete": _multi_discrete,
    "MultiBinary": _multi_binary,
    "Tuple": _tuple,
    "Dict": _dict,
    "Text": _text,
    "OneOf": _one_of,
    "Sequence": _sequence,
    "Graph": _graph,
}


def signature(structure_leaves: list[Leaf]) -> list[tuple[Any, ...]]:
    """Gives a value that is equal for two lists of leaves exactly when their specs are."""
    return [
        (leaf.path, leaf.shape, leaf.dtype, leaf.low.tobytes(), leaf.high.tobytes())
        if leaf.is_numeric
        else (leaf.path, leaf.shape, leaf.dtype)
        for leaf in structure_leaves
    ]


class Description(NamedTuple):
    """What an env's spaces say that its specs cannot: each leaf's kind, and the mask's form.

    The bridge's envs keep it as `_description`, which TF-Agents' wrappers forward.
    """

    observation: Any = ()  # the leaves, whose kinds came from their spaces
    mask_form: object = None


def with_guessed_kind(leaf: Leaf) -> Leaf:
    """Takes the leaf of a spec for a category if it is one bounded integer, as a Discrete is."""
    is_index = leaf.bounded and leaf.is_discrete and not leaf.shape
    return replace(leaf, kind="category") if is_index else leaf


def describe_observation(env: Any) -> Description:
    """Describes a TF-Agents env's observation, with the kinds that its spaces gave the leaves."""
    known = getattr(env, "_description", None)
    if not isinstance(known, Description):
        known = Description()
    named = {leaf.path: leaf for leaf in nest.leaves(known.observation)}

    def with_kind(leaf: Leaf, spec: Any) -> Leaf:
        other = named.get(getattr(spec, "name", None))
        if other is not None and signature([other])[0][1:] == signature([leaf])[0][1:]:
            return replace(leaf, kind=other.kind)
        return with_guessed_kind(leaf)

    specs = env.observation_spec()
    structure = nest.describe_specs(specs, "observation")
    leaves = map(with_kind, nest.leaves(structure), nest.leaves(specs))
    return known._replace(observation=nest.pack(structure, leaves))
