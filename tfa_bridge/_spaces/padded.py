"""Spaces whose values vary in size, as arrays of a fixed size: Sequence, Graph, OneOf and Text.

Padding lies inside the bounds, and every array inside the bounds decodes to a value of the space.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from . import nest
from .arrays import IndexCodec
from .casting import as_numbers
from .codec import Codec, Visitor
from .errors import SpaceError, show
from .leaf import Leaf, child_path

MOST_PADDED_ELEMENTS = 2**26  # every step fills an array of the full size


def max_size_argument(path: str, size: str = "...") -> str:
    """Spells the `max_size` argument for the space at `path`, which is empty for a lone space."""
    return f"max_size={{{path!r}: {size}}}" if path else f"max_size={size}"


def require_modest_size(path: str, limit: int, item_size: int) -> None:
    """Refuses a `max_size` whose padding would be too large to fill on every step."""
    if limit > (most := MOST_PADDED_ELEMENTS // max(item_size, 1)):
        expected = f"a max_size of at most {most:,}, or {MOST_PADDED_ELEMENTS:,} padded elements"
        fix = "Pass the largest size that the env really gives."
        raise SpaceError("space", path, expected, f"{limit:,}", fix)


class _Count(IndexCodec):
    """The codec of a scalar from 0 to `most`, such as a length."""

    def __init__(self, path: str, most: int, *, category: bool = False) -> None:
        super().__init__(Leaf.of(path, (), np.int32, 0, most, "category" if category else "number"))

    def read(self, value: Any) -> int:
        return int(self.decode(value))


class _Rows:
    """Pads up to `limit` values of one codec to that many rows, and cuts the padding off again."""

    def __init__(self, item: Codec, limit: int, owner: str, noun: str) -> None:
        require_modest_size(owner, limit, sum(leaf.size for leaf in nest.leaves(item.structure)))
        self.item = item
        self.structure = nest.map_leaves(lambda leaf: leaf.repeated(limit), item.structure)
        self._fillers = [leaf.filler() for leaf in nest.leaves(self.structure)]
        self._limit = limit
        self._owner = owner
        self._noun = noun

    def require_room(self, count: int) -> None:
        if count > self._limit:
            fix = f"Nothing is cut: pass a larger {max_size_argument(self._owner)}."
            expected = f"at most {self._limit} {self._noun}"
            raise SpaceError("bounds", self._owner, expected, str(count), fix)

    def pad(self, values: Any, count: int, *, stacked: bool = True) -> Any:
        self.require_room(count)
        padded = [filler.copy() for filler in self._fillers]
        if count:
            if stacked:
                rows = self.item.encode_batch(values, count)
            else:
                rows = nest.stack(self.item.structure, [self.item.encode(v) for v in values])
            for array, filled in zip(padded, nest.leaves(rows), strict=True):
                array[:count] = filled
        return nest.pack(self.structure, padded)

    def cut(self, arrays: Any, count: int) -> Any:
        parts = [np.asarray(part) for part in nest.flatten(self.structure, arrays, self.item.path)]
        for leaf, part in zip(nest.leaves(self.structure), parts, strict=True):
            if part.shape != leaf.shape:
                fix = "Give the whole padded array, as in action_spec()."
                expected, found = f"shape {leaf.shape}", f"shape {part.shape}"
                raise SpaceError("shape", leaf.path, expected, found, fix)
        return nest.pack(self.structure, [part[:count] for part in parts])


class SequenceCodec(Codec):
    """The codec of a Sequence space: a length, and padded values."""

    def __init__(self, path: str, item: Codec, limit: int, *, stacked: bool, guessed: bool) -> None:
        self.path = path
        self._length = _Count(child_path(path, "length"), limit)
        self._values = _Rows(item, limit, path, "items")
        self._stacked = stacked
        self._guessed = guessed
        self.structure = OrderedDict(length=self._length.leaf, values=self._values.structure)

    def encode(self, value: Any) -> Any:
        count = self._count(value)
        values = self._values.pad(value, count, stacked=self._stacked)
        return OrderedDict(length=self._length.encode(count), values=values)

    def decode(self, arrays: Any) -> Any:
        nest.require_keys(self.structure, arrays, self.path)
        count = self._length.read(arrays["length"])
        rows, item = self._values.cut(arrays["values"], count), self._values.item
        return (
            item.decode_batch(rows, count) if self._stacked else (*item.decode_each(rows, count),)
        )

    def _count(self, value: Any) -> int:
        return self._values.item.batch_size(value) if self._stacked else self.batch_size(value)

    def _walk_one(self, value: Any, visitor: Visitor) -> None:
        count = self._count(value)
        if not self._stacked:
            for item in value:
                self._values.item.walk(item, visitor)
        elif count:
            self._values.item.walk(value, visitor, (count,))
        if not self._guessed:
            self._values.require_room(count)


class GraphCodec(Codec):
    """The codec of a Graph space: counts, and padded nodes, edges and links."""

    def __init__(
        self,
        path: str,
        parts: tuple[Codec, Codec | None],
        limits: tuple[int, int],
        instance_type: Any,
        *,
        guessed: bool,
    ) -> None:
        (node, edge), (most_nodes, most_edges) = parts, limits
        self.path = path
        self._instance_type = instance_type
        self._guessed = guessed
        self._num_nodes = _Count(child_path(path, "num_nodes"), most_nodes)
        self._nodes = _Rows(node, most_nodes, path, "nodes")
        self.structure = OrderedDict(num_nodes=self._num_nodes.leaf, nodes=self._nodes.structure)
        self._edges = None if edge is None else _Rows(edge, most_edges, path, "edges")
        if self._edges is not None:
            link = Leaf.of(child_path(path, "edge_links"), (2,), np.int32, 0, most_nodes - 1)
            self._links = _Rows(IndexCodec(link), most_edges, path, "edges")
            self._num_edges = _Count(child_path(path, "num_edges"), most_edges)
            # Tells `edges=None` from an empty array: a Graph holds both.
            self._has_edges = _Count(child_path(path, "has_edges"), 1)
            self.structure.update(
                num_edges=self._num_edges.leaf,
                has_edges=self._has_edges.leaf,
                edges=self._edges.structure,
                edge_links=self._links.structure,
            )

    def encode(self, value: Any) -> Any:
        node_count, edge_count = self._counts(value)
        nodes, edges, links = value
        arrays = OrderedDict(
            num_nodes=self._num_nodes.encode(node_count), nodes=self._nodes.pad(nodes, node_count)
        )
        if self._edges is not None:
            arrays["num_edges"] = self._num_edges.encode(edge_count)
            arrays["has_edges"] = self._has_edges.encode(int(edges is not None))
            arrays["edges"] = self._edges.pad(edges, edge_count)
            arrays["edge_links"] = self._links.pad(links, edge_count)
        return arrays

    def decode(self, arrays: Any) -> Any:
        nest.require_keys(self.structure, arrays, self.path)
        node_count = self._num_nodes.read(arrays["num_nodes"])
        nodes = self._read(self._nodes, arrays["nodes"], node_count)
        edges = links = None
        if self._edges is not None:
            count = self._num_edges.read(arrays["num_edges"]) if node_count else 0
            if count or self._has_edges.read(arrays["has_edges"]):
                edges = self._read(self._edges, arrays["edges"], count)
                # A spec cannot tie the links to num_nodes, so links past it wrap round.
                links = self._read(self._links, arrays["edge_links"], count) % max(node_count, 1)
        return self._instance_type(nodes, edges, links)

    @staticmethod
    def _read(rows: _Rows, arrays: Any, count: int) -> Any:
        return rows.item.decode_batch(rows.cut(arrays, count), count)

    def _counts(self, value: Any) -> tuple[int, int]:
        if not isinstance(value, tuple) or len(value) != 3:
            fix = "Return GraphInstance(nodes, edges, edge_links)."
            raise SpaceError("structure", self.path, "a GraphInstance", show(value), fix)
        nodes, edges, links = value
        node_count = self._nodes.item.batch_size(nodes)
        if edges is None and links is None:
            return node_count, 0
        if self._edges is None:
            fix = "Give the Graph space an edge_space."
            raise SpaceError("structure", self.path, "no edges", "edges", fix)
        edge_count = self._edges.item.batch_size(edges)
        path = self._links.item.path
        ends = as_numbers(links, path)
        if ends.size != 2 * edge_count or ((ends < 0) | (ends >= node_count)).any():
            expected = f"{edge_count} pairs of node numbers below {node_count}"
            found = f"shape {ends.shape}" + (f", {ends.min()} to {ends.max()}" if ends.size else "")
            raise SpaceError("bounds", path, expected, found, "Link each edge to two nodes.")
        return node_count, edge_count

    def _walk_one(self, value: Any, visitor: Visitor) -> None:
        counts = self._counts(value)
        for rows, part, count in zip((self._nodes, self._edges), value, counts, strict=False):
            if rows is not None and count:
                rows.item.walk(part, visitor, (count,))
                if not self._guessed:
                    rows.require_room(count)


class OneOfCodec(Codec):
    """The codec of a OneOf space: an index, and a slot for every option."""

    def __init__(self, path: str, options: Sequence[Codec]) -> None:
        self.path = path
        self._options = tuple(options)
        self._index = _Count(child_path(path, "index"), len(options) - 1, category=True)
        structures = tuple(option.structure for option in options)
        self.structure = OrderedDict(index=self._index.leaf, options=structures)

    def encode(self, value: Any) -> Any:
        index = self._chosen(value)
        options = tuple(
            option.encode(value[1])
            if i == index
            else nest.map_leaves(Leaf.filler, option.structure)
            for i, option in enumerate(self._options)
        )
        return OrderedDict(index=self._index.encode(index), options=options)

    def decode(self, arrays: Any) -> Any:
        nest.require_keys(self.structure, arrays, self.path)
        nest.require_length(len(self._options), arrays["options"], child_path(self.path, "options"))
        index = self._index.read(arrays["index"])
        return np.int64(index), self._options[index].decode(arrays["options"][index])

    def _chosen(self, value: Any) -> int:
        if not isinstance(value, (tuple, list)) or len(value) != 2:
            fix = "Say which option the value belongs to."
            raise SpaceError("structure", self.path, "a pair (index, value)", show(value), fix)
        return int(self._index.encode(value[0]))

    def _walk_one(self, value: Any, visitor: Visitor) -> None:
        index = self._chosen(value)
        self._index.walk(np.int32(index), visitor)
        self._options[index].walk(value[1], visitor)


DEFAULT_STRING_BYTES = 512


class _PaddedString(Codec):
    def __init__(self, leaf: Leaf) -> None:
        self.path = leaf.path
        self.structure = leaf
        self._array = IndexCodec(leaf)

    def _require_string(self, value: Any) -> None:
        if not isinstance(value, str):
            raise SpaceError("dtype", self.path, "a string", show(value), "Return a str.")

    def _pad(self, codes: Any, unit: str, fix: str) -> np.ndarray:
        array = np.zeros(self.structure.shape, self.structure.dtype)
        if len(codes) > len(array):
            expected = f"at most {len(array)} {unit}"
            raise SpaceError("bounds", self.path, expected, str(len(codes)), fix)
        array[: len(codes)] = codes
        return array

    def _codes(self, arrays: Any) -> list[int]:
        codes = [int(code) for code in self._array.decode(arrays).tolist()]
        return codes[: codes.index(0)] if 0 in codes else codes


class TextCodec(_PaddedString):
    """The codec of a Text space. Character i of the sorted character set is i + 1."""

    def __init__(
        self, path: str, characters: Iterable[str], lengths: tuple[int, int], dtype: Any
    ) -> None:
        # Sorted, since a set's own order differs from one process to the next.
        self._characters = sorted(set(characters))
        self._code_of = {character: i + 1 for i, character in enumerate(self._characters)}
        shortest, longest = lengths
        low = np.arange(longest) < shortest
        super().__init__(Leaf.of(path, (longest,), dtype, low, len(self._code_of), "character"))

    def encode(self, value: Any) -> np.ndarray:
        self._require_string(value)
        try:
            codes = [self._code_of[character] for character in value]
        except KeyError as error:
            found = f"{error.args[0]!r} in {show(value)}"
            fix = "Add the character to the Text space's charset."
            raise SpaceError("bounds", self.path, "characters of the charset", found, fix) from None
        return self._pad(codes, "characters", "Raise the Text space's max_length.")

    def decode(self, arrays: Any) -> str:
        return "".join(self._characters[code - 1] for code in self._codes(arrays))


class Utf8Codec(_PaddedString):
    """The codec of a custom space of strings, which declares neither characters nor a length."""

    def __init__(self, path: str, limit: int) -> None:
        super().__init__(Leaf.of(path, (limit,), np.uint8, 0, 255, "character"))
        self._fix = f"Pass a larger {max_size_argument(path)}."

    def encode(self, value: Any) -> np.ndarray:
        self._require_string(value)
        if "\0" in value:
            fix = "Zeros pad the array: describe this space with tfa_bridge.register_space."
            raise SpaceError("bounds", self.path, "no NUL character", show(value), fix)
        return self._pad(np.frombuffer(value.encode(), np.uint8), "bytes of UTF-8", self._fix)

    def decode(self, arrays: Any) -> str:
        return bytes(self._codes(arrays)).decode(errors="replace")
