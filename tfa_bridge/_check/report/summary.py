"""The specs in a report, beside the ranges that were seen."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._spaces.leaf import Leaf
from .model import LeafSummary

_MOST_ELEMENTS = 8  # a larger leaf gets one range for all its elements


def summarize(leaf: Leaf, seen: tuple[Any, Any] | None) -> LeafSummary:
    each = leaf.size <= _MOST_ELEMENTS and (seen is None or np.shape(seen[0]) == leaf.shape)
    if seen is None and leaf.is_numeric and leaf.is_uniform:
        each = False
    bounds = _pairs(leaf.low, leaf.high, each) if leaf.is_numeric else []
    return LeafSummary(leaf.path, leaf.shape, str(leaf.dtype), bounds, seen and _pairs(*seen, each))


def _pairs(low: Any, high: Any, each: bool) -> list[tuple[Any, Any]]:
    low, high = np.ravel(low), np.ravel(high)
    if not each and low.size:
        low, high = np.fmin.reduce(low, keepdims=True), np.fmax.reduce(high, keepdims=True)
    return list(zip(low.tolist(), high.tolist(), strict=True))
