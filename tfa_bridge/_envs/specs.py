"""From leaves to TF-Agents' specs."""

from __future__ import annotations

from typing import Any

import numpy as np

from tf_agents.specs import ArraySpec, BoundedArraySpec

from .._spaces import nest
from .._spaces.leaf import Leaf


def specs_of(structure: Any, *, simplify: bool = True) -> Any:
    return nest.map_leaves(lambda leaf: _spec_of(leaf, simplify), structure)


def _spec_of(leaf: Leaf, simplify: bool) -> ArraySpec:
    name = leaf.path or None
    if not leaf.bounded:
        return ArraySpec(leaf.shape, leaf.dtype, name)
    low, high = leaf.low, leaf.high
    # Both or neither: TF-Agents' samplers crash when only one bound is an array.
    if simplify and leaf.size and leaf.is_uniform:
        low, high = np.asarray(low.flat[0]), np.asarray(high.flat[0])
    return BoundedArraySpec(leaf.shape, leaf.dtype, low, high, name)
