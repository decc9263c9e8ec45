"""Soft actor-critic."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from .control import Control

if TYPE_CHECKING:
    from tf_agents.agents import TFAgent

    from .parts import Parts


@dataclass(frozen=True, kw_only=True)
class SAC(Control):
    """SAC's settings."""

    def build(self, parts: Parts) -> TFAgent:
        import numpy as np

        from tf_agents.agents.sac import sac_agent, tanh_normal_projection_network
        from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork

        from .parts import half_range

        projection = partial(
            tanh_normal_projection_network.TanhNormalProjectionNetwork,
            std_transform=sac_agent.std_clip_transform,
        )
        return sac_agent.SacAgent(
            *parts.specs,
            actor_network=parts.actor(
                ActorDistributionNetwork,
                fc_layer_params=self.layers,
                continuous_projection_net=projection,
            ),
            alpha_optimizer=parts.optimizer(),
            # The usual target is for actions from -1 to 1, and stock's entropy is in env units.
            target_entropy=float(np.sum(np.log(half_range(parts.action)) - 1)),
            **self.arguments(parts),
        )
