"""Many lanes behind one interface, each going FIRST, MID..., LAST, FIRST. No TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from .._episodes.codecs import Codecs
from .._episodes.opponents import Move, Turn
from .._episodes.options import EnvOptions
from .._sources.apis.petting_zoo import agent_masks
from .._sources.layers import has_mask_method, mask_by_method, set_attribute
from .._spaces import nest
from .._spaces.errors import show, whole_seed

# Outcomes, rewards, observations, and the envs' own discounts where they give any.
Batch = tuple[np.ndarray, Any, Any, np.ndarray | None]
Visitor = Callable[..., Any]  # is called with an env, and then that env's arguments


class RepeatedDeaths(RuntimeError):
    """A worker has been replaced so often that another would not help."""


class Lanes(Protocol):
    """What a batched PyEnvironment needs from its lanes, wherever they run."""

    size: int
    env_count: int  # less than `size` where an env has a lane for each agent
    has_idle_lanes: bool = False
    replaces_workers: bool = False  # where it can; whoever sets this must call `take_lost`
    codecs: Codecs
    gym: Any  # the vector env, the list of envs, or None if they are in workers
    options: EnvOptions  # the first env's

    def reset(self) -> Batch:
        """Starts a new episode in every lane."""

    def decode(self, actions: Any) -> Any:
        """Turns a batch of actions into what `step` takes. No env moves, even if it raises."""

    def step(self, decoded: Any) -> Batch:
        """Steps every lane. One that gave LAST ignores its action, and gives FIRST."""

    def begin_turns(self, decoded: Any) -> list[Turn | None]:
        """In games by turns, starts a `step`, or with None a `reset`. Gives each waiting turn."""
        return []

    def answer_turns(self, moves: Sequence[Move | None]) -> list[Turn | None]:
        """Makes the opponent's moves in the games that wait, and gives the turns that follow."""
        return []

    def take_lost(self) -> np.ndarray | None:
        """Marks the lanes whose last step started a new episode in place of one that was lost."""
        return None

    def seed(self, seeds: list[int] | None) -> None:
        """Gives each env the seed for its next reset."""

    def change_options(self, changes: Mapping[str, Any]) -> None:
        """Changes, in every env, options that are read anew at each use."""

    def get_info(self) -> Any: ...

    def render(self, mode: str) -> Any: ...

    def visit(self, visitor: Visitor, arguments: Sequence[Any]) -> list[Any]:
        """Calls `visitor(env, *arguments[i])` for each env, in the process that has it."""

    def set_attr(self, name: str, values: Sequence[object]) -> None:
        """Gives each env its own value of an attribute."""
        self.visit(set_attribute, [(name, value) for value in values])

    def set_everywhere(self, name: str, value: object) -> None:
        """Does what assigning to an attribute of the batch asks for."""
        self.set_attr(name, [value] * self.env_count)

    def has_mask_method(self) -> bool:
        return any(self.visit(has_mask_method, [()] * self.env_count))

    def masks_by_method(self, wanted: Sequence[bool] | None = None) -> Any:
        """Gives each lane's mask from its env's `action_masks()`. Only `wanted` ones are asked."""
        if self.has_idle_lanes:
            games = self.visit(agent_masks, [()] * self.env_count)
            return [mask for masks in games for mask in masks]
        return self.visit(_mask_if, [(x,) for x in wanted or [True] * self.env_count])

    def close(self) -> None: ...


def _mask_if(env: object, is_wanted: bool) -> Any:
    return mask_by_method(env) if is_wanted else None


def lane_seeds(seed: Any, size: int) -> list[int] | None:
    """Gives each env its seed: `seed + i`, as in Gymnasium, or `seed[i]`."""
    if seed is None:
        return None
    if not nest.is_sequence(seed):
        return [whole_seed(seed) + lane for lane in range(size)]
    if len(seed) != size:
        raise ValueError(f"seed: expected one number, or {size} of them, found {show(seed)}.")
    return [whole_seed(one) for one in seed]
