"""From an env's observation to what an agent takes, with the action mask kept beside it.

Each leaf is encoded and perhaps normalised. The results are joined or kept apart, then stacked.
"""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from .._episodes.info_keys import OBSERVATION_KEY
from .._sources.results import LAST
from .._spaces import nest
from .._spaces.errors import SpaceError, show, show_some
from .._spaces.images import Channels, channels_of
from .._spaces.leaf import Leaf
from .._spaces.masks import MASK_KEY, Mask, require_flags
from .memory import LIMIT, Moments, Stack, centring_dtype
from .ops import NUMPY, Array, Nest, Ops
from .options import AdaptOptions

MOST_ONE_HOT = 65_536


def divisor_of(leaf: Leaf) -> int:
    """Returns the number that brings an integer leaf within -1 and 1."""
    return max(abs(int(leaf.low.min())), abs(int(leaf.high.max())), 1)


def _has_units(leaf: Leaf, encoding: int) -> bool:
    """Tells whether `normalize` scales a leaf: a measure or a count, and no pixels or flags."""
    if encoding == 1 or not leaf.size:
        return bool(leaf.size) and not leaf.is_discrete
    bounds = leaf.low.min(), leaf.high.max()
    is_pixels = channels_of(leaf) and (leaf.dtype == np.uint8 or bounds in ((0, 1), (0, 255)))
    return leaf.kind == "number" and not is_pixels and not (leaf.is_discrete and bounds == (0, 1))


class _Feature:
    """One leaf as float32, or an image as the bytes that it is."""

    def __init__(self, leaf: Leaf, options: AdaptOptions) -> None:
        if not leaf.is_numeric:
            fix = "Encode it as numbers, or take it out of the observation."
            raise SpaceError("space", leaf.path, "numbers", str(leaf.dtype), fix)
        self.leaf = leaf
        self.channels = channels_of(leaf)
        self.change = None if leaf.dtype == np.float32 else f"{leaf.dtype} cast to float32"
        self.is_normalized = options.normalize and _has_units(leaf, options.encoding)
        self._offsets: np.ndarray | None = None
        self._scale: np.float32 | None = None
        self._counts = counts = leaf.counts() if leaf.kind == "category" else []
        if 0 < sum(counts) <= MOST_ONE_HOT:
            self._offsets = np.cumsum([0, *counts[:-1]]) - leaf.low.ravel().astype(np.int64)
            self.change = f"one-hot, {sum(counts)} wide"
            self.result = Leaf.of(leaf.path, (sum(counts),), np.float32, 0, 1)
        elif self.channels and leaf.dtype == np.uint8 and not options.flatten:
            self.change = "an image, kept as uint8 for network_inputs()"
            self.result = Leaf.of(leaf.path, leaf.shape, np.uint8, leaf.low.min(), leaf.high.max())
        elif self.is_normalized:
            self.change = f"normalised, and clipped to {LIMIT} standard deviations"
            self.result = Leaf.of(leaf.path, leaf.shape, np.float32, -LIMIT, LIMIT)
        else:
            is_scaled = leaf.dtype == np.uint8 or leaf.kind in ("character", "category")
            if leaf.size and is_scaled and (divisor := divisor_of(leaf)) > 1:
                self._scale = np.float32(divisor)
                self.change = f"divided by {divisor}" + " (too wide for one-hot)" * bool(counts)
            with np.errstate(over="ignore"):
                low, high = (
                    NUMPY.divide(x, self._scale or np.float32(1)) for x in (leaf.low, leaf.high)
                )
            self.result = Leaf.of(leaf.path, leaf.shape, np.float32, low, high)
        self._dtype = centring_dtype(leaf) if self.is_normalized else self.result.dtype
        is_wide = leaf.kind != "flag" and not np.can_cast(leaf.dtype, np.float32)
        is_long = leaf.is_discrete and leaf.dtype.itemsize == 8  # float64 could round it too
        self._narrows = is_wide and (self._dtype == np.float32 or is_long)

    def encode(self, value: object, ops: Ops) -> Array:
        leaf = self.leaf
        array = ops.read(value, leaf.path)
        outer = ops.outer(leaf, array)
        if self._scale is not None:
            return ops.divide(array, self._scale)
        if self._offsets is None:
            dtype = self._dtype
            return ops.narrow(leaf, array, dtype) if self._narrows else ops.cast(array, dtype)
        fix = "A one-hot needs a value inside the space: widen the space."
        ops.require_inside(leaf, array, fix)
        columns = ops.cast(ops.reshape(array, (-1, leaf.size)), np.int64) + self._offsets
        return ops.reshape(ops.one_hot(columns, self._counts), outer + self.result.shape)


