"""What a vector env's own resets hide or add: final observations, and hidden steps.

A hidden step is one that a lane must take with the others, but that belongs to no episode.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from .._episodes.codecs import Codecs, replace_ignored
from .._sources import UnfitEnvError
from .._sources.apis.vector import NO_LANE_RESET, VectorSource, are_equal
from .._sources.layers import innermost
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
from .._spaces.errors import SpaceError
from .._spaces.leaf import Leaf
from .._spaces.masks import MASK_KEY, find_mask

_MOST_ROUNDS = 20


def decode_for(source: VectorSource, codecs: Codecs, actions: Any) -> Any:
    """Decodes a batch of actions into the form that the source takes."""
    if source.abilities.takes_action_list and not isinstance(codecs.actions, ArrayCodec):
        return codecs.actions.decode_each(actions, *source.outer)
    return codecs.actions.decode_batch(actions, *source.outer)


def shown_mask(observations: Any, row: int, info: object) -> Any:
    """Finds a lane's mask, in a batch of encoded observations or else in its info."""
    path, mask = find_mask(observations, info) or ("", None)
    is_batch = path.startswith("observation")
    return nest.map_leaves(lambda array: array[row].copy(), mask) if is_batch else mask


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
    source: VectorSource, codecs: Codecs, seeds: list[int] | None, options: object
) -> tuple[Any, Any]:
    """Starts an episode in every lane, and gives the env's own observations and the infos."""
    with source.guarded_lanes():
        raw, infos = read_reset(source.reset(seeds, options), codecs.observations, source.outer)
    return raw, source.reset_infos() if infos is None else infos


def _step_anyhow(source: VectorSource, codecs: Codecs, raw: Any, infos: Any, near: int) -> Any:
    """Steps every lane, from what it last showed, with a legal action that is `near` a number."""
    size, structure = source.size, codecs.actions.structure
    observations = codecs.observations.encode_batch(raw, size)
    masks = {i: shown_mask(observations, i, lane_info(infos, i, size)) for i in range(size)}
    actions = nest.map_leaves(lambda leaf: np.full((size, *leaf.shape), near), structure)
    actions = replace_ignored(structure, actions, np.ones(size, bool), keep=True)
    return source.step(decode_for(source, codecs, make_legal(source, codecs, actions, masks)))


def lane_reset_obstacle(source: VectorSource, spaces: SpaceOptions) -> str | None:
    """Says why one lane cannot be reset alone, or gives None if it can."""
    if (obstacle := source.lane_reset_obstacle()) or not source.abilities.may_ignore_reset_mask:
        return obstacle
    bare = type(source)(innermost(source.env))
    return None if _obeys_reset_mask(bare, Codecs(bare, spaces)) else NO_LANE_RESET


def _obeys_reset_mask(source: VectorSource, codecs: Codecs) -> bool:
    """Tests, since no env declares it, that a reset of lane 0 leaves the others where they are."""

    def others(raw: Any) -> list[np.ndarray]:
        return [x[1:] for x in nest.leaves(codecs.observations.encode_batch(raw, source.size))]

    result = source.reset(None, None)
    starts = moved = others(result[0])
    for count in range(_MOST_ROUNDS):
        result = _step_anyhow(source, codecs, result[0], result[-1], count % 4)
        if not are_equal(starts, moved := others(result[0])):
            break
    if source.size > 1 and are_equal(starts, moved):
        return False  # nothing would show a reset
    try:
        raw = source.reset_lanes(np.arange(source.size) == 0, None)[0]
    except Exception:  # it knows no such option
        return False
    return codecs.observations.batch_size(raw) == 1 or are_equal(moved, others(raw))


class FinalObservations:
    """Under SAME_STEP, puts each final observation in place of the next episode's first."""

    def __init__(self, source: VectorSource, codecs: Codecs, may_lose: bool) -> None:
        self._source, self._may_lose = source, may_lose
        self._codec = codecs.observations
        self._has_py_envs = codecs.gives_discount  # whose time steps hold their final observations
        self._previous: list[np.ndarray] = []
        leaves: list[Leaf] = nest.leaves(self._codec.structure)
        # What a reset could write over: each array, or a whole dict of numbers.
        self._suspects = [[i] for i, leaf in enumerate(leaves) if leaf.shape]
        if not self._suspects and not isinstance(self._codec.structure, Leaf):
            self._suspects = [list(range(len(leaves)))]
        if not source.abilities.may_overwrite_final_observation:
            self._suspects = []

    def remember(self, observations: Any) -> None:
        """Keeps a step's observations, which stand in for a final one that is lost."""
        self._previous = [array.copy() for array in nest.leaves(observations)]

    def recover(self, observations: Any, outcomes: Any, lanes: np.ndarray, infos: Any) -> None:
        """Writes the final observations of `lanes` into `observations`."""
        arrays = nest.leaves(observations)
        for lane in np.flatnonzero(lanes).tolist():
            try:
                values = self._read(lane_info(infos, lane, len(lanes)), arrays, lane)
            except SpaceError as error:
                raise error.in_lane(lane) from None
            except UnfitEnvError:
                if not self._may_lose:
                    raise
                values = [array[lane] for array in self._previous]
                outcomes[lane] = TERMINATED  # so that nothing is learnt from the stand-in
            for array, value in zip(arrays, values, strict=True):
                array[lane] = value

    def _read(self, info: Any, firsts: list[Any], lane: int) -> list[Any]:
        """Gives the leaves of a lane's final observation, or raises if it is lost."""
        final, own = final_observation(info), final_info(info)
        if final is None:
            raise self._lost("its info has no final_obs or terminal_observation. Put it there")
        if self._source.skips_finals:
            wrapper = type(self._source.env).__name__
            raise self._lost(
                f"{wrapper}, or a wrapper under it, changes the observations but not the final one "
                "in the info. Change that too"
            )
        if not self._has_py_envs and (key := final_key(own)) and not are_equal(final, own[key]):
            raise self._lost("the lane's env resets itself inside step. Take that reset out")
        values = nest.leaves(self._codec.encode(final))

        def equals(batch: list[Any], places: list[int]) -> bool:
            return all(np.array_equal(values[i], batch[i][lane]) for i in places)

        # An array is no longer suspected once it has differed from the next episode's first.
        self._suspects = [places for places in self._suspects if equals(firsts, places)]
        if not all(equals(self._previous, places) for places in self._suspects):
            raise self._lost(
                "it equals the next episode's first, as when the env reuses its buffer and the "
                "reset writes over it. Return a copy from step"
            )
        return values

    def _lost(self, cause: str) -> UnfitEnvError:
        return UnfitEnvError(
            f"{self._source.name} lost an episode's final observation: {cause}",
            "Or use tfa_bridge.load_batch. With late_start=True, LAST repeats the observation "
            "before it, with discount 0.",
        )
