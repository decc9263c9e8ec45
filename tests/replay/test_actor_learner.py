"""TF-Agents' Actor, learners and variable container, unchanged, on the embedded store."""

import importlib.util

import numpy as np
import pytest
from replaying import serve, size, table

import tfa_bridge

import tensorflow as tf
from tf_agents.agents.ppo.ppo_clip_agent import PPOClipAgent
from tf_agents.experimental.distributed.reverb_variable_container import ReverbVariableContainer
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy
from tf_agents.replay_buffers import reverb_utils
from tf_agents.replay_buffers.reverb_replay_buffer import ReverbReplayBuffer
from tf_agents.train import actor, ppo_learner
from tf_agents.train.utils import spec_utils, train_utils


@pytest.fixture
def reverb():
    if importlib.util.find_spec("reverb"):
        pytest.skip("real Reverb has the name in this process")
    tfa_bridge.patch(suites=True)
    return importlib.import_module("reverb")


@pytest.mark.slow
def test_ppo_learns_from_each_collected_sequence_once(reverb, tmp_path):
    env = tfa_bridge.load("MountainCar-v0")  # no episode ends this soon
    observation, action, time_step = spec_utils.get_tensor_specs(env)
    train_step = train_utils.create_train_step()
    agent = PPOClipAgent(
        time_step,
        action,
        tf.keras.optimizers.Adam(),
        ActorDistributionNetwork(observation, action, fc_layer_params=(4,)),
        ValueNetwork(observation, fc_layer_params=(4,)),
        num_epochs=1,
        train_step_counter=train_step,
        compute_value_and_advantage_in_train=False,
        update_normalizers_in_train=False,
    )
    names = ["train", "normalize"]
    fifo = reverb.selectors.Fifo()
    client = serve(*(table(reverb, fifo, name=name, max_times_sampled=1) for name in names))
    buffers = [
        ReverbReplayBuffer(agent.collect_data_spec, name, 8, local_server=client.server)
        for name in names
    ]
    observer = reverb_utils.ReverbTrajectorySequenceObserver(client, names, 8, stride_length=8)
    policy = PyTFEagerPolicy(agent.collect_policy, use_tf_function=True)
    collector = actor.Actor(env, policy, train_step, steps_per_run=8, observers=[observer])
    datasets = [
        lambda buffer=buffer: buffer.as_dataset(1, sequence_preprocess_fn=agent.preprocess_sequence)
        for buffer in buffers
    ]
    learner = ppo_learner.PPOLearner(
        str(tmp_path), train_step, agent, *datasets, 1, minibatch_size=4, shuffle_buffer_size=8
    )
    for _ in range(3):
        collector.run()
        assert np.isfinite(learner.run().loss)
    assert int(train_step) == 6
    for name in names:
        assert client.server_info()[name].num_unique_samples == 3 and not size(client, name)


def test_variables_go_through_a_container(reverb):
    variables = {"step": tf.Variable(3, dtype=tf.int64), "weights": (tf.Variable([[1.0, 2.0]]),)}
    signature = tf.nest.map_structure(lambda each: tf.TensorSpec(each.shape, each.dtype), variables)
    client = serve(table(reverb, name="variables", size=1, signature=signature))
    container = ReverbVariableContainer(client.server_address)
    container.push(variables)
    variables["step"].assign(4)
    container.push(variables)
    copies = tf.nest.map_structure(lambda each: tf.Variable(tf.zeros_like(each)), variables)
    container.update(copies)
    assert [each.numpy().tolist() for each in tf.nest.flatten(copies)] == [4, [[1, 2]]]
    with pytest.raises(tf.errors.InvalidArgumentError):
        container.push(variables["weights"])
