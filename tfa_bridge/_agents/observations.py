"""From an env's observation to one float32 array, with the action mask kept beside it."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._episodes.info_keys import OBSERVATION_KEY
from .._spaces import nest
from .._spaces.casting import as_numbers
from .._spaces.errors import SpaceError
from .._spaces.leaf import Leaf
from .._spaces.masks import MASK_KEY, Mask
from .actions import outer_shape

MOST_ONE_HOT = 65_536


class _Feature:
    """One leaf as float32."""

    def __init__(self, leaf: Leaf) -> None:
        if not leaf.is_numeric:
            cure = "Encode it as numbers, or take it out of the observation."
            raise SpaceError("space", leaf.path, "numbers", str(leaf.dtype), cure)
        self.leaf = leaf
        self.change = None if leaf.dtype == np.float32 else f"{leaf.dtype} cast to float32"
        self._offsets: np.ndarray | None = None
        self._scale: np.float32 | None = None
        counts = leaf.counts() if leaf.kind == "category" else []
        if 0 < sum(counts) <= MOST_ONE_HOT:
            self._offsets = np.cumsum([0, *counts[:-1]]) - leaf.low.ravel().astype(np.int64)
            self.change = f"one-hot, {sum(counts)} wide"
            self.result = Leaf.of(leaf.path, (sum(counts),), np.float32, 0, 1)
            return
        if leaf.size and (leaf.dtype == np.uint8 or leaf.kind in ("character", "category")):
            largest = max(abs(int(leaf.low.min())), abs(int(leaf.high.max())))
            if largest > 1:
                self._scale = np.float32(largest)
                self.change = f"divided by {largest}" + (
                    " (too wide for one-hot)" if counts else ""
                )
        with np.errstate(over="ignore"):
            low, high = self(leaf.low), self(leaf.high)
        self.result = Leaf.of(leaf.path, leaf.shape, np.float32, low, high)

    def __call__(self, array: np.ndarray) -> np.ndarray:
        outer = outer_shape(self.leaf, array)
        if self._offsets is None:
            if self._scale is None:
                return array.astype(np.float32)
            return np.asarray(np.divide(array, self._scale, dtype=np.float32))
        cure = "A one-hot needs a value inside the space: widen the space."
        self.leaf.require_inside(array, cure)
        columns = array.reshape(-1, self.leaf.size).astype(np.int64, copy=False) + self._offsets
        one_hot = np.zeros((len(columns), self.result.size), np.float32)
        one_hot[np.arange(len(columns))[:, None], columns] = 1
        return one_hot.reshape(*outer, self.result.size)


class ObservationPlan:
    def __init__(self, inner: Any, mask: Mask | None, join_mask: bool) -> None:
        self.inner = inner
        leaves = nest.leaves(inner)
        shown = inner.get(MASK_KEY) if mask and isinstance(inner, Mapping) else None
        # Trained policies rely on a dict or tuple of masks being features, unless it is declared.
        self.skips_mask = mask is not None and not isinstance(shown, Leaf | None) and not mask.form
        self._mask = None if shown is None or self.skips_mask else mask
        masks = nest.leaves(shown) if self._mask else []
        self._features = [(i, _Feature(x)) for i, x in enumerate(leaves) if x not in masks]
        results = [feature.result for _, feature in self._features]
        if not sum(result.size for result in results):
            cure = "Give the env an observation besides its action mask."
            raise SpaceError("space", "observation", "something to observe", "nothing", cure)
        self.changes = [f"{f.leaf.path}: {f.change}" for _, f in self._features if f.change]

        shape, low, high = results[0].shape, results[0].low, results[0].high
        self._flattens = len(results) > 1 or not shape
        if self._flattens:
            low = np.concatenate([result.low.ravel() for result in results])
            high = np.concatenate([result.high.ravel() for result in results])
            shape = low.shape
            order = ", ".join(result.path for result in results)
            self.changes.append(f"observation: one vector of {shape[0]}, in the order {order}")
        elif not isinstance(inner, Leaf) and self._mask is None:
            self.changes.append(f"{results[0].path}: taken out of its container")
        self.outer: Any = Leaf.of("observation", shape, np.float32, low, high)
        if self._mask is not None:
            self._plan_mask(self._mask, shown, join_mask)
        if not self.changes:
            self.outer = inner

    def _plan_mask(self, mask: Mask, shown: Any, join: bool) -> None:
        path, is_nested = f"observation/{MASK_KEY}", not isinstance(shown, Leaf)
        self._shown = shown
        if is_nested:
            shape = mask.flatten(nest.map_leaves(Leaf.filler, shown), path).shape
            shown = Leaf.of(path, shape, np.int32, 0, 1)
        self._flat, size = shown, shown.size
        is_joint = mask.is_joint(shown.shape, path, was_nested=is_nested)
        self._joins_parts = join and not is_joint and len(mask.sizes) > 1
        if self._joins_parts:
            size = math.prod(mask.sizes)
            self.changes.append(f"{path}: one entry for each of the {size} joined actions")
        elif (
            is_nested
            or len(shown.shape) > 1
            or self.inner.keys() != {OBSERVATION_KEY, MASK_KEY}
            or not isinstance(self.inner[OBSERVATION_KEY], Leaf)
        ):
            self.changes.append(f"{path}: kept beside the observation, for mask_splitter")
        mask_leaf = Leaf.of(path, (size,), np.int32, 0, 1, "flag")
        self.outer = OrderedDict([(OBSERVATION_KEY, self.outer), (MASK_KEY, mask_leaf)])

    def to_agent(self, observation: Any) -> Any:
        parts = nest.flatten(self.inner, observation, "observation")
        arrays = [f(as_numbers(parts[i], f.leaf.path)) for i, f in self._features]
        features = arrays[0]
        if self._flattens:
            outer = outer_shape(self._features[0][1].result, features)
            sizes = (feature.result.size for _, feature in self._features)
            features = np.concatenate(
                [a.reshape(*outer, n) for a, n in zip(arrays, sizes, strict=True)], -1
            )
        if self._mask is None:
            return features
        mask = self._map_mask(self._mask, observation[MASK_KEY])
        return OrderedDict([(OBSERVATION_KEY, features), (MASK_KEY, mask)])

    def _map_mask(self, mask: Mask, value: Any) -> np.ndarray:
        leaf = self._flat
        array = (as_numbers if leaf is self._shown else mask.flatten)(value, leaf.path)
        outer = outer_shape(leaf, array)
        allowed = array.reshape(*outer, leaf.size) != 0
        if self._joins_parts:
            allowed, *others = mask.split(allowed)
            for part in others:
                allowed = (allowed[..., :, None] & part[..., None, :]).reshape(*outer, -1)
        return allowed.astype(np.int32) if self.changes else array.astype(leaf.dtype)
