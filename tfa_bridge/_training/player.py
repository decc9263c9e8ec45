"""A run's policy as a function from one raw observation to one raw action."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tf_agents.policies import TFPolicy

from .._agents import Nest
from .._agents.ops import NUMPY
from .._agents.stream import Stream
from .._episodes.info_keys import InfoObserver
from .._sources.results import FIRST, MID
from .._spaces import nest
from .._spaces.codec import Codec
from .._spaces.errors import SpaceError, first_of, show
from .._spaces.masks import MASK_KEY, Mask
from .algorithms.parts import Parts
from .exploration import Noise
from .policies import ArrayPolicy, CompiledPolicy
from .spaces import Spaces

_TYPES = {kind: np.array(kind, np.int32) for kind in (FIRST, MID)}
_NO_REWARD, _NO_DISCOUNT = np.zeros(1, np.float32), np.ones(1, np.float32)


def on_arrays(
    policy: TFPolicy, parts: Parts, lanes: int, random: np.random.Generator, noise: Noise | None
) -> ArrayPolicy:
    """Gives the fastest stand-in for a policy, which without `noise` is the greedy one."""
    return parts.dense_policy(noise) or CompiledPolicy(policy, lanes, random, parts.settings.xla)


class _Attacher(InfoObserver):
    """Puts entries of the info beside an observation as an env did, with that env's codecs."""

    def __init__(self, codecs: dict[str, Codec], mask: Mask | None) -> None:
        self._codecs, self._mask = codecs, mask


class Player:
    """Plays one episode at a time. `Run.player` makes it, and says how it is called."""

    def __init__(self, parts: Parts, policy: ArrayPolicy, steps: Callable[[], int]) -> None:
        """`steps` gives the run's, which change when its weights may have."""
        env, self._policy, self._steps = parts.env, policy, steps
        spaces, self._plan = Spaces.of(env), env._plan
        if spaces.raw is None:
            raise ValueError(
                "player: the run's env has a space of its own, which only its code can convert. "
                "Call register_space for it, and pass the env to load_run."
            )
        self._raw, mask = spaces.raw, Mask.of(spaces.action, spaces.mask_form)
        self._attachers = [_Attacher(codecs, mask) for codecs in spaces.raw.added]
        self._keys = [key for codecs in spaces.raw.added for key in codecs]
        self._stream = Stream(self._plan.observations, env._stream.moments, learns=False)
        leaves = nest.leaves(self._plan.observations.inner)
        self._floats = [(i, leaf.path) for i, leaf in enumerate(leaves) if leaf.dtype.kind == "f"]
        self._pack_action, self._read_at = nest.packer(self._plan.actions.outer), steps()
        self.reset()

    def reset(self) -> None:
        """Starts an episode, and forgets the stack and the memory of the one before."""
        self._kind, self._state, self._stream.past = FIRST, self._policy.initial_state, None

    def __call__(
        self, observation: object, info: Mapping[str, Any] | None = None, *, mask: object = None
    ) -> Any:
        """Gives the action for the episode's next observation. A refused call changes nothing."""
        seen = self._encode(observation)
        if self._keys or mask is not None:
            info = self._with_mask(info, mask)
            for attacher in self._attachers:
                seen = attacher.attach(seen, info, self._kind)
        kind, arrays = _TYPES[self._kind], nest.leaves(seen)
        for i, path in self._floats:
            if not (is_finite := np.isfinite(arrays[i])).all():
                found, fix = first_of(arrays[i], ~is_finite), "Fix what makes the observation."
                raise SpaceError("bounds", path, "a finite number", found, fix)
        plan = self._plan.observations
        if plan.mask:  # it raises for one that allows nothing
            given = seen[MASK_KEY]
            plan.mask.checked(given, plan.mask.encode(given, NUMPY), kind)
        if plan.changes:
            arrays = nest.leaves(self._stream.convert(kind, seen))
        if (steps := self._steps()) != self._read_at:
            self._read_at = steps
            self._policy.refresh()
        outcome, batch = (kind[None], _NO_REWARD, _NO_DISCOUNT), [array[None] for array in arrays]
        action, self._state, _ = self._policy.decide(outcome, batch, self._state)
        self._kind = MID
        taken: Nest = self._pack_action([array[0, ...] for array in action])
        return self._raw.action.decode(self._plan.actions.to_env(taken))

    def _encode(self, observation: object) -> Nest:
        try:
            return self._raw.observation.encode(observation)
        except SpaceError as error:
            match observation:
                case tuple((_, dict())):
                    raise ValueError(
                        "player: expected an observation, found a pair that ends in a dict, as "
                        "reset gives. Unpack it: observation, info = env.reset()."
                    ) from error
            raise

    def _with_mask(self, info: Mapping[str, Any] | None, mask: object) -> Mapping[str, Any]:
        if mask is not None and MASK_KEY not in self._keys:
            has_own = self._plan.observations.has_mask
            why = "reads its mask from the observation" if has_own else "was trained with no mask"
            raise ValueError(f"mask: this policy {why}, and could not obey another. Leave it out.")
        if not isinstance(info, Mapping) and (info is not None or {*self._keys} - {MASK_KEY}):
            raise ValueError(
                f"player: this policy reads {', '.join(self._keys)} from the info, found "
                f"{show(info)}. Call it as player(observation, info)."
            )
        info = {**(info or {}), **({} if mask is None else {MASK_KEY: mask})}
        if MASK_KEY in self._keys and info.get(MASK_KEY) is None:
            raise ValueError(
                "player: this policy needs the action mask. Call it as player(observation, info), "
                f"with {MASK_KEY!r} in the info, or pass mask=env.action_masks()."
            )
        return info
