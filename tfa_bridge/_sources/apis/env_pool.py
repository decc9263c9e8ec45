"""EnvPool, in its synchronous mode."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._spaces.errors import warn
from .. import Abilities, Autoreset, UnfitEnvError
from ..layers import inherits, innermost
from .vector import VectorSource


class EnvPoolSource(VectorSource):
    """An EnvPool whose every step answers for all of its lanes."""

    abilities = Abilities(
        "vector", takes_seed=False, takes_options=False, autoreset=Autoreset.NEXT_STEP
    )

    def __init__(self, env: Any) -> None:
        super().__init__(env)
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
        warn("seed: EnvPool takes its seed when it is made. Pass seed= to envpool.make.")
        return self.env.reset(**keywords)

    def step(self, action: Any) -> Any:
        return self.env.step(action)

    def lane_reset_obstacle(self) -> str | None:
        if self.is_bare:
            return None
        return f"cannot reset one lane alone under {type(self.env).__name__}, which takes no ids"

    def reset_lanes(self, lanes: np.ndarray, options: Any) -> Any:
        return self.env.reset(np.flatnonzero(lanes).astype(np.int32))

    def render(self, mode: str, keywords: Mapping[str, Any] | None) -> Any:
        return self.base.render(env_ids=self.base.all_env_ids, **(keywords or {}))
