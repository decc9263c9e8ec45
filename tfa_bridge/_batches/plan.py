"""How `load_batch` makes an env, in the caller's process and in a worker alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._episodes.codecs import Codecs, differing_path
from .._episodes.options import EnvOptions
from .._sources.gym_wrappers import apply_gym_wrappers
from .._sources.layers import layers


@dataclass(frozen=True)
class EnvPlan:
    """All that it takes to make one env of a batch."""

    factory: Callable[[], Any]
    wrappers: Sequence[Callable[[Any], Any]]
    options: EnvOptions

    def make(self) -> tuple[Any, Any]:
        """Makes the env, and gives it with and without its `gym_env_wrappers`."""
        wrapped = self.factory()
        return apply_gym_wrappers(wrapped, self.wrappers), wrapped


def require_distinct(first: Any, second: Any) -> None:
    """Refuses two lanes that share an env or a wrapper."""
    if {id(layer) for layer in layers(first)} & {id(layer) for layer in layers(second)}:
        raise ValueError(
            "load_batch: expected a new env from each call of the factory, found the same instance "
            "twice, shared by the lanes. Make it inside the factory: lambda: MyEnv()."
        )


def require_same_spaces(first: Codecs, other: Codecs, lane: int, first_lane: int = 0) -> None:
    """Refuses a lane whose spaces differ from the first one's."""
    if (path := differing_path(first, other)) is not None:
        raise ValueError(
            f"lane {lane}, {path}: expected the shape, dtype and bounds of lane {first_lane}, "
            "found others. Give all lanes the same spaces."
        )
