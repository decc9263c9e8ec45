"""Each stock agent with its stock networks, kept small. This loads TensorFlow."""

import numpy as np

from tfa_bridge import mask_splitter, with_preprocessing

import tensorflow as tf
from tf_agents import agents
from tf_agents.agents.ddpg import (
    actor_network,
    actor_rnn_network,
    critic_network,
    critic_rnn_network,
)
from tf_agents.agents.sac import tanh_normal_projection_network
from tf_agents.drivers import dynamic_step_driver
from tf_agents.networks import (
    actor_distribution_network,
    actor_distribution_rnn_network,
    categorical_q_network,
    mask_splitter_network,
    q_network,
    q_rnn_network,
    value_network,
    value_rnn_network,
)
from tf_agents.replay_buffers import tf_uniform_replay_buffer

SMALL = {"fc_layer_params": (8,)}


def build_agent(name, tf_env, splitter=None):
    time_steps, actions = tf_env.time_step_spec(), tf_env.action_spec()
    observations = splitter(time_steps.observation)[0] if splitter else time_steps.observation
    masks = {"observation_and_action_constraint_splitter": splitter}

    def adam():
        return tf.keras.optimizers.Adam(1e-2)

    def actor(**options):
        return actor_distribution_network.ActorDistributionNetwork(
            observations, actions, **SMALL, **options
        )

    def critic():
        return critic_network.CriticNetwork((observations, actions), joint_fc_layer_params=(8,))

    if name == "dqn":
        network = q_network.QNetwork(observations, actions, **SMALL)
        return agents.DqnAgent(time_steps, actions, network, adam(), **masks)
    if name == "c51":
        network = categorical_q_network.CategoricalQNetwork(observations, actions, 5, **SMALL)
        return agents.CategoricalDqnAgent(time_steps, actions, network, adam(), **masks)
    if name == "ppo":
        values = value_network.ValueNetwork(observations, **SMALL)
        return agents.PPOClipAgent(time_steps, actions, adam(), actor(), values, num_epochs=1)
    if name == "reinforce":
        return agents.ReinforceAgent(time_steps, actions, actor(), adam())
    if name == "sac":
        squashed = actor(
            continuous_projection_net=tanh_normal_projection_network.TanhNormalProjectionNetwork
        )
        return agents.SacAgent(time_steps, actions, critic(), squashed, adam(), adam(), adam())
    deterministic = actor_network.ActorNetwork(observations, actions, **SMALL)
    kind = agents.Td3Agent if name == "td3" else agents.DdpgAgent
    return kind(time_steps, actions, deterministic, critic(), adam(), adam())


def build_with_inputs(name, tf_env, *, recurrent=False, masked=False):
    """As docs/agents.md says to build each agent on `network_inputs`."""
    time_steps, actions = tf_env.time_step_spec(), tf_env.action_spec()
    seen = mask_splitter(time_steps.observation)[0] if masked else time_steps.observation
    lstm = {"lstm_size": (4,), "output_fc_layer_params": ()}
    small = {**lstm, "input_fc_layer_params": (8,)} if recurrent else SMALL

    def make(kind, *specs, **options):
        return kind(*specs, **options, **tf_env.network_inputs())

    def adam():
        return tf.keras.optimizers.Adam(1e-2)

    def split(network, **options):
        if not masked:
            return network
        return mask_splitter_network.MaskSplitterNetwork(mask_splitter, network, **options)

    def actor(**options):
        kind = actor_distribution_network.ActorDistributionNetwork
        if recurrent:
            kind = actor_distribution_rnn_network.ActorDistributionRnnNetwork
        kind = with_preprocessing(kind) if masked else kind
        return split(make(kind, seen, actions, **small, **options), passthrough_mask=True)

    def critic():
        kind = critic_rnn_network.CriticRnnNetwork if recurrent else critic_network.CriticNetwork
        options = lstm if recurrent else {}
        return make(
            with_preprocessing(kind), (seen, actions), joint_fc_layer_params=(8,), **options
        )

    masks = {"observation_and_action_constraint_splitter": mask_splitter if masked else None}
    if name == "dqn":
        kind = q_rnn_network.QRnnNetwork if recurrent else q_network.QNetwork
        network = make(kind, seen, actions, **small)
        return agents.DqnAgent(time_steps, actions, network, adam(), **masks)
    if name == "c51":
        network = make(categorical_q_network.CategoricalQNetwork, seen, actions, 5, **small)
        return agents.CategoricalDqnAgent(time_steps, actions, network, adam(), **masks)
    if name in ("ppo", "reinforce"):
        kind = value_rnn_network.ValueRnnNetwork if recurrent else value_network.ValueNetwork
        values = split(make(kind, seen, **small))
        if name == "reinforce":
            return agents.ReinforceAgent(time_steps, actions, actor(), adam(), values)
        return agents.PPOClipAgent(time_steps, actions, adam(), actor(), values, num_epochs=1)
    if name == "sac":
        squashed = actor(
            continuous_projection_net=tanh_normal_projection_network.TanhNormalProjectionNetwork
        )
        return agents.SacAgent(time_steps, actions, critic(), squashed, adam(), adam(), adam())
    kind = actor_rnn_network.ActorRnnNetwork if recurrent else actor_network.ActorNetwork
    deterministic = make(with_preprocessing(kind), seen, actions, **small)
    kind = agents.Td3Agent if name == "td3" else agents.DdpgAgent
    return kind(time_steps, actions, deterministic, critic(), adam(), adam())


def collect(tf_env, policy, steps):
    buffer = tf_uniform_replay_buffer.TFUniformReplayBuffer(
        policy.trajectory_spec, tf_env.batch_size, 200
    )
    dynamic_step_driver.DynamicStepDriver(tf_env, policy, [buffer.add_batch], num_steps=steps).run()
    return buffer


def assert_trains(agent, tf_env):
    agent.initialize()
    buffer = collect(tf_env, agent.collect_policy, 7 * tf_env.batch_size)
    before = [v.numpy() for v in agent.policy.trainable_variables]
    for _ in range(2):
        if agent.train_sequence_length:
            experience, _ = buffer.get_next(8, agent.train_sequence_length)
        else:
            experience = buffer.gather_all()
        assert np.isfinite(agent.train(experience).loss)
    after = [v.numpy() for v in agent.policy.trainable_variables]
    assert all(np.isfinite(weights).all() for weights in after)
    assert any((old != new).any() for old, new in zip(before, after, strict=True))
