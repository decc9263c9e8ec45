"""Spaces of strings, as arrays that end in zeros."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from .arrays import ArrayCodec
from .codec import Codec
from .errors import SpaceError, show
from .leaf import Leaf

DEFAULT_STRING_BYTES = 512


class _PaddedString(Codec):
    def __init__(self, leaf: Leaf) -> None:
        self.path = leaf.path
        self.structure = leaf
        self._array = ArrayCodec(leaf)

    def _require_string(self, value: Any) -> None:
        if not isinstance(value, str):
            raise SpaceError("dtype", self.path, "a string", show(value), "Return a str.")

    def _pad(self, codes: Any, unit: str, cure: str) -> np.ndarray:
        array = np.zeros(self.structure.shape, self.structure.dtype)
        if len(codes) > len(array):
            expected = f"at most {len(array)} {unit}"
            raise SpaceError("bounds", self.path, expected, str(len(codes)), cure)
        array[: len(codes)] = codes
        return array

    def _codes(self, arrays: Any) -> list[int]:
        array = self._array.decode(arrays)
        self.structure.require_inside(array, "Stay inside action_spec().")
        codes: list[int] = array.tolist()
        return codes[: codes.index(0)] if 0 in codes else codes


class TextCodec(_PaddedString):
    """Character i of the sorted character set is i + 1."""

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
            cure = "Add the character to the Text space's charset."
            raise SpaceError(
                "bounds", self.path, "characters of the charset", found, cure
            ) from None
        return self._pad(codes, "characters", "Raise the Text space's max_length.")

    def decode(self, arrays: Any) -> str:
        return "".join(self._characters[code - 1] for code in self._codes(arrays))


class Utf8Codec(_PaddedString):
    """For a custom space of strings, which declares neither characters nor a length."""

    def __init__(self, path: str, limit: int) -> None:
        super().__init__(Leaf.of(path, (limit,), np.uint8, 0, 255, "character"))
        self._cure = f"Pass a larger max_size={{{path!r}: ...}}."

    def encode(self, value: Any) -> np.ndarray:
        self._require_string(value)
        if "\0" in value:
            cure = "Zeros pad the array: describe this space with tfa_bridge.register_space."
            raise SpaceError("bounds", self.path, "no NUL character", show(value), cure)
        return self._pad(np.frombuffer(value.encode(), np.uint8), "bytes of UTF-8", self._cure)

    def decode(self, arrays: Any) -> str:
        return bytes(self._codes(arrays)).decode(errors="replace")
