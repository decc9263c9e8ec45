"""The infos and action masks of a TF-Agents env's lanes, whatever kind of batch it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from .._spaces import nest
from .._spaces.masks import METHOD_PATH, FoundMask, find_mask
from .layers import all_layers, holds_adapted, inherits, is_py_env, mask_by_method
from .results import LAST, final_info, final_key, lane_info


def lane_infos(env: Any) -> list[Mapping[Any, Any]]:
    """Gives each lane's latest info, which is empty if the env has none."""
    env = next(filter(is_py_env, all_layers(env)), env)
    if lanes := _stock_lanes(env):  # their batch cannot join infos that differ
        return [info for lane in lanes for info in lane_infos(lane)]
    info = None
    with suppress(NotImplementedError, AttributeError):
        info = env.get_info()
    if env.batched:
        return [lane_info(info, lane, env.batch_size) for lane in range(env.batch_size)]
    return [info if isinstance(info, Mapping) else {}]


def lane_masks(env: Any, time_step: Any, place: str | None = None) -> list[FoundMask | None]:
    """Gives the mask that goes with the env's present time step in each lane, where there is one.

    `place` is where the env is known to give it, which saves asking workers for their infos.
    """
    is_last = np.ravel(time_step.step_type) == LAST
    if found := find_mask(time_step.observation, None):
        path, masks = found
        if not env.batched:
            return [found]
        columns = [masks] if isinstance(masks, np.ndarray) else nest.leaves(masks)
        return [(path, nest.pack(masks, row)) for row in zip(*columns, strict=True)]
    if place is None and holds_adapted(env):  # a mask from further inside is for other actions
        return [None] * len(is_last)
    infos = lane_infos(env) if place != METHOD_PATH or is_last.any() else [{}] * len(is_last)
    masks = [
        find_mask(None, final_info(info) if has_ended else info)
        for info, has_ended in zip(infos, is_last, strict=True)
    ]
    # After a termination, or a reset inside `step`, the method has no mask for this step.
    discounts = np.reshape(nest.leaves(time_step.discount)[0], (len(is_last), -1))
    wanted = [
        mask is None and bool(not has_ended or (discount.any() and final_key(info) is None))
        for mask, has_ended, discount, info in zip(masks, is_last, discounts, infos, strict=True)
    ]
    if any(wanted) and (answers := _by_method(env, wanted)) is not None:
        nest.require_length(len(wanted), answers, METHOD_PATH)
        for lane in np.flatnonzero(wanted):
            masks[lane] = None if answers[lane] is None else (METHOD_PATH, answers[lane])
    return masks


def _by_method(env: Any, wanted: Sequence[bool]) -> Any:
    """Gives what `action_masks()` does in each lane, or None if there is no such method."""
    for layer in all_layers(env):
        if inherits(layer, "tfa_bridge", "BatchEnvironment"):
            return layer._stepper.lanes.masks_by_method(wanted)
        if lanes := _stock_lanes(layer):
            pairs = zip(lanes, wanted, strict=True)
            return [mask_by_method(lane) if is_wanted else None for lane, is_wanted in pairs]
    is_one = not [x for x in all_layers(env) if is_py_env(x) or x is env][-1].batched
    return [mask_by_method(env)] if is_one else mask_by_method(env)


def _stock_lanes(env: Any) -> list[Any]:
    return env.envs if inherits(env, "tf_agents", "BatchedPyEnvironment") else []
