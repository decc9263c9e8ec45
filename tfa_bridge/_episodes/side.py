"""One agent of a game by turns: its spaces, and which of its moves are legal."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from typing import Any

import numpy as np

from .._sources.apis.single import SingleSource
from .._sources.apis.turns import TurnSource
from .._spaces import nest
from .._spaces.describe import SpaceOptions
from .._spaces.errors import SpaceError, show, show_some
from .._spaces.masks import Allowed, FoundMask
from .codecs import Codecs
from .opponents import Held, Opponent


class Side(SingleSource):
    """Draws and checks the moves of an agent that the policy does not play."""

    def __init__(self, game: TurnSource, agent: Hashable, spaces: SpaceOptions) -> None:
        self.env, self.abilities, self._game, self.agent = game.env, game.abilities, game, agent
        self.codecs = Codecs(self, spaces)
        self.forget()

    def space(self, name: str) -> Any:
        return self._game.space(name, self.agent)

    def forget(self) -> None:
        """Makes the draws from here on follow from the generator that `draw` is given."""
        self._sampler: Any = None

    def draw(self, found: FoundMask | None, random: np.random.Generator) -> Any:
        """Gives a random legal action, in the game's own form."""
        if (allowed := self._allowed(found)) and self.codecs.mask:
            return self.codecs.actions.decode(self.codecs.mask.draw(allowed, random))
        if self._sampler is None:  # a copy, since the game's own space has its own seed
            self._sampler = copy.deepcopy(self.space("action"))
            self._sampler.seed(int(random.integers(2**31)))
        return self._sampler.sample()

    def legal(self, action: Any, found: FoundMask | None, opponent: object) -> Any:
        """Gives an opponent's action in the game's form, or raises a ValueError that names it."""
        codec, mask, allowed = self.codecs.actions, self.codecs.mask, self._allowed(found)
        try:
            arrays = codec.encode(action)
            for leaf, array in zip(nest.leaves(codec.structure), nest.leaves(arrays), strict=True):
                if leaf.kind == "number":  # a codec checks the others
                    leaf.require_inside(array, "")
        except SpaceError as error:
            why = f"is not in the action space ({error.path}: {error.mismatch})"
        else:
            if not (mask and allowed) or mask.allows(arrays, allowed):
                return codec.decode(arrays)
            places = np.flatnonzero(np.concatenate(allowed)).tolist()
            why = f"the mask forbids (its 1s are at {show_some(places)})"
        name = (
            opponent.name
            if isinstance(opponent, (Opponent, Held))
            else getattr(opponent, "__name__", "it")
        )
        raise ValueError(
            f"opponent: {name}, as {self.agent!r}, chose {show(action)}, which {why}. Have it "
            "return one legal action for the observation that it is given."
        )

    def _allowed(self, found: FoundMask | None) -> Allowed | None:
        if found is None or found[1] is None or self.codecs.mask is None:
            return None
        allowed = self.codecs.mask.allowed(found[1], found[0])
        if not all(map(np.count_nonzero, allowed)):
            expected = f"an allowed action on the turn of {self.agent!r}"
            fix = "Always allow one action, such as 'pass', or end the game."
            raise SpaceError("bounds", found[0], expected, "none", fix)
        return allowed
