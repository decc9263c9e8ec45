"""Between the raw values of a run's env and the arrays of its agent, with no env at hand."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._agents import AdaptedEnvironment, Nest
from .._agents.ops import NUMPY
from .._agents.stream import Stream
from .._spaces import nest
from .._spaces.errors import SpaceError, first_of, show
from .._spaces.masks import MASK_KEY
from .spaces import Spaces
from .steps import Arrays


class Translator:
    """Reads observations and writes actions as the run's env did.

    Attributes:
        raw: The codecs of the env's own spaces.
    """

    def __init__(self, env: AdaptedEnvironment) -> None:
        spaces, self._plan, self._moments = Spaces.of(env), env._plan, env._stream.moments
        if spaces.raw is None:
            raise ValueError(
                "player: the run's env has a space of its own, which only its code can convert. "
                "Call register_space for it, and pass the env to load_run."
            )
        self.raw, self._attachers = spaces.raw, spaces.attachers()
        self._keys = [key for codecs in spaces.raw.added for key in codecs]
        leaves = nest.leaves(self._plan.observations.inner)
        self._floats = [(i, leaf.path) for i, leaf in enumerate(leaves) if leaf.dtype.kind == "f"]
        self._pack_action = nest.packer(self._plan.actions.outer)

    def new_stream(self) -> Stream:
        """Makes what keeps the stack of an episode, or those of a batch."""
        return Stream(self._plan.observations, self._moments, learns=False)

    def read(self, observation: object, info: object, mask: object, kind: int) -> Nest:
        """Gives one observation as the env inside `adapt` would."""
        try:
            seen = self.raw.observation.encode(observation)
        except SpaceError as error:
            match observation:
                case tuple((_, dict())):
                    raise ValueError(
                        "player: expected an observation, found a pair that ends in a dict, as "
                        "reset gives. Unpack it: observation, info = env.reset()."
                    ) from error
            raise
        if self._keys or mask is not None:
            info = self._with_mask(info, mask)
            for attacher in self._attachers:
                seen = attacher.attach(seen, info, kind)
        return seen

    def convert(self, kind: np.ndarray, seen: Nest, stream: Stream) -> Arrays:
        """Checks what `read` gave, or a batch of that, and gives the agent's arrays."""
        arrays, plan = nest.leaves(seen), self._plan.observations
        for i, path in self._floats:
            if not (is_finite := np.isfinite(arrays[i])).all():
                found, fix = first_of(arrays[i], ~is_finite), "Fix what makes the observation."
                raise SpaceError("bounds", path, "a finite number", found, fix)
        if plan.mask:  # it raises for one that allows nothing
            given = seen[MASK_KEY]
            plan.mask.checked(given, plan.mask.encode(given, NUMPY), kind)
        return nest.leaves(stream.convert(kind, seen)) if plan.changes else arrays

    def write(self, action: Arrays) -> Any:
        """Gives the env's own form of one action."""
        return self.raw.action.decode(self._plan.actions.to_env(self._pack_action(action)))

    def write_each(self, actions: Arrays) -> list[Any]:
        """Gives the env's own form of each action of a batch."""
        inner = self._plan.actions.to_env(self._pack_action(actions))
        return self.raw.action.decode_each(inner, len(actions[0]))

    def _with_mask(self, info: object, mask: object) -> Mapping[str, Any]:
        if mask is not None and MASK_KEY not in self._keys:
            has_own = self._plan.observations.has_mask
            why = "reads its mask from the observation" if has_own else "was trained with no mask"
            raise ValueError(f"mask: this policy {why}, and could not obey another. Leave it out.")
        if not isinstance(info, Mapping) and (info is not None or {*self._keys} - {MASK_KEY}):
            raise ValueError(
                f"player: this policy reads {', '.join(self._keys)} from the info, found "
                f"{show(info)}. Call it as player(observation, info)."
            )
        joined = {**(info or {}), **({} if mask is None else {MASK_KEY: mask})}
        if MASK_KEY in self._keys and joined.get(MASK_KEY) is None:
            raise ValueError(
                "player: this policy needs the action mask. Call it as player(observation, info), "
                f"with {MASK_KEY!r} in the info, or pass mask=env.action_masks()."
            )
        return joined
