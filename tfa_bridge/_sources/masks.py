"""The infos and action masks of a TF-Agents env's lanes, whatever kind of batch it is."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from .._spaces import nest
from .._spaces.masks import METHOD_PATH, FoundMask, find_mask
from .layers import (
    all_layers,
    holds_adapted,
    inherits,
    is_py_env,
    layer_having,
    mask_by_method,
    mask_method,
    masks_of,
)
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


def lane_masks(env: Any, time_step: Any) -> list[FoundMask | None]:
    """Gives the mask that goes with the env's present time step in each lane, where it has one."""
    if found := find_mask(time_step.observation, None):
        path, masks = found
        if not env.batched:
            return [found]
        columns = [masks] if isinstance(masks, np.ndarray) else nest.leaves(masks)
        return [(path, nest.pack(masks, row)) for row in zip(*columns, strict=True)]
    if holds_adapted(env):  # a mask from further inside is for other actions
        return [None] * np.size(time_step.step_type)
    return OutsideMasks(env).read(time_step)


class OutsideMasks:
    """Reads the masks that an env gives outside its observation, step after step."""

    def __init__(self, env: Any, place: str | None = None) -> None:
        """`place` is where it is known to give them, which saves asking workers for their infos."""
        self._env, self._reads_infos, self._ask = env, place != METHOD_PATH, _asker(env)
        # A vector env's lanes know themselves whether they were reset inside `step`.
        self._is_vector = inherits(
            getattr(self._ask, "__self__", None), "tfa_bridge", "VectorLanes"
        )

    def read(self, time_step: Any) -> list[FoundMask | None]:
        """Gives the mask of each lane for the env's present time step, where there is one."""
        types = np.asarray(time_step.step_type).ravel().tolist()
        masks: list[FoundMask | None] = [None] * len(types)
        wanted = [True] * len(types)
        if self._reads_infos or LAST in types:
            for lane, info in enumerate(lane_infos(self._env)):
                masks[lane] = find_mask(None, final_info(info) if types[lane] == LAST else info)
                wanted[lane] = masks[lane] is None
                # After a termination, or a reset inside `step`, the method has none for this step.
                if wanted[lane] and types[lane] == LAST:
                    discounts = np.reshape(nest.leaves(time_step.discount)[0], (len(types), -1))
                    is_reset = not self._is_vector and final_key(info) is not None
                    wanted[lane] = bool(discounts[lane].any()) and not is_reset
        if any(wanted) and (answers := self._ask(wanted)) is not None:
            nest.require_length(len(types), answers, METHOD_PATH)
            for lane, answer in enumerate(answers):
                if wanted[lane] and answer is not None:
                    masks[lane] = METHOD_PATH, answer
        return masks


def _asker(env: Any) -> Callable[[Sequence[bool]], Any]:
    """Finds how to get what `action_masks()` gives in the wanted lanes. It gives None for none."""
    inside = [layer for layer in all_layers(env) if is_py_env(layer)] or [env]
    for layer in inside:
        if inherits(layer, "tfa_bridge", "BatchEnvironment"):
            return layer._stepper.lanes.masks_by_method  # type: ignore[no-any-return]
        if lanes := _stock_lanes(layer):
            return partial(_ask_each, [*map(_masking_layer, lanes)])
    return (
        partial(_ask_all, env) if inside[-1].batched else partial(_ask_each, [_masking_layer(env)])
    )


def _masking_layer(env: object) -> Any:
    return layer_having(env, "action_masks") if mask_method(env) else None


def _ask_each(layers: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
    pairs = zip(layers, wanted, strict=True)
    return [masks_of(x) if is_wanted and x is not None else None for x, is_wanted in pairs]


def _ask_all(env: Any, wanted: Sequence[bool]) -> Any:
    return mask_by_method(env)


def _stock_lanes(env: Any) -> list[Any]:
    return env.envs if inherits(env, "tf_agents", "BatchedPyEnvironment") else []
