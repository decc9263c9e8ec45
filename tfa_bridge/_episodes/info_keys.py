"""Chosen entries of the info, moved into the observation."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._spaces import nest
from .._spaces.arrays import ArrayCodec
from .._spaces.casting import as_numbers
from .._spaces.codec import Codec
from .._spaces.describe import SpaceOptions, describe
from .._spaces.errors import SpaceError, show_some
from .._spaces.leaf import Leaf
from .._spaces.masks import MASK_KEY, mask_array, part_sizes
from .options import InfoKeys

OBSERVATION_KEY = "observation"


class InfoObserver:
    def __init__(
        self,
        keys: InfoKeys,
        observations: Codec,
        actions: Codec,
        options: SpaceOptions,
        first_info: Callable[[], Any],
    ) -> None:
        """`first_info` resets the env; it is called only where a key's space must be inferred."""
        keys = [keys] if isinstance(keys, str) else keys
        spaces = dict(keys) if isinstance(keys, Mapping) else dict.fromkeys(keys)
        if OBSERVATION_KEY in spaces:
            raise ValueError(f"info_keys: {OBSERVATION_KEY!r} names the env's own observation.")
        sizes = part_sizes(actions.structure) or []
        sample = None
        self._codecs: dict[str, Codec] = {}
        for key, space in spaces.items():
            path = f"observation/{key}"
            if space is not None:
                self._codecs[key] = describe(space, path, options)
            elif key == MASK_KEY and len(sizes) == 1:
                self._codecs[key] = ArrayCodec(Leaf.of(path, sizes, np.int32, 0, 1, "flag"))
            else:
                sample = (first_info() or {}) if sample is None else sample
                self._codecs[key] = ArrayCodec(_infer_leaf(key, path, sample))
        self.structure = OrderedDict({OBSERVATION_KEY: observations.structure})
        self.structure.update((key, codec.structure) for key, codec in self._codecs.items())

    def attach(self, observation: Any, info: Any, *, first: bool, last: bool) -> Any:
        combined = OrderedDict({OBSERVATION_KEY: observation})
        for key in self._codecs:
            combined[key] = self._read(key, info, first, last)
        return combined

    def attach_batch(self, observations: Any, infos: list[Any], first: Any, last: Any) -> Any:
        combined = OrderedDict({OBSERVATION_KEY: observations})
        for key, codec in self._codecs.items():
            rows = []
            for lane, info in enumerate(infos):
                try:
                    rows.append(self._read(key, info, first[lane], last[lane]))
                except SpaceError as error:
                    raise error.in_lane(lane) from None
            combined[key] = nest.stack(codec.structure, rows)
        return combined

    def _read(self, key: str, info: Any, first: bool, last: bool) -> Any:
        codec = self._codecs[key]
        present = isinstance(info, Mapping) and key in info
        if key == MASK_KEY and isinstance(codec, ArrayCodec):
            mask = codec.encode(mask_array(info[key], codec.path)) if present else None
            # No action follows LAST, but a policy still draws one, and breaks on an empty mask.
            if last and (mask is None or not mask.any()):
                return np.ones(codec.leaf.shape, codec.leaf.dtype)
            if mask is not None:
                return mask
        elif present:
            return codec.encode(info[key])
        elif first:
            return nest.map_leaves(Leaf.filler, codec.structure)
        raise _missing(key, info, "reset" if first else "step", "Return it in every info.")


def _missing(key: str, info: Any, call: str, cure: str) -> SpaceError:
    found = f"only {show_some(info)}" if isinstance(info, Mapping) and info else "no entries"
    return SpaceError("structure", f"info/{key}", f"the key {key!r} from {call}", found, cure)


def _infer_leaf(key: str, path: str, info: Any) -> Leaf:
    if key not in info:
        cure = (
            f"Check the name. If only step gives it, pass its space: info_keys={{{key!r}: space}}."
        )
        raise _missing(key, info, "reset", cure)
    array = mask_array(info[key], path) if key == MASK_KEY else as_numbers(info[key], path)
    if key == MASK_KEY or array.dtype.kind == "b":
        return Leaf.of(path, array.shape, np.int32, 0, 1, "flag")
    dtype = np.float32 if array.dtype.kind == "f" else array.dtype
    return Leaf.unbounded(path, array.shape, dtype)
