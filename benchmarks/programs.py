"""What `tfa-bridge run` does to the collection of TF-Agents' scripts, and to an Atari step.

Needs the `envs` extra. Each collection is built as its script builds it, once with stock's suites
and once under `patch(suites=True)`, which is all that the command changes.
"""

import gym
import gymnasium
import numpy as np

import tfa_bridge

import tensorflow as tf
from tf_agents.agents import DqnAgent, PPOClipAgent
from tf_agents.agents.dqn.examples.v2 import train_eval as dqn_script
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import ParallelPyEnvironment, TFPyEnvironment, suite_gym, suite_mujoco
from tf_agents.metrics import tf_metrics
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.replay_buffers import TFUniformReplayBuffer
from tf_agents.system import multiprocessing
from tf_agents.utils import common as tf_common

from common import coin_flips, compare, start_table, stepper

GAME = "PongNoFrameskip-v4"
WORKERS, EPISODE_STEPS = 2, 50


def observers(agent, env):
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, env.batch_size, 1000)
    means = tf_metrics.AverageReturnMetric, tf_metrics.AverageEpisodeLengthMetric
    counts = [tf_metrics.NumberOfEpisodes(), tf_metrics.EnvironmentSteps()]
    return [buffer.add_batch, *counts, *(mean(batch_size=env.batch_size) for mean in means)]


def dqn_collection():
    env = TFPyEnvironment(suite_gym.load("CartPole-v0"))
    network = dqn_script.create_feedforward_network((100,), 2)
    agent = DqnAgent(env.time_step_spec(), env.action_spec(), network, tf.keras.optimizers.Adam())
    driver = DynamicStepDriver(env, agent.collect_policy, observers(agent, env), num_steps=1)
    run, state = tf_common.function(driver.run), [env.reset(), ()]

    def collect():
        state[:] = run(*state)

    return collect


def ppo_collection():
    """On Pendulum, since stock can load no MuJoCo task today."""

    def make():
        return suite_mujoco.load("Pendulum-v1", max_episode_steps=EPISODE_STEPS)

    env = TFPyEnvironment(ParallelPyEnvironment([make] * WORKERS))
    observations, actions = env.observation_spec(), env.action_spec()
    layers = {"fc_layer_params": (200, 100), "activation_fn": tf.tanh}
    actor = ActorDistributionNetwork(observations, actions, **layers)
    value = ValueNetwork(observations, **layers)
    agent = PPOClipAgent(env.time_step_spec(), actions, tf.keras.optimizers.Adam(), actor, value)
    watching = observers(agent, env)
    driver = DynamicEpisodeDriver(env, agent.collect_policy, watching, num_episodes=WORKERS)
    return tf_common.function(driver.run, autograph=False)


class FourValues(gym.Wrapper):
    """The least that TF-Agents' Atari wrappers need in order to run on ale-py without us."""

    def reset(self):
        return self.env.reset()[0]

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated or truncated, info


def atari_steps():
    stack = tfa_bridge.suite_atari.DEFAULT_ATARI_GYM_WRAPPERS_WITH_STACKING
    ours = tfa_bridge.suite_atari.load(GAME, gym_env_wrappers=stack)
    bare = FourValues(gymnasium.make(GAME).unwrapped)
    for wrapper in stack:
        bare = wrapper(bare)
    bare.reset()

    def bare_step(action):
        if bare.step(action)[2]:
            bare.reset()

    actions = [np.asarray(2 + flip) for flip in coin_flips()]
    return stepper(ours.step, actions), stepper(bare_step, list(map(int, actions)))


def main():
    multiprocessing.enable_interactive_mode()
    start_table("Case", "tfa_bridge", "Without it", "Speed")
    for label, build, steps in (
        ("The DQN script's collection, a step", dqn_collection, 1),
        ("The PPO script's collection, a step", ppo_collection, WORKERS * EPISODE_STEPS),
    ):
        stock = build()
        with tfa_bridge.patch(suites=True):
            ours = build()
            ours()  # traces it
        compare(label, ours, stock, per=steps)
    compare("An Atari step, against the bare preprocessing", *atari_steps())


if __name__ == "__main__":
    main()
