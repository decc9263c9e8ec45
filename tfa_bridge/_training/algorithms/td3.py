"""Twin delayed DDPG."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..._options import option
from .. import dense
from ..exploration import Noise
from ..steps import Arrays
from .control import Control

if TYPE_CHECKING:
    from tf_agents.agents import TFAgent

    from .parts import Parts


@dataclass(frozen=True, kw_only=True)
class TD3(Control):
    """TD3's settings."""

    noise: float = option(0.1, "Exploration, in halves of the action's range.", least=0, most=100)

    def build(self, parts: Parts) -> TFAgent:
        from tf_agents.agents import Td3Agent
        from tf_agents.agents.ddpg.actor_network import ActorNetwork

        from ..._agents import with_preprocessing

        half = dense.Range(parts.action).half
        return Td3Agent(
            *parts.specs,
            parts.actor(with_preprocessing(ActorNetwork)),
            exploration_noise_std=self.noise * half,
            target_policy_noise=0.2 * half,
            target_policy_noise_clip=0.5 * half,
            actor_update_period=2,
            target_update_period=2,
            **self.arguments(parts),
        )

    def twin(self, parts: Parts) -> dense.Twin:
        bounds = dense.Range(parts.action)
        deviation = self.noise * bounds.half

        def head(
            weights: Arrays, features: np.ndarray, mask: np.ndarray | None, noise: Noise | None
        ) -> tuple[Arrays, Arrays]:
            mean = bounds.squashed(dense.outputs(weights, features))
            drawn = mean + deviation * noise.normal(len(deviation)) if noise else mean
            return [bounds.clipped(drawn)], []

        return parts.defaults["actor"].variables, head
