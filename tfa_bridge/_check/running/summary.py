"""The specs in a report, beside the ranges that were seen."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._spaces import nest
from ..._spaces.leaf import Leaf
from ..report.model import LeafSummary
from ..rules.observations import Ranges
from .subjects.base import Subject

_MOST_ELEMENTS = 8  # a larger leaf gets one range for all its elements


def summarize(subject: Subject, seen: Ranges) -> list[LeafSummary]:
    structure = subject.observations.structure, subject.actions.structure, subject.reward_structure
    return [_summary(leaf, seen.get(leaf.path)) for leaf in nest.leaves(structure)]


def _summary(leaf: Leaf, seen: tuple[Any, Any] | None) -> LeafSummary:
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
