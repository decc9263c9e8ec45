"""One lane of `load_batch`. The same code runs in the caller's process and in a worker."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..._episodes.options import EnvOptions
from ..._sources.layers import layers
from ..._spaces import nest
from ..._spaces.describe import signature
from ..calls import FIRST, MID, TRUNCATED
from ..encoded import Codecs, EncodedEnv


@dataclass(frozen=True)
class LanePlan:
    factory: Callable[[], Any]
    wrappers: Sequence[Callable[[Any], Any]]
    options: EnvOptions

    def make_env(self) -> Any:
        env = self.factory()
        for wrapper in self.wrappers:
            env = wrapper(env)
        return env


class Lane(EncodedEnv):
    def __init__(self, env: Any, options: EnvOptions) -> None:
        super().__init__(env, options)
        self._limit = options.max_episode_steps
        self._steps = 0

    def start(self) -> Any:
        self._steps = 0
        return self.reset()

    def advance(self, action: Any) -> tuple[int, Any, Any]:
        if self.done:
            rewards = self.codecs.rewards
            return FIRST, 0.0 if rewards.is_scalar else rewards.zero(), self.start()
        result = self.step(action)
        self._steps += 1
        if self._steps == self._limit and result[0] == MID:
            self.done = True
            return TRUNCATED, result[1], result[2]
        return result

    def seed(self, seed: int | None) -> None:
        self.resets.seed(seed, between_episodes=False)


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
