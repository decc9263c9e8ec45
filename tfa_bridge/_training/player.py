"""A run's policy as a function from one raw observation to one raw action."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._sources.results import FIRST, MID
from .algorithms.parts import Parts
from .rival import Policies, Rival
from .translator import Translator

_TYPES = {kind: np.array(kind, np.int32) for kind in (FIRST, MID)}
_NO_REWARD, _NO_DISCOUNT = np.zeros(1, np.float32), np.ones(1, np.float32)


class Player:
    """Plays one episode at a time. `Run.player` makes it, and says how it is called."""

    def __init__(self, parts: Parts, policies: Policies, name: str) -> None:
        self._parts, self._policies, self._name = parts, policies, name
        self._translator = translator = Translator(parts.env)
        self._policy, self._read_at = policies(1), parts.updates
        self._stream = translator.new_stream()
        self.reset()

    def reset(self) -> None:
        """Starts an episode, and forgets the stack and the memory of the one before."""
        self._kind, self._state, self._stream.past = FIRST, self._policy.initial_state, None

    def __call__(
        self, observation: object, info: Mapping[str, Any] | None = None, *, mask: object = None
    ) -> Any:
        """Gives the action for the episode's next observation. A refused call changes nothing."""
        kind, translator = _TYPES[self._kind], self._translator
        seen = translator.read(observation, info, mask, self._kind)
        arrays = translator.convert(kind, seen, self._stream)
        if (updates := self._parts.updates) != self._read_at:
            self._read_at = updates
            self._policy.refresh()
        outcome, batch = (kind[None], _NO_REWARD, _NO_DISCOUNT), [array[None] for array in arrays]
        action, self._state, _ = self._policy.decide(outcome, batch, self._state)
        self._kind = MID
        return translator.write([array[0, ...] for array in action])

    def _as_opponent(self) -> Rival:
        return Rival(self._parts, self._policies, self._name)
