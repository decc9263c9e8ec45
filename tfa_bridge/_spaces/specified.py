"""An env that has specs in place of spaces, and takes and gives arrays in their containers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from . import nest
from .arrays import ArrayCodec
from .codec import Codec, Visitor


class Specified(NamedTuple):
    """Stands where a space would."""

    leaves: Any


class NestCodec(Codec):
    def __init__(self, path: str, structure: Any) -> None:
        self.path, self.structure = path, structure
        self._parts = [ArrayCodec(leaf) for leaf in nest.leaves(structure)]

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
