"""What the stock agents lack for logged episodes. Like `parts`, it needs TensorFlow."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

import tensorflow as tf
from tf_agents import agents
from tf_agents.agents.dqn.dqn_agent import DdqnAgent
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.networks.mask_splitter_network import MaskSplitterNetwork
from tf_agents.networks.network import Network
from tf_agents.policies import TFPolicy
from tf_agents.policies.greedy_policy import GreedyPolicy
from tf_agents.policies.q_policy import QPolicy
from tf_agents.trajectories import TimeStep, Trajectory

from ..._agents import Nest
from ..dense import Range

Splitter: TypeAlias = Callable[[Nest], tuple[Nest, Nest]] | None


def _surprise(network: Network, splitter: Splitter, seen: Nest, action: tf.Tensor) -> tf.Tensor:
    """Gives the log-sum-exp of the allowed actions' outputs, less that of the logged action."""
    seen, mask = splitter(seen) if splitter else (seen, None)
    outputs, _ = network(seen, training=True)
    if mask is not None:
        outputs = tf.where(tf.cast(mask, tf.bool), outputs, outputs.dtype.min)
    return tf.reduce_logsumexp(outputs, -1) - tf.gather(outputs, action, batch_dims=1)


class CloningAgent(agents.BehavioralCloningAgent):
    """Stock's, which here obeys a mask, and weighs each continuous element by its range."""

    def __init__(
        self,
        specs: tuple[TimeStep, Nest],
        network: Network,
        optimizer: object,
        splitter: Splitter,
        counter: tf.Variable,
    ) -> None:
        self._actor, self._splitter = network, splitter
        whole = MaskSplitterNetwork(splitter, network) if splitter else network
        super().__init__(*specs, whole, optimizer, loss_fn=self._error, train_step_counter=counter)

    def _setup_as_discrete(
        self, time_step_spec: TimeStep, action_spec: Nest, *_: object
    ) -> tuple[TFPolicy, TFPolicy]:
        self._bc_loss_fn = self._error
        sampling = QPolicy(
            time_step_spec,
            action_spec,
            self._actor,
            observation_and_action_constraint_splitter=self._splitter,
        )
        return GreedyPolicy(sampling), sampling

    def _error(self, steps: Trajectory, training: bool = False) -> tf.Tensor:
        if self.action_spec.dtype.is_integer:
            return _surprise(self._actor, self._splitter, steps.observation, steps.action)
        action, _ = self._actor(steps.observation, step_type=steps.step_type, training=training)
        action = action if tf.is_tensor(action) else action.sample()
        return tf.reduce_mean(((action - steps.action) / Range(self.action_spec).half) ** 2, -1)


class ConservativeDqnAgent(DdqnAgent):
    """Double DQN with the penalty of CQL(H), from Kumar et al., 2020."""

    def __init__(self, *arguments: object, penalty: float, **keywords: object) -> None:
        super().__init__(*arguments, **keywords)
        self._penalty = penalty

    def _loss(self, experience: Trajectory, *arguments: object, **keywords: object) -> LossInfo:
        info = super()._loss(experience, *arguments, **keywords)
        before, taken, _ = self._as_transition(experience)
        splitter = self._observation_and_action_constraint_splitter
        gaps = _surprise(self._q_network, splitter, before.observation, taken.action)
        gaps = tf.where(before.is_last(), 0.0, gaps)
        return info._replace(loss=info.loss + self._penalty * tf.reduce_mean(gaps))


class ConservativeSacAgent(agents.CqlSacAgent):
    """Stock's, with its penalty right for bounds that differ by element."""

    def actor_loss(self, time_steps: TimeStep, actions: Nest, weights: Nest = None) -> tf.Tensor:
        # Stock's own is SAC's but for a phase of cloning, and is a tf.function that keeps a seed.
        return agents.SacAgent.actor_loss(self, time_steps, weights)

    def _sample_and_transpose_actions_and_log_probs(
        self, *arguments: object, **keywords: object
    ) -> tuple[tf.Tensor, tf.Tensor]:
        actions, logs = super()._sample_and_transpose_actions_and_log_probs(*arguments, **keywords)
        return actions, logs + self._excess()

    def _cql_loss(self, *arguments: object, **keywords: object) -> tf.Tensor:
        return super()._cql_loss(*arguments, **keywords) + self._excess()

    def _excess(self) -> float:
        """Stock takes the uniform log density once for each element, where the bounds are arrays.

        With the same excess in the policy's density, the loss is only off by a constant.
        """
        spec = self.action_spec
        stock = -np.sum(np.log(spec.maximum - spec.minimum)) * spec.shape[0]
        return float(stock + np.sum(np.log(2 * Range(spec).half)))
