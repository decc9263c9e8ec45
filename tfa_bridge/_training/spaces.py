"""A run's spaces, which its folder keeps so that the run can be loaded without its env."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple, NoReturn

import numpy as np

from tf_agents.environments import PyEnvironment

from .._agents import AdaptedEnvironment, AdaptOptions, Nest, outline
from .._agents.adapted import _describe, _with_mask
from .._agents.masking import MaskedEnvironment, mask_form
from .._envs.base import BridgeEnvironment, specs_of
from .._episodes.info_keys import InfoAttacher
from .._sources.layers import envs_inside
from .._spaces import nest
from .._spaces.codec import Codec
from .._spaces.containers import NestCodec
from .._spaces.describe import Description, signature
from .._spaces.errors import first_index
from .._spaces.leaf import Leaf
from .._spaces.masks import Mask
from .._spaces.stored import (
    Data,
    NotData,
    character_sets,
    read_codec,
    read_leaves,
    store_codec,
    store_leaves,
)


class RawForms(NamedTuple):
    """The way between the values of the user's env and the leaves that `adapt` is given."""

    observation: Codec
    action: Codec
    added: list[dict[str, Codec]]  # for each layer that moves the info or a mask beside it


class Spaces(NamedTuple):
    """The leaves of the env inside `adapt`. `raw` is None if a folder could not hold it."""

    observation: Nest
    action: Nest
    mask_form: object
    raw: RawForms | None

    @classmethod
    def of(cls, adapted: AdaptedEnvironment) -> Spaces:
        """Reads them from a run's env, which may be closed."""
        env = adapted.wrapped_env()
        return env.spaces if isinstance(env, StandIn) else cls.shown_by(env)

    @classmethod
    def seen(cls, batch: PyEnvironment, adapting: AdaptOptions) -> Spaces:
        """Reads those that a batch would have inside `adapt`, whether or not an agent fits."""
        return cls.shown_by(_with_mask(batch, adapting))

    @classmethod
    def shown_by(cls, shown: PyEnvironment) -> Spaces:
        """Reads those of an env that is not adapted."""
        env = shown
        observers = []
        if isinstance(shown, MaskedEnvironment):
            env, observers = shown.wrapped_env(), [shown._observer]
        seen, taken = env.observation_spec(), env.action_spec()
        observation: Codec = NestCodec("observation", nest.describe_specs(seen, "observation"))
        action: Codec = NestCodec("action", nest.describe_specs(taken, "action"))
        # Beyond a wrapper that changes the specs, the Gym env's spaces say nothing.
        if bridge := next((x for x in envs_inside(env) if isinstance(x, BridgeEnvironment)), None):
            codecs = bridge._stepper.lanes.codecs
            if _are_same(seen, bridge.observation_spec()):
                observation, observers = (
                    codecs.observations,
                    [*filter(None, [codecs.info]), *observers],
                )
            if _are_same(taken, bridge.action_spec()):
                action = codecs.actions
        raw = RawForms(observation, action, [x._codecs for x in observers])
        return cls(*_describe(shown)[:2], mask_form(shown), raw)

    def stored(self) -> Data | None:
        """Gives them as JSON data, as far as that can hold them."""
        data: Data | None = None
        with suppress(NotData):
            data = {
                "observation": store_leaves(self.observation),
                "action": store_leaves(self.action),
            }
            data |= {"mask_form": self.mask_form, "raw": None}
            if raw := self.raw:
                added = [{key: store_codec(x) for key, x in each.items()} for each in raw.added]
                data["raw"] = [store_codec(raw.observation), store_codec(raw.action), added]
        return data

    @classmethod
    def read(cls, data: Data) -> Spaces:
        """Undoes `stored`."""
        raw = None
        if data["raw"] is not None:
            observation, action, layers = data["raw"]
            added = [{key: read_codec(x) for key, x in each.items()} for each in layers]
            raw = RawForms(read_codec(observation), read_codec(action), added)
        leaves = read_leaves(data["observation"]), read_leaves(data["action"])
        return cls(*leaves, data["mask_form"], raw)

    def attachers(self) -> list[InfoAttacher]:
        """Makes what moves the info or a mask beside a raw observation, innermost first."""
        mask = Mask.of(self.action, self.mask_form)
        return [InfoAttacher(codecs, mask) for codecs in (self.raw.added if self.raw else ())]

    def leaves(self) -> list[Leaf]:
        """Lists the observation's leaves, and then the action's."""
        return nest.leaves((self.observation, self.action))

    def difference(self, other: Spaces) -> str | None:
        """Says how other spaces differ from these, if they do."""
        paths, found = ([leaf.path for leaf in x.leaves()] for x in (self, other))
        if paths != found:
            return f"expected the leaves {', '.join(paths)}, found {', '.join(found)}"
        for ours, theirs in zip(self.leaves(), other.leaves(), strict=True):
            words = [f"{outline(x)} (a {x.kind})" for x in (ours, theirs)]
            if words[0] != words[1]:
                return f"expected {ours.path} to be {words[0]}, found {words[1]}"
            if (differs := np.asarray((ours.low != theirs.low) | (ours.high != theirs.high))).any():
                at = first_index(differs)
                words = [f"[{x.low[at]!s}, {x.high[at]!s}]" for x in (ours, theirs)]
                return f"expected {ours.path}{list(at)} to be in {words[0]}, found {words[1]}"
        if {self.mask_form, other.mask_form} == {"parts", "joint"}:
            return f"expected a mask of the form {self.mask_form!r}, found {other.mask_form!r}"
        sets, others = (character_sets(x.stored()) for x in (self, other))
        for path, text in sets.items():
            if others.get(path, text) != text:
                return f"expected {path} to have the characters {text!r}, found {others[path]!r}"
        return None


def _are_same(*specs: Nest) -> bool:
    first, second = (signature(nest.leaves(nest.describe_specs(x, ""))) for x in specs)
    return first == second


class StandIn(PyEnvironment):
    """Has the specs of a run's env, which is all that its agent and its exports need."""

    batched, batch_size = True, 1

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self.spaces, self._description = spaces, Description(spaces.observation, spaces.mask_form)

    def observation_spec(self) -> Nest:
        return specs_of(self.spaces.observation)

    def action_spec(self) -> Nest:
        return specs_of(self.spaces.action)

    def _reset(self) -> NoReturn:
        raise RuntimeError(
            "A loaded run's env has only specs. To step one, pass a batch to its for_evaluation()."
        )

    def _step(self, action: Nest) -> NoReturn:
        self._reset()
