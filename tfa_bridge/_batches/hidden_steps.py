"""Steps that a vector env's lane must take, but that belong to no episode."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from .._episodes.codecs import Codecs
from .._sources.infos import lane_info
from .._sources.layers import innermost
from .._sources.protocol import VectorSource
from .._spaces import nest
from .._spaces.arrays import ArrayCodec
from .._spaces.describe import SpaceOptions
from .._spaces.errors import SpaceError
from .._spaces.masks import MASK_KEY, find_mask

_MOST_ROUNDS = 20
PENDING_CURE = "Make it with shared_memory=True, or use tfa_bridge.load_batch."


def decode_for(source: VectorSource, codecs: Codecs, actions: Any) -> Any:
    """A batch of actions in the form that the source takes."""
    if source.abilities.takes_action_list and not isinstance(codecs.actions, ArrayCodec):
        return codecs.actions.decode_each(actions, *source.outer)
    return codecs.actions.decode_batch(actions, *source.outer)


def shown_mask(observations: Any, row: int, info: object) -> Any:
    """The mask in one row of a batch of encoded observations, or else in that lane's info."""
    if (found := find_mask(observations, None)) is not None:
        return nest.map_leaves(lambda array: array[row].copy(), found[1])
    return info.get(MASK_KEY) if isinstance(info, dict) else None


def make_legal(source: VectorSource, codecs: Codecs, actions: Any, masks: dict[int, Any]) -> Any:
    """`actions`, with those of the lanes in `masks` moved inside their masks."""
    structure, mask = codecs.actions.structure, codecs.mask
    arrays, by_method = nest.flatten(structure, actions, "action"), None
    if mask is not None and any(shown is None for shown in masks.values()):
        by_method = source.lane_masks()
    for lane, shown in masks.items():
        shown = by_method[lane] if shown is None and by_method is not None else shown
        if mask is not None and shown is not None:
            with suppress(SpaceError):  # it is no mask of this action, as under an action wrapper
                row = nest.pack(structure, [array[lane, ...] for array in arrays])
                row = mask.obey(row, mask.allowed(shown, MASK_KEY), np.random.default_rng(0))
                for array, value in zip(arrays, nest.leaves(row), strict=True):
                    array[lane] = value
    return actions


def clear_pending_resets(
    source: VectorSource, options: SpaceOptions, reset_options: object
) -> None:
    """Before a reset, for a source that would reset a finished lane once more after it.

    Only a step clears that. It is taken under the wrappers, and from the start of an episode in
    the other lanes, where it is least likely to end one.
    """
    if not source.has_pending_resets():
        return
    bare = type(source)(innermost(source.env))
    codecs, size = Codecs(bare, options), bare.outer[0]
    fillers = nest.map_leaves(lambda leaf: leaf.filler((size,)), codecs.actions.structure)
    for _ in range(_MOST_ROUNDS):
        raw, infos = bare.reset(None, reset_options)
        observations = codecs.observations.encode_batch(raw, size)
        masks = {
            lane: shown_mask(observations, lane, lane_info(infos, lane, size))
            for lane in range(size)
        }
        bare.step(decode_for(bare, codecs, make_legal(bare, codecs, fillers, masks)))
        if not source.has_pending_resets():
            return
    raise RuntimeError(
        f"{source.name}: it keeps a finished lane's reset pending across reset(), and its lanes "
        f"keep ending on their first step. {PENDING_CURE}"
    )
