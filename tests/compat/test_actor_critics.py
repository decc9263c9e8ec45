"""Stock TD3, SAC and DDPG under the repairs, in a user's own loop."""

import numpy as np
import pytest

import tfa_bridge  # noqa: F401

import tensorflow as tf
from tf_agents import agents, networks
from tf_agents.policies import PolicySaver
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import restart, time_step_spec, transition

SEEN, TAKEN = tf.TensorSpec([1]), BoundedTensorSpec([1], tf.float32, -1, 1)
layers = tf.keras.layers


def actor(action=0.0):
    bias = tf.keras.initializers.Constant(action)
    dense = layers.Dense(1, kernel_initializer="zeros", bias_initializer=bias)
    return networks.Sequential([dense], input_spec=SEEN)


def critic(initializer="glorot_uniform"):
    dense = layers.Dense(1, kernel_initializer=initializer)
    stack = [layers.Concatenate(), dense, layers.Reshape([])]
    return networks.Sequential(stack, input_spec=(SEEN, TAKEN))


def agent_of(kind, actor_network, critic_network, **options):
    still = tf.keras.optimizers.legacy.SGD(0.0)
    if kind is agents.SacAgent:
        actor_network = networks.actor_distribution_network.ActorDistributionNetwork(SEEN, TAKEN)
        options["alpha_optimizer"] = still
    return kind(
        time_step_spec(SEEN),
        TAKEN,
        actor_network=actor_network,
        critic_network=critic_network,
        actor_optimizer=still,
        critic_optimizer=still,
        **options,
    )


def noises(policy, lanes=2000):
    steps = restart(tf.zeros([lanes, 1]), lanes)
    return [policy.action(steps).action.numpy().ravel() for _ in range(2)]


def test_td3_draws_noise_for_each_lane():
    agent = agent_of(agents.Td3Agent, actor(), critic(), exploration_noise_std=0.1)
    assert noises(agent.collect_policy)[0].std() == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize("is_saved", [False, True])
def test_ddpg_keeps_a_process_for_each_lane(is_saved, tmp_path):
    policy = agent_of(
        agents.DdpgAgent, actor(), critic(), ou_stddev=0.1, ou_damping=0.25
    ).collect_policy
    if is_saved:
        PolicySaver(policy).save(str(tmp_path))
        policy = tf.saved_model.load(str(tmp_path))
    first, second = noises(policy)
    assert (first.std(), (second - 0.75 * first).std()) == pytest.approx((0.1, 0.1), rel=0.1)
    assert len(set(noises(policy, lanes=3)[0])) == 3


def test_td3s_target_action_stays_in_bounds():
    # The value is the action itself. At the bound, half of the noise would point outside.
    agent = agent_of(agents.Td3Agent, actor(1.0), critic("ones"), target_policy_noise=100.0)
    agent.initialize()
    targets, zeros = [], tf.zeros([200, 1])
    agent._td_errors_loss_fn = lambda target, value: targets.append(target) or value
    agent.critic_loss(restart(zeros, 200), zeros, transition(zeros, zeros[:, 0]))
    assert (np.min(targets[0]), np.max(targets[0])) == (0.5, 1)


@pytest.mark.parametrize("kind", [agents.SacAgent, agents.Td3Agent])
@pytest.mark.parametrize("seed", [None, 3])
def test_the_second_critic_is_drawn_anew_by_its_own_initialiser(kind, seed):
    agent = agent_of(kind, actor(), critic(tf.keras.initializers.RandomUniform(5, 6, seed)))
    first, second = (
        x.variables[0].numpy() for x in (agent._critic_network_1, agent._critic_network_2)
    )
    assert (first != second).all() and (abs(second - 5.5) <= 0.5).all()


def test_a_critic_that_has_been_trained_is_copied_as_it_is():
    trained = critic()
    trained.create_variables()
    trained.variables[1].assign([0.3])
    copy = agent_of(agents.Td3Agent, actor(), trained)._critic_network_2
    np.testing.assert_array_equal(copy.variables[0], trained.variables[0])
