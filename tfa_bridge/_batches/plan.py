"""How `load_batch` makes an env, in the caller's process and in a worker alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from .._episodes.codecs import Codecs, differing_path
from .._episodes.options import EnvOptions
from .._sources.gym_wrappers import apply_gym_wrappers
from .._sources.layers import layers
from .inheritance import Inheritance


@dataclass(frozen=True)
class EnvPlan:
    factory: Callable[[], Any]
    wrappers: Sequence[Callable[[Any], Any]]
    options: EnvOptions
    inheritance: Inheritance | None = None  # for a worker

    def make(self) -> tuple[Any, Any]:
        """The env, and the same env without the wrappers."""
        with self.inheritance.applied(self.factory) if self.inheritance else nullcontext():
            wrapped = self.factory()
            return apply_gym_wrappers(wrapped, self.wrappers), wrapped


def require_distinct(first: Any, second: Any) -> None:
    if {id(layer) for layer in layers(first)} & {id(layer) for layer in layers(second)}:
        raise SharedInstanceError(
            "load_batch: expected a new env from each call of the factory, found the same instance "
            "twice, shared by the lanes. Make it inside the factory: lambda: MyEnv()."
        )


class SharedInstanceError(ValueError):
    pass


class UnequalLanesError(ValueError):
    pass


def require_same_spaces(first: Codecs, other: Codecs, lane: int, first_lane: int = 0) -> None:
    if (path := differing_path(first, other)) is not None:
        raise UnequalLanesError(
            f"lane {lane}, {path}: expected the shape, dtype and bounds of lane {first_lane}, "
            "found others. Give all lanes the same spaces."
        )
