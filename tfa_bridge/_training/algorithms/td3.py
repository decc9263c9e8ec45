"""Twin delayed DDPG."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..._options import option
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
        from .parts import half_range

        half = half_range(parts.action)
        return Td3Agent(
            *parts.specs,
            parts.actor(with_preprocessing(ActorNetwork), fc_layer_params=self.layers),
            exploration_noise_std=self.noise * half,
            target_policy_noise=0.2 * half,
            target_policy_noise_clip=0.5 * half,
            actor_update_period=2,
            target_update_period=2,
            **self.arguments(parts),
        )
