"""Checks on what comes with an observation: the reward, the info and the mask."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ...._spaces import nest
from ...._spaces.errors import SpaceError, at_index, first_index, show
from ...._spaces.leaf import Leaf
from ...._spaces.masks import MASK_KEY, Allowed, Mask
from ...._spaces.rewards import FLOAT32_MAX, reward_array
from ..faults import Fault, Flag, from_error

METHOD_PATH = "action_masks()"
FoundMask = tuple[str, Any]  # its path, and its value


def check_reward(structure: Any, reward: Any, outer: tuple[int, ...], flag: Flag) -> None:
    is_plain = isinstance(structure, Leaf) and not structure.shape and not outer
    if is_plain and isinstance(reward, (float, int)) and -FLOAT32_MAX <= reward <= FLOAT32_MAX:
        return
    try:
        parts = nest.flatten(structure, reward, "reward")
        for leaf, part in zip(nest.leaves(structure), parts, strict=True):
            _check_reward_leaf(leaf, part, outer, flag)
    except SpaceError as error:
        flag(from_error("reward-invalid", error))


def _check_reward_leaf(leaf: Leaf, value: Any, outer: tuple[int, ...], flag: Flag) -> None:
    if value is None:
        raise SpaceError("structure", leaf.path, "a number", "None", "Return 0.0 for no reward.")
    array = reward_array(leaf, value, outer)
    if np.shape(value) != array.shape:
        message = f"expected shape {array.shape}, found shape {np.shape(value)}"
        flag(Fault("reward-invalid", "warning", leaf.path, message, "Return float(reward)."))
    fits = np.abs(array.astype(np.float64)) <= FLOAT32_MAX
    if np.count_nonzero(fits) != array.size:
        index = first_index(~fits)
        found = f"{array[index]!s}{at_index(index)}"
        cure = "Look for a division by zero or an overflow, and keep penalties moderate."
        raise SpaceError("bounds", leaf.path, "a finite float32", found, cure)


def check_info(info: Any, call: str, flag: Flag) -> None:
    if not isinstance(info, Mapping):
        message = f"expected a dict from {call}, found {show(info)}"
        hint = "Return {} when there is nothing to say; Gym's wrappers write into it."
        flag(Fault("info-invalid", "warning", "info", message, hint, call))


def stack_masks(mask: Mask, lanes: list[Any], path: str) -> Any:
    """One array for a batch, allowing everything where a lane has none. One must have a mask."""
    known = next(value for value in lanes if value is not None)
    try:
        anything = np.ones_like(mask.flatten(known, path))
        return np.stack([anything if x is None else mask.flatten(x, path) for x in lanes])
    except ValueError:
        return known  # `read_mask` then says what is wrong


def mask_in_infos(mask: Mask | None, infos: list[dict[Any, Any]]) -> FoundMask | None:
    lanes, path = [info.get(MASK_KEY) for info in infos], f"info/{MASK_KEY}"
    if mask is None or all(lane is None for lane in lanes):
        return None
    return path, stack_masks(mask, lanes, path)


class MaskMethod:
    """The `action_masks()` of envs that lie under a batch or a wrapper of the bridge."""

    def __init__(self, ask: Callable[[], Any], mask: Mask | None, outer: tuple[int, ...]) -> None:
        """For a batch, `ask` gives a mask or None for each lane."""
        self._ask, self._mask, self._outer = ask, mask, outer

    def find(self) -> FoundMask | None:
        if (mask := self._mask) is None:
            return None
        value = self._ask()
        lanes = list(value) if self._outer and nest.is_sequence(value) else [value]
        if any(lane is not None for lane in lanes):
            # One that does not fit is for other actions, as under an action wrapper.
            with suppress(SpaceError):
                value = stack_masks(mask, lanes, METHOD_PATH) if self._outer else value
                mask.allowed(value, METHOD_PATH, self._outer)
                return METHOD_PATH, value
        else:
            self._mask = None  # asking may be a call to each worker
        return None


def read_mask(
    mask: Mask, path: str, value: Any, outer: tuple[int, ...], ended: Any, flag: Flag
) -> Allowed | None:
    """What is allowed, or None if the mask cannot be read."""
    mask.on_ambiguity = lambda error: flag(from_error("mask-invalid", error, "note"))
    try:
        parts = mask.allowed(value, path, outer)
    except SpaceError as error:
        if value is not None or not np.all(ended):
            flag(from_error("mask-invalid", error))
        return None
    array = mask.flatten(value, path).reshape(*outer, -1)
    odd = (array != 0) & (array != 1)
    if np.count_nonzero(odd):
        index = first_index(odd)
        message = f"expected 0 or 1, found {array[index]!s}{at_index(index)}"
        hint = "Give 1 for each action that is allowed and 0 for the others."
        flag(Fault("mask-invalid", "error", path, message, hint, "values"))
    if not all((part.any(axis=-1) | ended).all() for part in parts):
        message = "expected an allowed action while the episode runs, found none"
        hint = "Always allow one action, such as 'pass', or end the episode."
        flag(Fault("mask-invalid", "error", path, message, hint, "empty"))
    return parts
