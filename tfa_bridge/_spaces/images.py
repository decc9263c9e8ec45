"""Which leaves are images, and where their channels are, judged by shape, dtype and bounds."""

from __future__ import annotations

from typing import Literal

import numpy as np

from .leaf import Leaf

# "first" is (channels, height, width), "last" is (height, width, channels), "none" has no such
# axis. One more axis in front of the first two holds frames.
Channels = Literal["first", "last", "none"]

_COLOURS = 4  # an end axis no longer than this is taken for channels


def channels_of(leaf: Leaf) -> Channels | None:
    """Returns where an image's channels are, or None for a leaf that is no image."""
    shape, is_bytes = leaf.shape, leaf.dtype == np.uint8
    is_array = leaf.kind in ("number", "flag") and leaf.is_numeric and leaf.size
    if not is_array or len(shape) not in (2, 3, 4):
        return None
    if len(shape) == 2:  # most such arrays are tables, so the bounds must be those of pixels
        has_pixels = leaf.is_uniform and leaf.low.flat[0] == 0 and leaf.high.flat[0] in (1, 255)
        is_image = min(shape) >= 8 if is_bytes else has_pixels and min(shape) >= 16
        return "none" if is_image else None
    channels: Channels = "first" if starts_with_channels(*shape[-3:]) else "last"
    return channels if min(sides(shape, channels)) >= (4 if is_bytes else 8) else None


def sides(shape: tuple[int, ...], channels: Channels) -> tuple[int, ...]:
    """Returns an image's height and width."""
    return shape[-3:-1] if channels == "last" else shape[-2:]


def starts_with_channels(first: int, middle: int, last: int) -> bool:
    """Whether an image with these three axes is (channels, height, width)."""
    if min(first, last) <= _COLOURS:
        return last > _COLOURS
    if middle in (first, last):  # the two equal axes are the sides of a square
        return first != middle
    return 2 * first <= min(middle, last)
