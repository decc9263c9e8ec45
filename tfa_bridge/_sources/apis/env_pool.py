"""EnvPool, in its synchronous mode."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import Abilities, Autoreset, UnfitEnvError
from ..layers import inherits, innermost
from .vector import VectorSource


class EnvPoolSource(VectorSource):
    """An EnvPool whose every step answers for all of its lanes."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.abilities = Abilities(
            "vector", takes_seed=self.is_bare, takes_options=False, autoreset=Autoreset.NEXT_STEP
        )
        self._given = env
        if inherits(self.base, "dm_env", "Environment"):
            raise UnfitEnvError(
                f"{self.name} is EnvPool's dm_env form, whose time steps the bridge does not read",
                "Make it with envpool.make_gymnasium(...), with the same arguments.",
            )
        if self.base.config.get("max_num_players", 1) != 1:
            raise UnfitEnvError(
                f"{self.name} has several players in an env, so its rows are not lanes",
                "Make it with max_num_players=1.",
            )

    @staticmethod
    def accepts(env: object) -> bool:
        is_vector = hasattr(env, "all_env_ids") or hasattr(env, "num_envs")
        return is_vector and hasattr(innermost(env), "all_env_ids")

    def seeded_reset(self, seed: int | list[int], keywords: Mapping[str, object]) -> Any:
        """Goes on with a new pool of the same settings, since a pool is seeded when it is made."""
        seeds = range(seed, seed + self.size) if isinstance(seed, int) else seed
        old = self.env
        config = old.spec.config._replace(env_seed=[each % (2**31 - 1) for each in seeds])
        self.env = self.base = type(old)(type(old.spec)(config))
        vars(self.env).update({k: v for k, v in vars(old).items() if k.startswith("_render")})
        if old is not self._given:
            old.close()
        return self.env.reset()

    def close(self) -> None:
        self.env.close()
        self._given.close()

    def step(self, action: Any) -> Any:
        return self.env.step(action)

    def lane_reset_obstacle(self) -> str | None:
        if self.is_bare:
            return None
        return f"cannot reset one lane alone under {type(self.env).__name__}, which takes no ids"

    def reset_lanes(self, lanes: np.ndarray, options: Any) -> Any:
        return self.env.reset(np.flatnonzero(lanes).astype(np.int32))

    def replay_code(self, options: str | None) -> tuple[list[str], list[str]]:
        config = "env.spec.config._replace(env_seed=[], seed={seed})"
        anew = [f"env = type(env)(type(env.spec)({config}))"] * self.is_bare
        return [*anew, "result = env.reset()"], ["result = env.step(action)"]

    def render(self, mode: str, keywords: Mapping[str, Any] | None) -> Any:
        return self.base.render(env_ids=self.base.all_env_ids, **(keywords or {}))