class _FlatMask:
    """The mask of an observation, in any form, as one int32 vector."""

    def __init__(self, mask: Mask, shown: Nest, join: bool) -> None:
        path = f"observation/{MASK_KEY}"
        self._shown = shown
        self._leaves: list[Leaf] = nest.leaves(shown)
        self._order: np.ndarray | None = None
        if is_nested := not isinstance(shown, Leaf):
            # `Mask` says where each entry belongs, when it is given the entries' own numbers.
            starts = accumulate((leaf.size for leaf in self._leaves), initial=0)
            places = zip(self._leaves, starts, strict=False)
            numbers = (start + np.arange(x.size).reshape(x.shape) for x, start in places)
            order = mask.flatten(nest.pack(shown, numbers), path)
            shown, self._order = Leaf.of(path, order.shape, np.int32, 0, 1), order.ravel()
        self.is_plain = not is_nested and len(shown.shape) <= 1
        is_joint = mask.is_joint(shown.shape, path, was_nested=is_nested)
        self.is_joint = is_joint
        self.joined = mask.sizes if join and not is_joint and len(mask.sizes) > 1 else []
        size = math.prod(self.joined) if self.joined else shown.size
        self.result = Leaf.of(path, (size,), np.int32, 0, 1, "flag")
        self._starts = np.cumsum([0] if is_joint or self.joined else [0, *mask.sizes[:-1]])
        self._are_flags = all(
            x.kind == "flag" and x.is_discrete for x in self._leaves
        )  # so checked

    def is_plainly_fine(self, mask: np.ndarray) -> bool:
        """Tells quickly whether `checked` would pass a mask of flags as it is."""
        if not self._are_flags:
            return False
        if mask.ndim == len(self._starts) == 1:
            return 1 in mask.tobytes()
        return 0 not in np.logical_or.reduceat(mask, self._starts, axis=-1).tobytes()

    def checked(self, given: Nest, mask: np.ndarray, step_type: np.ndarray) -> np.ndarray:
        """Returns the mask that `encode` made of `given`, once each running lane has an action."""
        path = self.result.path
        if not self._are_flags:
            for part in nest.flatten(self._shown, given, path):
                require_flags(np.asarray(part), path)
        has_action = np.asarray(np.logical_or.reduceat(mask, self._starts, axis=-1).all(axis=-1))
        if has_action.all():
            return mask
        if (stuck := ~has_action & (step_type != LAST)).any():
            fix = "Always allow one action, such as 'pass', or end the episode."
            error = SpaceError("bounds", path, "an allowed action", "none", fix)
            raise error.in_lane(int(stuck.argmax())) if stuck.shape else error
        # No action follows LAST, but a policy still draws one, and breaks on an empty mask.
        return np.where(has_action[..., None], mask, np.ones_like(mask))

    def encode(self, value: object, ops: Ops) -> Array:
        pieces = []
        parts = nest.flatten(self._shown, value, self.result.path)
        for leaf, part in zip(self._leaves, parts, strict=True):
            array = ops.read(part, leaf.path)
            outer = ops.outer(leaf, array)
            flags = ops.cast(ops.cast(array, bool), np.int32)
            pieces.append(ops.reshape(flags, (*outer, leaf.size)))
        flat = pieces[0] if self._order is None else ops.columns(ops.concat(pieces), self._order)
        if not self.joined:
            return flat
        start = size = self.joined[0]
        allowed = flat[..., :start]
        for count in self.joined[1:]:
            part = ops.reshape(flat[..., start : start + count], (*outer, 1, count))
            pairs = ops.reshape(allowed, (*outer, size, 1)) * part
            start, size = start + count, size * count
            allowed = ops.reshape(pairs, (*outer, size))
        return allowed


