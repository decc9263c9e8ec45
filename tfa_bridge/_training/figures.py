"""Figures that show why an agent fails to learn, measured on one batch."""

import tensorflow as tf
from tf_agents import agents
from tf_agents.agents.ppo import ppo_utils
from tf_agents.networks.network import DistributionNetwork
from tf_agents.trajectories import TimeStep, Trajectory
from tf_agents.utils import common

_OF_PPO = ("entropy", "kl_divergence", "clip_fraction", "explained_variance")
IN_REWARD_UNITS = ("mean_q", "temperature")
ALL = (*_OF_PPO, *IN_REWARD_UNITS, "epsilon")


def names(agent: agents.TFAgent) -> list[str]:
    """Lists the figures that an agent has."""
    if isinstance(agent, agents.PPOAgent):
        return [*_OF_PPO]
    if isinstance(agent, agents.SacAgent):
        return ["mean_q", "temperature"]
    return (
        ["mean_q"]
        if isinstance(agent, (agents.DqnAgent, agents.Td3Agent, agents.DdpgAgent))
        else []
    )


def measure(agent: agents.TFAgent, steps: Trajectory) -> list[tf.Tensor]:
    """Gives those figures in a graph. Each is a mean over the steps of episodes."""
    if not names(agent):
        return []
    if not isinstance(agent, agents.PPOAgent) and agent.train_sequence_length:
        steps = tf.nest.map_structure(lambda x: x[:, 0], steps)
    seen = TimeStep(steps.step_type, steps.reward, steps.discount, steps.observation)
    state = agent.collect_policy.get_initial_state(steps.step_type.shape[0])

    def mean(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.boolean_mask(tf.cast(values, tf.float32), ~steps.is_boundary()))

    if isinstance(agent, agents.DqnAgent):
        values = agent.policy.wrapped_policy.distribution(seen, state).action.logits
        return [mean(tf.gather(values, steps.action, batch_dims=steps.action.shape.rank))]
    if not isinstance(agent, agents.PPOAgent):
        critic = (
            agent._critic_network if hasattr(agent, "_critic_network") else agent._critic_network_1
        )
        values, _ = critic((steps.observation, steps.action), step_type=steps.step_type)
        return [
            mean(values),
            *([tf.exp(agent._log_alpha)] if "temperature" in names(agent) else []),
        ]

    info = (
        steps.policy_info if "return" in steps.policy_info else agent._preprocess(steps).policy_info
    )
    now = agent.collect_policy.distribution(seen, state).action
    is_legacy = isinstance(agent.actor_net, DistributionNetwork)
    then = ppo_utils.distribution_from_spec(
        agent._action_distribution_spec, info["dist_params"], legacy_distribution_network=is_legacy
    )
    new, old = (common.log_probability(x, steps.action, agent.action_spec) for x in (now, then))
    entropy, change = common.entropy(now, agent.action_spec, 2), tf.math.expm1(new - old)
    returns, errors = info["return"], info["return"] - info["value_prediction"]
    spread, unexplained = (mean((x - mean(x)) ** 2) for x in (returns, errors))
    return [
        mean(-new if entropy is None else entropy),
        mean(change - (new - old)),  # Schulman's estimate, which is never negative
        mean(abs(change) > (agent._importance_ratio_clipping or float("inf"))),
        tf.where(spread > 0, 1 - unexplained / spread, float("nan")),
    ]
