"""Which leaves are images, and where their channels are. A space says neither, so shapes do."""

from __future__ import annotations

from typing import Literal

import numpy as np

from .._spaces.leaf import Leaf
from .ops import Shape

# "first" is (channels, height, width), "last" is (height, width, channels), "none" has no such
# axis. One more axis in front of the first two holds frames.
Channels = Literal["first", "last", "none"]

_COLOURS = 4  # an end axis no longer than this is taken for channels


def channels_of(leaf: Leaf) -> Channels | None:
    """None for a leaf that is no image."""
    shape, is_bytes = leaf.shape, leaf.dtype == np.uint8
    if leaf.kind not in ("number", "flag") or not leaf.is_numeric or not leaf.size:
        return None
    if len(shape) == 2:  # most such arrays are tables, so the bounds must be those of pixels
        if is_bytes:
            return "none" if min(shape) >= 8 else None
        has_pixels = leaf.is_uniform and leaf.low.flat[0] == 0 and leaf.high.flat[0] in (1, 255)
        return "none" if has_pixels and min(shape) >= 16 else None
    if len(shape) not in (3, 4):
        return None
    channels: Channels = "first" if _starts_with_channels(*shape[-3:]) else "last"
    return channels if min(sides(shape, channels)) >= (4 if is_bytes else 8) else None


def sides(shape: Shape, channels: Channels) -> Shape:
    """The height and the width."""
    return shape[-3:-1] if channels == "last" else shape[-2:]


def _starts_with_channels(first: int, middle: int, last: int) -> bool:
    if min(first, last) <= _COLOURS:
        return last > _COLOURS
    if middle in (first, last):  # the two equal axes are the sides of a square
        return first != middle
    return 2 * first <= min(middle, last)
