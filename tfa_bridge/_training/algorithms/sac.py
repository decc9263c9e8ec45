"""Soft actor-critic."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from .. import dense
from ..exploration import Noise
from ..steps import Arrays
from .control import Control

if TYPE_CHECKING:
    from tf_agents.agents import TFAgent

    from .parts import Parts

FIRST_TEMPERATURE = 0.1


@dataclass(frozen=True, kw_only=True)
class SAC(Control):
    """SAC's settings."""

    def build(self, parts: Parts) -> TFAgent:
        from tf_agents.agents import SacAgent

        return SacAgent(*parts.specs, **self.arguments(parts))

    def arguments(self, parts: Parts) -> dict[str, object]:
        """Gives the keywords that SAC and CQL's form of it take."""
        from tf_agents.agents.sac import sac_agent, tanh_normal_projection_network
        from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork

        projection = partial(
            tanh_normal_projection_network.TanhNormalProjectionNetwork,
            std_transform=sac_agent.std_clip_transform,
        )
        return {
            "actor_network": parts.actor(
                ActorDistributionNetwork, continuous_projection_net=projection
            ),
            "initial_log_alpha": np.log(FIRST_TEMPERATURE),
            "alpha_optimizer": parts.optimizer(),
            # The usual target is for actions from -1 to 1, and stock's entropy is in env units.
            "target_entropy": float(np.sum(np.log(dense.Range(parts.action).half) - 1)),
            **super().arguments(parts),
        }

    def twin(self, parts: Parts) -> dense.Twin:
        bounds = dense.Range(parts.action)
        size = len(bounds.half)

        def head(
            weights: Arrays, features: np.ndarray, mask: np.ndarray | None, noise: Noise | None
        ) -> tuple[Arrays, Arrays]:
            outputs = dense.outputs(weights, features)
            mean, log_deviation = outputs[:, :size], outputs[:, size:].clip(-20, 2)
            drawn = mean + np.exp(log_deviation) * noise.normal(size) if noise else mean
            return [bounds.clipped(bounds.squashed(drawn))], []

        return parts.defaults["actor"].variables, head
