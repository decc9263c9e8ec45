"""PPO, with a clipped ratio and generalised advantage estimation."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from ..._options import option
from .base import HUGE, TINY, Algorithm, Task

if TYPE_CHECKING:
    from tf_agents.agents import TFAgent

    from .parts import Parts


@dataclass(frozen=True, kw_only=True)
class PPO(Algorithm):
    """PPO's settings."""

    rollout: int = option(256, "The steps of each lane between two rounds of training.", least=1)
    epochs: int = option(10, "The passes over a rollout.", least=1, most=10_000)
    gae_lambda: float = option(0.95, "The lambda of the advantages.", least=0, most=1)
    clip: float = option(0.2, "How far the policy's ratio may move from 1.", least=1e-6, most=HUGE)
    entropy: float = option(0.01, "The weight of the bonus for exploring.", least=0, most=HUGE)
    max_gradient_norm: float = option(0.5, "Longer gradients are shortened.", least=TINY, most=HUGE)

    @classmethod
    def defaults(cls, task: Task) -> dict[str, object]:
        return super().defaults(task) | ({"epochs": 4} if task.has_images else {})

    def build(self, parts: Parts) -> TFAgent:
        import tensorflow as tf
        from tf_agents import agents, networks

        from ..._agents import obeying_mask
        from .parts import half_range

        def projection(spec: tf.TensorSpec) -> networks.Network:
            half = half_range(spec)
            return networks.normal_projection_network.NormalProjectionNetwork(
                spec, init_means_output_factor=0.01, std_transform=lambda x: 0.6 * half * tf.exp(x)
            )

        shared = {"fc_layer_params": self.layers, "activation_fn": tf.tanh}
        default = networks.actor_distribution_network.ActorDistributionNetwork
        actor = parts.actor(default, continuous_projection_net=projection, **shared)
        critic = partial(networks.value_network.ValueNetwork, parts.seen, **shared)
        value = parts.network("critic", critic)
        if parts.splitter:
            actor = obeying_mask(actor)
            value = networks.mask_splitter_network.MaskSplitterNetwork(parts.splitter, value)
        return agents.PPOClipAgent(
            *parts.specs,
            parts.optimizer(),
            actor,
            value,
            importance_ratio_clipping=self.clip,
            lambda_value=self.gae_lambda,
            discount_factor=self.gamma,
            entropy_regularization=self.entropy,
            gradient_clipping=self.max_gradient_norm,
            num_epochs=1,  # each update gets one minibatch
            use_gae=True,
            use_td_lambda_return=True,
            normalize_rewards=False,
            normalize_observations=False,
            compute_value_and_advantage_in_train=False,
            update_normalizers_in_train=False,
            train_step_counter=parts.counter,
        )
