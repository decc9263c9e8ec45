"""How `load_batch` makes a lane, in the caller's process and in a worker alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._episodes.codecs import Codecs
from .._episodes.lane import Lane
from .._episodes.options import EnvOptions
from .._sources.gym_wrappers import apply_gym_wrappers
from .._sources.layers import layers
from .._sources.opening import open_single_source
from .._spaces import nest
from .._spaces.describe import signature


@dataclass(frozen=True)
class LanePlan:
    factory: Callable[[], Any]
    wrappers: Sequence[Callable[[Any], Any]]
    options: EnvOptions

    def make_lane(self) -> Lane:
        wrapped = self.factory()
        env = apply_gym_wrappers(wrapped, self.wrappers)
        return Lane(open_single_source(env), self.options, wrapped)


def require_distinct(first: Any, second: Any) -> None:
    if {id(layer) for layer in layers(first)} & {id(layer) for layer in layers(second)}:
        raise ValueError(
            "load_batch: expected a new env from each call of the factory, found the same instance "
            "twice, shared by the lanes. Make it inside the factory: lambda: MyEnv()."
        )


def require_same_spaces(first: Codecs, other: Codecs, lane: int) -> None:
    def spaces(codecs: Codecs) -> list[tuple[Any, ...]]:
        parts = codecs.observation_structure, codecs.actions.structure, codecs.rewards.structure
        return signature(nest.leaves(parts))

    expected, found = spaces(first), spaces(other)
    if expected != found:
        path = next(leaf[0] for leaf in expected + found if (leaf in expected) != (leaf in found))
        raise ValueError(
            f"lane {lane}, {path}: expected the shape, dtype and bounds of lane 0, found others. "
            "Give all lanes the same spaces."
        )