class ObservationPlan:
    """The transforms for one observation space. It never changes, so envs can share one.

    Attributes:
        outer: The leaves that the agent sees.
        encoded: The leaves of what `encode` gives.
        places: Where each array that `arrange` gives stands among the leaves of `outer`.
        channels: For each of those that is an image, where its channels are.
        stacks: One for each array that `arrange` gives, or none.
    """

    def __init__(
        self, inner: Nest, mask: Mask | None, join_mask: bool, options: AdaptOptions
    ) -> None:
        """`mask` reads the observation's own mask, if it has one to obey."""
        self.inner = inner
        self.options = options
        leaves = nest.leaves(inner)
        shown = inner[MASK_KEY] if mask else None
        self.has_mask = mask is not None
        masks = nest.leaves(shown) if self.has_mask else []
        self._features = [(i, _Feature(x, options)) for i, x in enumerate(leaves) if x not in masks]
        features = [feature for _, feature in self._features]
        if not sum(feature.result.size for feature in features):
            fix = "Give the env an observation besides its action mask."
            raise SpaceError("space", "observation", "something to observe", "nothing", fix)
        self.changes = [f"{f.leaf.path}: {f.change}" for f in features if f.change]
        self.encoded = [feature.result for feature in features]
        self.images = {f.leaf: f.channels for f in features if f.channels}

        arrays = self._plan_arrays(features)
        self.stacks = [Stack(*array, options.stack) for array in arrays if options.stack > 1]
        if self.stacks:
            arrays = [(stack.result, stack.channels) for stack in self.stacks]
            text = f"the last {options.stack} stacked, oldest first"
            self.changes += [f"{leaf.path}: {text}, in shape {leaf.shape}" for leaf, _ in arrays]
        self.channels = {leaf: channels for leaf, channels in arrays if channels}
        unmasked = _without_mask(inner) if self.has_mask else inner
        self._rest: Nest = arrays[0][0] if options.flatten else unmasked
        self.mask = self._plan_mask(mask, shown, join_mask) if mask else None
        self.outer = self._pack([leaf for leaf, _ in arrays], self.mask and self.mask.result)
        self.places = [nest.leaves(self.outer).index(leaf) for leaf, _ in arrays]
        if not self.changes:
            self.outer = inner
            self.channels = self.images

    def _plan_arrays(self, features: list[_Feature]) -> list[tuple[Leaf, Channels | None]]:
        results = [feature.result for feature in features]
        self.flattens = self.options.flatten and (len(results) > 1 or not results[0].shape)
        if not self.options.flatten:
            return [(feature.result, feature.channels) for feature in features]
        low, high, channels = results[0].low, results[0].high, features[0].channels
        if self.flattens:
            low = np.concatenate([result.low.ravel() for result in results])
            high = np.concatenate([result.high.ravel() for result in results])
            order, channels = ", ".join(result.path for result in results), None
            for leaf in self.images:
                self.changes.append(f"{leaf.path}: an image, flattened (flatten=False keeps it)")
            self.changes.append(f"observation: one vector of {low.size}, in the order {order}")
        elif not isinstance(self.inner, Leaf) and not self.has_mask:
            self.changes.append(f"{results[0].path}: taken out of its container")
        return [(Leaf.of("observation", low.shape, np.float32, low, high), channels)]

    def _plan_mask(self, mask: Mask, shown: Nest, join: bool) -> _FlatMask:
        flat = _FlatMask(mask, shown, join)
        path, size = flat.result.path, flat.result.size
        is_pair = isinstance(mask_splitter(self.inner)[0], Leaf)
        if flat.joined:
            self.changes.append(f"{path}: one entry for each of the {size} joined actions")
        elif not flat.is_plain or (self.options.flatten and not is_pair):
            self.changes.append(f"{path}: kept beside the observation, for mask_splitter")
        return flat

    def new_moments(self) -> dict[int, Moments]:
        """Returns empty statistics for each normalised leaf, by its place in `encode`'s result."""
        features = enumerate(feature for _, feature in self._features)
        return {i: Moments(f.leaf, self.options.encoding) for i, f in features if f.is_normalized}

    def encode(self, observation: Nest, ops: Ops = NUMPY) -> list[Array]:
        """Returns an array for each leaf besides the mask: one-hot, scaled or cast."""
        parts = nest.flatten(self.inner, observation, "observation")
        return [feature.encode(parts[i], ops) for i, feature in self._features]

    def arrange(
        self, encoded: list[Array], moments: Mapping[int, Moments], ops: Ops = NUMPY
    ) -> list[Array]:
        """Normalises and joins what `encode` gave."""
        if moments:
            pairs = enumerate(encoded)
            encoded = [moments[i].normalize(a, ops) if i in moments else a for i, a in pairs]
        if not self.flattens:
            return encoded
        outer = ops.outer(self._features[0][1].result, encoded[0])
        sized = zip(encoded, self._features, strict=True)
        return [ops.concat([ops.reshape(a, (*outer, f.result.size)) for a, (_, f) in sized])]

    def finish(self, arrays: list[Array], observation: Nest, ops: Ops = NUMPY) -> Nest:
        """Returns the agent's observation, from the final arrays and the env's mask."""
        if self.mask is None:
            return self._pack(arrays, None)
        mask = observation[MASK_KEY]
        if self.changes:
            return self._pack(arrays, self.mask.encode(mask, ops))
        leaf = self.inner[MASK_KEY]
        mask = ops.read(mask, leaf.path)
        mask = ops.reshape(mask, ops.outer(leaf, mask) + leaf.shape)
        return self._pack(arrays, ops.cast(mask, leaf.dtype))

    def _pack(self, arrays: list[Array], mask: Array | None) -> Nest:
        rest = nest.pack(self._rest, arrays)
        if mask is None:
            return rest
        if self.options.flatten:
            return OrderedDict([(OBSERVATION_KEY, rest), (MASK_KEY, mask)])
        return nest.rebuild(self.inner, {**rest, MASK_KEY: mask})


