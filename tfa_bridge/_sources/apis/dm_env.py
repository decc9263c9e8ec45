"""DeepMind's dm_env, which TF-Agents' time steps were modelled on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..layers import inherits
from .time_steps import PyEnvironmentSource


class DmEnvSource(PyEnvironmentSource):
    """A dm_env, which differs from a PyEnvironment in its specs and in the step after LAST."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.abilities = replace(
            self.abilities, api="dm_env", takes_seed=hasattr(env, "seed"), restarts_itself=False
        )

    @staticmethod
    def accepts(env: object) -> bool:
        return inherits(env, "dm_env", "Environment")

    def _spec(self, name: str) -> Any:
        return getattr(self.env, f"{name}_spec")()

    def render(self, mode: str, keywords: Mapping[str, Any] | None) -> Any:
        if hasattr(self.env, "physics"):  # dm_control
            return self.env.physics.render(**(keywords or {}))
        raise NotImplementedError(f"render: {self.name} is a dm_env, whose API has no frames.")
