"""Seeing whether a user's Gym wrappers change observations, which nothing declares."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._sources.layers import innermost, shadowed
from .._sources.results import STEP_SIZES, final_key
from .._sources.snapshots import try_deepcopy
from .._spaces import nest

_WATCHED_STEPS = 16


class ObservationWatch:
    """Steps an env, and on its first steps compares what the wrappers give with what they got."""

    def __init__(self, env: Any, target: Any) -> None:
        """`target` is what steps `env`."""
        self._base, self._target = innermost(env), target
        self._steps_left = _WATCHED_STEPS if hasattr(self._base, "__dict__") else 0
        self.has_seen_change = False

    def step(self, action: Any) -> Any:
        if not self._steps_left:
            return self._target.step(action)
        self._steps_left -= 1
        own_step, seen = self._base.step, []

        def step(*arguments: Any, **keywords: Any) -> Any:
            result = own_step(*arguments, **keywords)
            if _is_step(result):
                seen.append((try_deepcopy(result[0]), final_key(result[-1])))
            return result

        with shadowed(self._base, "step", step):
            result = self._target.step(action)
        # If the keys differ, it was a wrapper that reset the env.
        if seen and _is_step(result) and seen[-1][1] == final_key(result[-1]):
            self.has_seen_change |= not _are_equal(seen[-1][0], result[0])
        return result


def _are_equal(first: object, second: object) -> bool:
    try:
        return all(map(np.array_equal, nest.leaves(first), nest.leaves(second)))
    except TypeError:  # keys that cannot be sorted, which only a wrapper can have taken out
        return False


def _is_step(result: object) -> bool:
    return isinstance(result, (tuple, list)) and len(result) in STEP_SIZES
