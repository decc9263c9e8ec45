"""PPO, with a clipped ratio and generalised advantage estimation."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..._options import option
from .. import dense
from ..exploration import Noise, UntilFound
from ..steps import Arrays
from .base import HUGE, TINY, Remembering, Task, Watcher

if TYPE_CHECKING:
    from tf_agents.agents import TFAgent

    from .parts import Parts

# An action's deviation is so many halves of its range, times e to a weight. Stored runs rely on it.
_DEVIATION = 0.6
_SHORT_RUN = 250_000  # steps


@dataclass(frozen=True, kw_only=True)
class PPO(Remembering):
    """PPO's settings."""

    rollout: int = option(256, "The steps of each lane between two rounds of training.", least=1)
    epochs: int = option(10, "The passes over a rollout.", least=1, most=10_000)
    gae_lambda: float = option(0.95, "The lambda of the advantages.", least=0, most=1)
    clip: float = option(0.2, "How far the policy's ratio may move from 1.", least=1e-6, most=HUGE)
    entropy: float = option(0.01, "The weight of the bonus for exploring.", least=0, most=HUGE)
    max_gradient_norm: float = option(0.5, "Longer gradients are shortened.", least=TINY, most=HUGE)

    @classmethod
    def defaults(cls, task: Task) -> dict[str, object]:
        # A long run has the time for smaller steps, which are steadier.
        share = float(np.clip((_SHORT_RUN / task.steps) ** 0.5, 0.3, 1))
        # A game has more lanes. Both sides must keep trying moves, or they settle on one line.
        for_turns = {"rollout": 64, "entropy": round(0.4 * share, 2)}
        defaults = super().defaults(task)
        return {
            **(for_turns if task.has_turns else {}),
            "learning_rate": round((2e-3 if task.has_turns else 1e-3) * share, 4),
            **defaults,
            **({"epochs": 4} if task.has_images or defaults.get("board_window") else {}),
            # The bonus would widen the noise for ever, and the greedy action would go untried.
            **({"entropy": 0.0} if task.is_continuous else {}),
        }

    def build(self, parts: Parts) -> TFAgent:
        import tensorflow as tf
        from tf_agents import agents, networks

        from ..._agents import obeying_mask

        def projection(spec: tf.TensorSpec) -> networks.Network:
            unit = _DEVIATION * dense.Range(spec).half
            return networks.normal_projection_network.NormalProjectionNetwork(
                spec,
                init_means_output_factor=0.01,
                std_bias_initializer_value=-np.log(_DEVIATION),  # it starts at half the range
                std_transform=lambda x: unit * tf.exp(x),
            )

        default = networks.actor_distribution_network.ActorDistributionNetwork
        default = partial(default, continuous_projection_net=projection)
        actor = parts.actor(default, activation_fn=tf.tanh)
        value = parts.network("critic", networks.value_network.ValueNetwork, activation_fn=tf.tanh)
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

    def watchers(self, agent: TFAgent, parts: Parts, noise: Noise) -> list[Watcher]:
        # PPO's gradient is right only for fresh noise, but with nothing found it has none at all.
        return [UntilFound(noise)]

    def twin(self, parts: Parts) -> dense.Twin:
        import tensorflow as tf

        actor, critic = parts.defaults["actor"], parts.defaults["critic"]
        specs = tf.nest.flatten(parts.action)
        ranges = [None if spec.dtype.is_integer else dense.Range(spec) for spec in specs]
        ends = [x.variables for x in tf.nest.flatten(actor._projection_networks)]
        body, dtypes = actor._encoder.variables, [spec.dtype.as_numpy_dtype for spec in specs]

        def head(
            weights: Arrays, features: np.ndarray, mask: np.ndarray | None, noise: Noise | None
        ) -> tuple[Arrays, Arrays]:
            hidden, rest = (
                dense.hidden(weights[: len(body)], features, np.tanh),
                weights[len(body) :],
            )
            action, info, start = [], [], 0
            for part, bounds in enumerate(ranges):
                outputs, rest = hidden.dot(rest[0]) + rest[1], rest[2:]
                width = outputs.shape[1]
                if bounds:
                    mean = bounds.squashed(outputs)
                    deviation = _DEVIATION * bounds.half * np.exp(rest.pop(0)) + 0 * mean
                    action.append(mean + deviation * noise.normal(width, part) if noise else mean)
                    info += [mean, deviation]
                    continue
                allowed = None if mask is None else mask[:, start : (start := start + width)]
                drawn = outputs + noise.gumbel(width, part) if noise else outputs
                action.append(dense.best(drawn, allowed).astype(dtypes[part], copy=False))
                info.append(
                    outputs if allowed is None else np.where(allowed, outputs, dense.FORBIDDEN)
                )
            return action, [*info, dense.outputs(rest, features, np.tanh)[:, 0]] if noise else []

        return [*body, *(x for end in ends for x in end), *critic.variables], head
