"""What a vector env's own resets hide or add: final observations, and hidden steps.

A hidden step is one that a lane must take with the others, but that belongs to no episode.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from .._episodes.codecs import Codecs
from .._episodes.lane import accept_final, missed, wrapper_skipping
from .._sources.apis.vector import VectorSource, are_equal
from .._sources.layers import innermost, layers
from .._sources.results import (
    TERMINATED,
    final_info,
    final_key,
    final_observation,
    lane_info,
    read_reset,
)
from .._spaces import nest
from .._spaces.arrays import ArrayCodec
from .._spaces.describe import SpaceOptions
from .._spaces.errors import SpaceError, warn
from .._spaces.leaf import Leaf
from .._spaces.masks import MASK_KEY, find_mask

_MOST_ROUNDS = 20
PENDING_FIX = "Make it with shared_memory=True, or use tfa_bridge.load_batch."


def decode_for(source: VectorSource, codecs: Codecs, actions: Any) -> Any:
    """Decodes a batch of actions into the form that the source takes."""
    if source.abilities.takes_action_list and not isinstance(codecs.actions, ArrayCodec):
        return codecs.actions.decode_each(actions, *source.outer)
    return codecs.actions.decode_batch(actions, *source.outer)


def shown_mask(observations: Any, row: int, info: object) -> Any:
    """Finds a lane's mask, in a batch of encoded observations or else in its info."""
    if (found := find_mask(observations, None)) is not None:
        return nest.map_leaves(lambda array: array[row].copy(), found[1])
    return info.get(MASK_KEY) if isinstance(info, dict) else None


def make_legal(source: VectorSource, codecs: Codecs, actions: Any, masks: dict[int, Any]) -> Any:
    """Moves the actions of the lanes in `masks` inside their masks."""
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


def reset_all(
    source: VectorSource,
    codecs: Codecs,
    spaces: SpaceOptions,
    seeds: list[int] | None,
    options: object,
) -> tuple[Any, Any]:
    """Starts an episode in every lane, and gives the env's own observations and the infos."""
    if source.has_pending_resets():
        _clear_pending_resets(source, spaces, options)
    raw, infos = read_reset(source.reset(seeds, options), codecs.observations, source.outer)
    return raw, source.reset_infos() if infos is None else infos


def _clear_pending_resets(source: VectorSource, spaces: SpaceOptions, options: object) -> None:
    """Clears a finished lane's reset that the source would repeat after the next `reset`.

    Only a step clears it. That is taken under the wrappers, and from the start of an episode in
    the other lanes, where it is least likely to end one.
    """
    bare = type(source)(innermost(source.env))
    codecs, size = Codecs(bare, spaces), bare.outer[0]
    fillers = nest.map_leaves(lambda leaf: leaf.filler((size,)), codecs.actions.structure)
    for _ in range(_MOST_ROUNDS):
        raw, infos = bare.reset(None, options)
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
        f"keep ending on their first step. {PENDING_FIX}"
    )


LOST_FINAL = (
    "the final observation is lost: LAST repeats the observation before it, and has discount 0 "
    "even after a time-out"
)


class FinalObservations:
    """Under SAME_STEP, puts each final observation in place of the next episode's first."""

    def __init__(self, source: VectorSource, codecs: Codecs, has_warned_of_loss: bool) -> None:
        self._source = source
        self._codec = codecs.observations
        self._has_py_envs = codecs.gives_discount  # whose time steps hold their final observations
        self._has_warned_of_loss = has_warned_of_loss
        self._previous: list[np.ndarray] = []
        self._leaves: list[Leaf] = nest.leaves(self._codec.structure)
        # What a reset could write over: each array, or a whole dict of numbers.
        self._suspects = [[i] for i, leaf in enumerate(self._leaves) if leaf.shape]
        if not self._suspects and not isinstance(self._codec.structure, Leaf):
            self._suspects = [list(range(len(self._leaves)))]
        if not source.abilities.may_overwrite_final_observation:
            self._suspects = []

    def remember(self, observations: Any) -> None:
        """Keeps a step's observations, which stand in for a final one that is lost."""
        self._previous = [array.copy() for array in nest.leaves(observations)]

    def recover(self, observations: Any, outcomes: Any, lanes: np.ndarray, infos: Any) -> None:
        """Writes the final observations of `lanes` into `observations`."""
        arrays = nest.leaves(observations)
        for lane in np.flatnonzero(lanes).tolist():
            final = self._final_of(lane, lane_info(infos, lane, len(lanes)))
            if final is None:
                values = [array[lane] for array in self._previous]
                outcomes[lane] = TERMINATED  # so that nothing is learnt from the stand-in
                if not self._has_warned_of_loss:
                    self._has_warned_of_loss = True
                    warn(f"{self._source.name}: its info has no final_obs, so {LOST_FINAL}.")
            else:
                try:
                    values = nest.leaves(self._codec.encode(final))
                except SpaceError as error:
                    raise error.in_lane(lane) from None
                self._warn_if_overwritten(values, arrays, lane)
            for array, value in zip(arrays, values, strict=True):
                array[lane] = value

    def _final_of(self, lane: int, info: Any) -> Any:
        """Gives a lane's final observation, which is a level deeper if its env reset itself."""
        final, own = final_observation(info), final_info(info)
        if own is info or self._has_py_envs or (key := final_key(own)) is None:
            return final
        if final is not None and are_equal(final, own[key]):
            return final
        obstacle, name = self._obstacle(lane, key), f"an env in {self._source.name}"
        return own[key] if accept_final(own, key, self._codec, obstacle, name) else final

    def _obstacle(self, lane: int, key: str) -> str | None:
        """Says why the final observation that a lane's own env gave may be in the wrong form."""
        source = self._source
        if not source.has_lane_envs:
            return "may have missed a wrapper, which only lanes in this process would show"
        for wrapper in map(type, layers(source.env)[:-1]):
            if hasattr(wrapper, "observations") or not wrapper.__module__.startswith("gymnasium."):
                return f"has not been through {wrapper.__name__}"
        return missed(wrapper_skipping(source.base.envs[lane], key))

    def _warn_if_overwritten(self, finals: list[Any], firsts: list[Any], lane: int) -> None:
        """Warns if a final observation seems to have been written over by the reset.

        An array is no longer suspected once it has differed from the next episode's first.
        """

        def equals(batch: list[Any], places: list[int]) -> bool:
            return all(np.array_equal(finals[i], batch[i][lane]) for i in places)

        self._suspects = [places for places in self._suspects if equals(firsts, places)]
        if overwritten := [
            places for places in self._suspects if not equals(self._previous, places)
        ]:
            self._suspects = []
            warn(
                f"{self._leaves[overwritten[0][0]].path}: the final observation from "
                f"{self._source.name} equals the next episode's first. If the env reuses its "
                "buffer, the reset has written over it and LAST is wrong: return a copy from "
                "step, or use NEXT_STEP or tfa_bridge.load_batch."
            )
