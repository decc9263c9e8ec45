"""Chosen entries of the info, moved into the observation."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from itertools import repeat
from typing import Any

import numpy as np

from .._sources.results import FIRST, TRUNCATED
from .._spaces import nest
from .._spaces.arrays import ArrayCodec, array_codec
from .._spaces.casting import as_numbers
from .._spaces.codec import Codec
from .._spaces.describe import describe
from .._spaces.errors import SpaceError, show_some
from .._spaces.leaf import Leaf
from .._spaces.masks import MASK_KEY, Form, Mask, find_mask, is_nested, join_masks, require_flags
from .options import EnvOptions

OBSERVATION_KEY = "observation"
_FIX = "Return it in every info."
_MASK_FIX = (
    "Return it in every info, or give the env an action_masks() method. In a game, that returns a "
    "dict by agent."
)


class InfoAttacher:
    """Builds the observation {"observation": ..., key: ...}, with a codec for each key."""

    def __init__(self, codecs: dict[str, Codec], mask: Mask | None) -> None:
        self._codecs, self._mask = codecs, mask

    def attach(self, observation: Any, info: Any, outcome: int) -> Any:
        entries = ((key, self._read(key, info, outcome)) for key in self._codecs)
        return OrderedDict([(OBSERVATION_KEY, observation), *entries])

    def attach_batch(self, observations: Any, infos: list[Any], outcomes: list[int]) -> Any:
        rows: list[Any] = []
        try:
            rows.extend(map(self.attach, repeat(None), infos, outcomes))
        except SpaceError as error:
            raise error.in_lane(len(rows)) from None
        columns = (
            (key, nest.stack(codec.structure, [row[key] for row in rows]))
            for key, codec in self._codecs.items()
        )
        return OrderedDict([(OBSERVATION_KEY, observations), *columns])

    def _read(self, key: str, info: Any, outcome: int) -> Any:
        codec, first, last = self._codecs[key], outcome == FIRST, outcome >= TRUNCATED
        present = isinstance(info, Mapping) and key in info
        if key == MASK_KEY and isinstance(codec, ArrayCodec):
            present = present and not (last and info[key] is None)
            mask = self._encode_mask(codec, info[key]) if present else None
            # No action follows LAST, but a policy still draws one, and breaks on an empty mask.
            if last and (mask is None or not mask.any()):
                return np.ones(codec.leaf.shape, codec.leaf.dtype)
            if mask is not None:
                return mask
        elif present:
            return codec.encode(info[key])
        elif first:
            return nest.map_leaves(Leaf.filler, codec.structure)
        raise _missing(
            key, info, "reset" if first else "step", _MASK_FIX if key == MASK_KEY else _FIX
        )

    def _encode_mask(self, codec: ArrayCodec, mask: object) -> Any:
        flat = self._flat_mask(mask, codec.path)
        try:
            return codec.encode(flat)
        except SpaceError:
            require_flags(flat, codec.path)  # its fix is the one for a mask
            raise

    def _flat_mask(self, mask: object, path: str) -> np.ndarray:
        return join_masks(mask, path) if self._mask is None else self._mask.flatten(mask, path)


class InfoObserver(InfoAttacher):
    """Finds the codecs of the entries that `info_keys` asks for."""

    def __init__(
        self,
        options: EnvOptions,
        observations: Codec,
        mask: Mask | None,
        first_info: Callable[[], Any],
    ) -> None:
        if OBSERVATION_KEY in options.info_spaces:
            raise ValueError(f"info_keys: {OBSERVATION_KEY!r} names the env's own observation.")
        super().__init__({}, mask)
        self.mask_form: Form | None = None  # known where a mask came as a dict or a tuple
        sample = None
        for key, space in options.info_spaces.items():
            path = f"observation/{key}"
            if space is not None:
                self._codecs[key] = describe(space, path, options.spaces)
            elif key == MASK_KEY and mask is not None and len(mask.sizes) == 1:
                self._codecs[key] = array_codec(Leaf.of(path, mask.sizes, np.int32, 0, 1, "flag"))
            else:
                sample = (first_info() or {}) if sample is None else sample
                self._codecs[key] = array_codec(self._infer_leaf(key, path, sample))
        self.structure = OrderedDict({OBSERVATION_KEY: observations.structure})
        self.structure.update((key, codec.structure) for key, codec in self._codecs.items())

    def _infer_leaf(self, key: str, path: str, info: Any) -> Leaf:
        if key not in info:
            fix = "Check the name. If only step gives it, pass its space: "
            raise _missing(key, info, "reset", f"{fix}info_keys={{{key!r}: space}}.")
        if key == MASK_KEY:
            array = self._flat_mask(info[key], path)
            if self._mask and is_nested(info[key]) and array.shape == (sum(self._mask.sizes),):
                self.mask_form = "parts"
        else:
            array = as_numbers(info[key], path)
        if key == MASK_KEY or array.dtype.kind == "b":
            return Leaf.of(path, array.shape, np.int32, 0, 1, "flag")
        return Leaf.unbounded(
            path, array.shape, np.float32 if array.dtype.kind == "f" else array.dtype
        )


def _missing(key: str, info: Any, call: str, fix: str) -> SpaceError:
    found = f"only {show_some(info)}" if isinstance(info, Mapping) and info else "no entries"
    return SpaceError("structure", f"info/{key}", f"the key {key!r} from {call}", found, fix)


def with_mask(info: object, ask: Callable[[], object]) -> Any:
    """Gives the info, with the mask from `ask` if it has none of its own and `ask` gives one."""
    known = info if isinstance(info, Mapping) else {}
    found = find_mask(None, known, ask)
    return {**known, MASK_KEY: found[1]} if found else info
