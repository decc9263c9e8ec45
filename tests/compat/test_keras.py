"""TensorFlow imported before the bridge, as on Colab, and Keras 3 layers in a network."""

import textwrap

import pytest

import tfa_bridge
from tfa_bridge._install.keras_switch import keras_3_is_default

import tensorflow as tf
from tf_agents.networks import Network, Sequential
from tf_agents.networks.q_network import QNetwork

from support.processes import run_python

pytestmark = pytest.mark.skipif(not keras_3_is_default(), reason="Keras 2 is the default")

LATE = """
import os, sys
import tensorflow as tf
import tensorflow.keras.layers
tf.optimizers.Adam, tf.compat.v2.keras.Model
import tfa_bridge

def homes():
    from tensorflow.keras.layers import Dense
    classes = Dense, tf.keras.Model, tf.optimizers.Adam, tf.compat.v2.keras.Model, tf.losses.Huber
    return {cls.__module__.partition(".")[0] for cls in classes}

assert homes() == {"keras"} and "tf_agents" not in sys.modules
before = os.getenv("TF_USE_LEGACY_KERAS"), list(tf.__path__), tf.keras
from tf_agents import agents

assert homes() == {"tf_keras"} and tf.compat.v1.layers.Dense.__module__.startswith("tf_keras")
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.networks import actor_distribution_network, q_network

env = tfa_bridge.to_tf_env(tfa_bridge.load("CartPole-v1"))
for kind, make, length in (
    (agents.DqnAgent, q_network.QNetwork, 2),
    (agents.ReinforceAgent, actor_distribution_network.ActorDistributionNetwork, None),
):
    layer = tf.keras.layers.Dense(8)
    network = make(env.observation_spec(), env.action_spec(), preprocessing_layers=layer)
    agent, steps = kind(env.time_step_spec(), env.action_spec(), network, tf.optimizers.Adam()), []
    DynamicEpisodeDriver(env, agent.collect_policy, [steps.append]).run(env.reset())
    weights = network.get_weights()
    agent.train(tf.nest.map_structure(lambda *x: tf.stack(x, 1), *steps[:length]))
    print(sum((old != new).any() for old, new in zip(weights, network.get_weights())))
tfa_bridge.unpatch()
assert homes() == {"keras"} and before == (os.getenv("TF_USE_LEGACY_KERAS"), tf.__path__, tf.keras)
tfa_bridge.patch()
"""


@pytest.mark.slow
def test_agents_learn_when_the_bridge_comes_after_tensorflow(tmp_path):
    result = run_python("-c", LATE, cwd=tmp_path)
    assert result.stdout.split() == ["8", "8"], result.stderr  # every kernel and bias has moved
    assert "Keras 3" not in result.stderr and "Traceback" not in result.stderr


@pytest.mark.slow
def test_the_cure_is_named_when_tf_agents_came_first():
    code = """
        import tf_agents, tfa_bridge
        from tf_agents.networks import Sequential
        for call in (lambda: Sequential([]), lambda: tfa_bridge.train("CartPole-v1", steps=1)):
            try:
                call()
            except RuntimeError as error:
                print(error)
    """
    lines = run_python("-c", textwrap.dedent(code)).stdout.splitlines()
    assert [line.partition(":")[0] for line in lines] == ["Sequential", "train"]
    assert all("with Keras 3" in line and line.endswith("import tfa_bridge") for line in lines)


def test_a_keras_3_layer_in_a_network_names_the_fix():
    import keras

    class Own(Network):
        def __init__(self, layer):
            super().__init__(tf.TensorSpec([3]))
            self.layer = layer

        def call(self, observation, step_type=None, network_state=()):
            return self.layer(observation), network_state

    fix = "'head' is from Keras 3.* `from tensorflow.keras.layers import"
    head = keras.layers.Dense(2, name="head")
    action = tfa_bridge.to_tf_env(tfa_bridge.load("CartPole-v1")).action_spec()
    with pytest.raises(TypeError, match=fix):
        Sequential([head])
    with pytest.raises(TypeError, match=fix):
        QNetwork(tf.TensorSpec([3]), action, preprocessing_layers=head)
    with pytest.raises(TypeError, match=fix):
        Own(head).create_variables()