def _without_mask(observation: Mapping[str, Nest]) -> dict[str, Nest]:
    return {key: part for key, part in observation.items() if key != MASK_KEY}


def mask_splitter(observation: Nest) -> tuple[Nest, Nest]:
    """Splits an observation into what the network sees and the action mask.

    Pass it to an agent as its `observation_and_action_constraint_splitter`.

    Args:
        observation: A dict of arrays, tensors or specs that has the key "action_mask".

    Returns:
        The dict without the mask, and the mask. A rest that is only `{"observation": x}` is
        given as `x`.

    Raises:
        ValueError: The observation is no dict, or has no "action_mask".

    Example:
        >>> import tfa_bridge
        >>> tfa_bridge.mask_splitter({"observation": [0.5, 2.0], "action_mask": [1, 0, 1]})
        ([0.5, 2.0], [1, 0, 1])
    """
    if not isinstance(observation, Mapping) or MASK_KEY not in observation:
        is_dict = isinstance(observation, Mapping)
        found = f"the keys {show_some(observation)}" if is_dict else show(observation)
        raise ValueError(
            f"mask_splitter: expected a dict with the key {MASK_KEY!r}, found {found}. Adapt "
            f"an env that gives a mask, or make it with info_keys=[{MASK_KEY!r}]."
        )
    rest = _without_mask(observation)
    return rest[OBSERVATION_KEY] if list(rest) == [OBSERVATION_KEY] else rest, observation[MASK_KEY]
