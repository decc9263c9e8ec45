"""The codecs of an env's observation, action and reward, and facts that its lanes share."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from .._sources import Source
from .._sources.layers import declared_mask_form, from_metadata, holds_adapted, holds_seat
from .._sources.results import HAS_DISCOUNT
from .._spaces import nest
from .._spaces.casting import as_numbers
from .._spaces.describe import SpaceOptions, describe, signature
from .._spaces.errors import SpaceError
from .._spaces.leaf import Leaf
from .._spaces.masks import Mask
from .._spaces.rewards import Rewards
from .info_keys import InfoObserver
from .options import EnvOptions


class Codecs:
    """An env's codecs. The lanes of a batch share one set, so that each warning comes once."""

    def __init__(self, source: Source, options: SpaceOptions) -> None:
        self.observations = describe(source.space("observation"), "observation", options)
        self.actions = describe(source.space("action"), "action", options)
        self.rewards = Rewards(source.space("reward"))
        self.mask_form = declared_mask_form(source.env)
        self.mask = Mask.of(self.actions.structure, self.mask_form)
        self.gives_discount = source.abilities.gives_discount or bool(
            from_metadata(source.env, HAS_DISCOUNT)
        )
        self.restarts_itself = source.abilities.restarts_itself
        self.holds_adapted, self.holds_seat = holds_adapted(source.env), holds_seat(source.env)
        self.info: InfoObserver | None = None

    @property
    def observation_structure(self) -> Any:
        return self.observations.structure if self.info is None else self.info.structure

    def observe_info(self, options: EnvOptions, first_info: Callable[[], Any]) -> None:
        """Adds the `info_keys` to the observation, if there are any.

        `first_info` resets the env; it is called only where a key's space must be inferred.
        """
        if options.info_keys:
            self.info = InfoObserver(options, self.observations, self.mask, first_info)
            self.mask_form = self.info.mask_form or self.mask_form

    def absorb(self, other: Codecs) -> None:
        """Turns on each flag that is on in another lane's codecs, since the batch shares these."""
        self.gives_discount |= other.gives_discount
        self.restarts_itself |= other.restarts_itself
        self.holds_adapted |= other.holds_adapted
        self.holds_seat |= other.holds_seat

    def decode_lanes(
        self, decode: Callable[[Any, int], Any], actions: Any, ended: np.ndarray
    ) -> Any:
        """Decodes a batch of actions, in which those of the lanes that have `ended` are ignored."""
        if not np.count_nonzero(ended):
            return decode(actions, len(ended))
        if self.restarts_itself:  # such an env may use the action, as a bandit does
            with suppress(SpaceError):
                return decode(actions, len(ended))
        return decode(replace_ignored(self.actions.structure, actions, ended), len(ended))


def differing_path(first: Codecs, other: Codecs) -> str | None:
    """Finds the first leaf in which two envs' spaces differ, or gives None."""

    def spaces(codecs: Codecs) -> list[tuple[Any, ...]]:
        parts = codecs.observation_structure, codecs.actions.structure, codecs.rewards.structure
        return signature(nest.leaves(parts))

    expected, found = spaces(first), spaces(other)
    return next((x[0] for x in expected + found if (x in expected) != (x in found)), None)


def replace_ignored(structure: Any, actions: Any, lanes: np.ndarray, *, keep: bool = False) -> Any:
    """Moves the actions that follow LAST, which may be anything, inside the spec.

    `lanes` marks the rows. With `keep`, a number goes to the nearest that the spec contains.
    """
    if type(structure) is not Leaf:
        return nest.map_parts(
            lambda leaf, part: replace_ignored(leaf, part, lanes, keep=keep),
            structure,
            actions,
            "action",
        )
    try:
        array = as_numbers(actions, structure.path).copy()
    except SpaceError:
        array, keep = np.array(actions, object), False
    if array.shape != lanes.shape + structure.shape:
        if structure.size != 1 or array.shape not in (lanes.shape, (*lanes.shape, 1)):
            return actions  # the codec says what is wrong with it
        array = array.reshape(lanes.shape + structure.shape)
    if keep:
        kept = np.clip(np.nan_to_num(array[lanes]), structure.low, structure.high)
        array[lanes] = np.rint(kept) if structure.is_discrete and kept.dtype.kind == "f" else kept
    else:
        array[lanes] = structure.nearest_to_zero
    return array
