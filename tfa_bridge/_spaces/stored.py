"""Leaves and codecs as JSON data, which names no code to import."""

from __future__ import annotations

import ast
import math
from collections import OrderedDict, namedtuple
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from .arrays import ArrayCodec, DiscreteCodec, IndexCodec, NarrowedBoxCodec
from .codec import Codec
from .containers import DictCodec, NestCodec, TupleCodec
from .leaf import Leaf
from .padded import GraphCodec, OneOfCodec, SequenceCodec, TextCodec, Utf8Codec

Data: TypeAlias = dict[str, Any]

_ARRAYS = {"array": ArrayCodec, "indices": IndexCodec, "discrete": DiscreteCodec}
_ARRAY_NAMES: dict[type, str] = {kind: name for name, kind in _ARRAYS.items()}
_LONGEST = 10_000  # characters of a literal
_GRAPH_HOMES = {"gym": "gym.spaces.graph", "gymnasium": "gymnasium.spaces.graph"}


class NotData(Exception):
    """Only code could bring a value back."""


def literal(value: object) -> str:
    """Gives a text from which `ast.literal_eval` makes the very same value, or raises NotData."""
    with suppress(RecursionError):  # it holds itself
        if _is_literal(value) and len(text := repr(value)) <= _LONGEST:
            return text
    raise NotData


def _is_literal(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_literal, value.items() if isinstance(value, dict) else value))
    is_number = type(value) is float and math.isfinite(value)
    return is_number or value is None or type(value) in (bool, int, str, bytes)


def store_leaves(structure: Any) -> Data:
    """Writes a nest of leaves, with its containers and the order of their keys."""
    if isinstance(structure, Leaf):
        data = {"type": "leaf", **vars(structure), "dtype": structure.dtype.name}
        names = "type", "path", "shape", "dtype", "kind", "bounded"
        return {name: data[name] for name in names} | _store_bounds(structure.low, structure.high)
    if isinstance(structure, Mapping):
        parts = {literal(key): store_leaves(part) for key, part in structure.items()}
        return {"type": "dict", "parts": parts, "ordered": isinstance(structure, OrderedDict)}
    kind = "list" if isinstance(structure, list) else "tuple"
    fields = getattr(structure, "_fields", None)
    named = {"name": type(structure).__name__, "fields": fields} if fields else {}
    return {"type": kind, "parts": [*map(store_leaves, structure)], **named}


def read_leaves(data: Data) -> Any:
    """Undoes `store_leaves`."""
    if data["type"] == "leaf":
        place, (low, high) = (data["path"], data["shape"], data["dtype"]), _bounds(data)
        return (
            Leaf.of(*place, low, high, data["kind"]) if data["bounded"] else Leaf.unbounded(*place)
        )
    if data["type"] == "dict":
        pairs = ((ast.literal_eval(key), read_leaves(x)) for key, x in data["parts"].items())
        return OrderedDict(pairs) if data["ordered"] else dict(pairs)
    parts = map(read_leaves, data["parts"])
    if "fields" in data:
        return namedtuple(data["name"], data["fields"])(*parts)
    return {"list": list, "tuple": tuple}[data["type"]](parts)


def _store_bounds(low: np.ndarray, high: np.ndarray) -> Data:
    """Gives one number for a bound that all elements share. JSON has no infinity."""

    def plain(bound: np.ndarray) -> object:
        is_shared = bound.size and (bound == bound.flat[0]).all()
        values = (bound.flat[:1] if is_shared else bound.ravel()).tolist()
        values = [x if type(x) in (int, float) and math.isfinite(x) else str(x) for x in values]
        return values[0] if is_shared else values

    return {"low": plain(low), "high": plain(high)}


def _bounds(data: Data) -> Iterator[np.ndarray]:
    for bound in data["low"], data["high"]:
        is_list = isinstance(bound, list)
        values = [float(x) if isinstance(x, str) else x for x in (bound if is_list else [bound])]
        yield np.array(values, data["dtype"]).reshape(data["shape"] if is_list else ())


def store_codec(codec: Codec) -> Data:
    """Writes what a codec was built from. Raises NotData for a registered space's."""
    data: Data
    match codec:
        case ArrayCodec():
            data = {"type": _ARRAY_NAMES.get(type(codec)), "leaf": store_leaves(codec.leaf)}
            data |= {"dtype": codec._space_dtype.name, "shape": codec.leaf.shape}
            if isinstance(codec, NarrowedBoxCodec):
                data |= {"type": "narrowed", **_store_bounds(*codec._space_bounds)}
        case DictCodec():
            parts = {literal(key): store_codec(part) for key, part in codec._parts.items()}
            data = {"type": "dict", "parts": parts, "ordered": codec._form is OrderedDict}
        case TupleCodec():
            data = {"type": "tuple", "parts": [*map(store_codec, codec._parts)]}
        case NestCodec():
            data = {"type": "specs", "leaves": store_leaves(codec.structure)}
        case OneOfCodec():
            data = {"type": "one of", "parts": [*map(store_codec, codec._options)]}
        case SequenceCodec():
            data = {"type": "sequence", "parts": [store_codec(codec._values.item)]}
            data |= {"most": codec._values._limit, "stacked": bool(codec._stacked)}
        case GraphCodec():
            rows = [*filter(None, (codec._nodes, codec._edges))]
            data = {"type": "graph", "parts": [store_codec(x.item) for x in rows]}
            library = codec._instance_type.__module__.partition(".")[0]
            data |= {"most": [rows[0]._limit, rows[-1]._limit], "library": library}
        case TextCodec():
            leaf = codec.structure
            data = {"type": "text", "characters": codec._characters, "dtype": leaf.dtype.name}
            data |= {"lengths": [int(leaf.low.sum()), leaf.size]}
        case Utf8Codec():
            data = {"type": "utf-8", "most": codec.structure.size}
        case _:
            raise NotData
    return {"path": codec.path, **data}


def read_codec(data: Data) -> Codec:
    """Undoes `store_codec`."""
    path, kind = data["path"], data["type"]
    if kind == "dict":
        named = {ast.literal_eval(key): read_codec(x) for key, x in data["parts"].items()}
        return DictCodec(path, named, OrderedDict() if data["ordered"] else None)
    parts = [*map(read_codec, data.get("parts", ()))]
    match kind:
        case "narrowed":
            return NarrowedBoxCodec(read_leaves(data["leaf"]), *_bounds(data), keep_dtype=False)
        case "tuple":
            return TupleCodec(path, parts)
        case "specs":
            return NestCodec(path, read_leaves(data["leaves"]))
        case "one of":
            return OneOfCodec(path, parts)
        case "sequence":
            most, stacked = data["most"], data["stacked"]
            return SequenceCodec(path, parts[0], most, stacked=stacked, guessed=False)
        case "graph":
            instance = import_module(_GRAPH_HOMES[data["library"]]).GraphInstance
            items = parts[0], parts[1] if parts[1:] else None
            return GraphCodec(path, items, data["most"], instance, guessed=False)
        case "text":
            return TextCodec(path, data["characters"], data["lengths"], data["dtype"])
        case "utf-8":
            return Utf8Codec(path, data["most"])
    return _ARRAYS[kind](read_leaves(data["leaf"]), data["dtype"])


def character_sets(data: object) -> dict[str, str]:
    """Finds those of the Text spaces in stored codecs, by path. No leaf shows them."""
    if isinstance(data, dict) and data.get("type") == "text":
        return {data["path"]: "".join(data["characters"])}
    parts = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return {path: text for part in parts for path, text in character_sets(part).items()}
