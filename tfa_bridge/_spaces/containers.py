"""Dict and Tuple spaces, and the nests of specs that stand in their place in TF-Agents."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from . import nest
from .arrays import ArrayCodec, array_codec
from .codec import Codec, Visitor
from .errors import SpaceError
from .leaf import Leaf, child_path


class DictCodec(Codec):
    """The codec of a Dict space."""

    def __init__(self, path: str, parts: Mapping[Any, Codec], form: Any = None) -> None:
        """`form` is a mapping of the type that the env expects."""
        nest.require_sortable_keys(parts, path)
        self.path = path
        self.structure = OrderedDict((key, part.structure) for key, part in parts.items())
        self._parts = dict(parts)
        self._form: Any = OrderedDict if isinstance(form, OrderedDict) else dict

    def encode(self, value: Any) -> Any:
        parts = self._parts
        if not isinstance(value, dict) or value.keys() != parts.keys():
            nest.require_keys(parts, value, self.path)
        arrays: OrderedDict[Any, Any] = OrderedDict()
        for key, part in parts.items():
            arrays[key] = part.encode(value[key])
        return arrays

    def decode(self, arrays: Any) -> Any:
        return self._form((key, part.decode(value)) for key, part, value in self._match(arrays))

    def encode_batch(self, batch: Any, size: int) -> Any:
        if nest.is_sequence(batch):  # some VecEnvs give one dict for each lane
            return super().encode_batch(batch, size)
        parts = self._match(batch)
        return OrderedDict((key, part.encode_batch(value, size)) for key, part, value in parts)

    def decode_batch(self, arrays: Any, size: int) -> Any:
        parts = self._match(arrays)
        return self._form((key, part.decode_batch(value, size)) for key, part, value in parts)

    def decode_each(self, arrays: Any, size: int) -> list[Any]:
        columns = [(key, part.decode_each(value, size)) for key, part, value in self._match(arrays)]
        return [self._form((key, column[i]) for key, column in columns) for i in range(size)]

    def batch_size(self, batch: Any) -> int:
        return max((part.batch_size(value) for _, part, value in self._match(batch)), default=0)

    def may_be_pair(self, outer: tuple[int, ...]) -> bool:
        return bool(outer)

    def _walk(self, value: Any, visitor: Visitor, outer: tuple[int, ...]) -> None:
        if outer and nest.is_sequence(value):
            super()._walk(value, visitor, outer)
            return
        if not isinstance(value, dict) or value.keys() != self._parts.keys():
            for error in nest.key_errors(self._parts, value, self.path):
                visitor.fault(error)
            if not isinstance(value, Mapping):
                return
        for key, part in self._parts.items():
            if key in value:
                part.walk(value[key], visitor, outer)

    def _match(self, value: Any) -> list[tuple[Any, Codec, Any]]:
        nest.require_keys(self._parts, value, self.path)
        return [(key, part, value[key]) for key, part in self._parts.items()]


class TupleCodec(Codec):
    """The codec of a Tuple space."""

    def __init__(self, path: str, parts: Sequence[Codec]) -> None:
        self.path = path
        self.structure = tuple(part.structure for part in parts)
        self._parts = tuple(parts)

    def encode(self, value: Any) -> Any:
        return tuple([part.encode(item) for part, item in self._match(value)])

    def decode(self, arrays: Any) -> Any:
        return tuple([part.decode(item) for part, item in self._match(arrays)])

    def encode_batch(self, batch: Any, size: int) -> Any:
        return tuple(part.encode_batch(item, size) for part, item in self._match(batch))

    def decode_batch(self, arrays: Any, size: int) -> Any:
        return tuple(part.decode_batch(item, size) for part, item in self._match(arrays))

    def decode_each(self, arrays: Any, size: int) -> list[Any]:
        columns = [part.decode_each(item, size) for part, item in self._match(arrays)]
        return [tuple(column[i] for column in columns) for i in range(size)]

    def batch_size(self, batch: Any) -> int:
        return max((part.batch_size(item) for part, item in self._match(batch)), default=0)

    def _walk(self, value: Any, visitor: Visitor, outer: tuple[int, ...]) -> None:
        for part, item in self._match(value):
            part.walk(item, visitor, outer)

    def _match(self, value: Any) -> zip[tuple[Codec, Any]]:
        nest.require_length(len(self._parts), value, self.path)
        return zip(self._parts, value, strict=True)


def codec_of_leaves(structure: Any, path: str) -> Codec:
    """Builds a codec for a nest of specs, in the dicts and tuples that spaces use."""
    if isinstance(structure, Leaf):
        return array_codec(structure)
    if isinstance(structure, Mapping):
        parts = {key: codec_of_leaves(structure[key], child_path(path, key)) for key in structure}
        return DictCodec(path, parts)
    paths = (child_path(path, f"tuple_{i}") for i in range(len(structure)))
    return TupleCodec(path, list(map(codec_of_leaves, structure, paths)))


def split_column(codec: Codec, column: Any) -> Iterator[tuple[Codec, Any]]:
    """Parts a dict or a tuple of columns in `tf.nest`'s order. Any other has a value a step."""
    if isinstance(codec, NestCodec):
        codec = codec_of_leaves(codec.structure, codec.path)
    parts: list[tuple[Codec, Any]]
    if isinstance(codec, DictCodec) and isinstance(column, Mapping):
        parts = [x[1:] for x in sorted(codec._match(column), key=lambda x: x[0])]
    elif (
        isinstance(codec, TupleCodec) and type(column) is tuple and len(column) == len(codec._parts)
    ):
        parts = [*codec._match(column)]
        if any(
            type(x) is tuple and len(x) == len(column)
            for y, x in parts
            if type(y) is not TupleCodec
        ):
            found = "tuples that may be the steps, or the parts of the space"
            fix = "Give a list of the steps, or a tuple of arrays."
            raise SpaceError("structure", codec.path, "a column with one reading", found, fix)
    else:
        yield codec, column
        return
    for part in parts:
        yield from split_column(*part)


class SpecLeaves(NamedTuple):
    """The leaves of an env that has specs, passed where a space would be."""

    leaves: Any


class NestCodec(Codec):
    """The codec of a nest of specs, whose values keep the specs' own containers."""

    def __init__(self, path: str, structure: Any) -> None:
        self.path, self.structure = path, structure
        self._parts = [array_codec(leaf) for leaf in nest.leaves(structure)]

    def encode(self, value: Any) -> Any:
        return nest.pack(self.structure, [part.encode(item) for part, item in self._match(value)])

    def decode(self, arrays: Any) -> Any:
        return nest.pack(self.structure, [part.decode(item) for part, item in self._match(arrays)])

    def decode_each(self, arrays: Any, size: int) -> list[Any]:
        columns = [part.decode_each(item, size) for part, item in self._match(arrays)]
        return [nest.pack(self.structure, [column[i] for column in columns]) for i in range(size)]

    def _walk_one(self, value: Any, visitor: Visitor) -> None:
        for part, item in self._match(value):
            part.walk(item, visitor)

    def _match(self, value: Any) -> Iterator[tuple[ArrayCodec, Any]]:
        return zip(self._parts, nest.flatten(self.structure, value, self.path), strict=True)
