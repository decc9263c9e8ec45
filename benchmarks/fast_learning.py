"""Whether `--fast` is the same training: the env steps that DQN and PPO need on CartPole.

The peer is the exact level, whose numbers are stock's. A run ends when its last 20 training
episodes average 150 of the 200 that CartPole-v0 allows. It takes about ten minutes.
"""

import statistics

import numpy as np

import tfa_bridge

import tensorflow as tf
from tf_agents import agents, networks
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments import suite_gym
from tf_agents.metrics.py_metrics import AverageReturnMetric
from tf_agents.policies import PyTFEagerPolicy
from tf_agents.train.utils.spec_utils import get_tensor_specs
from tf_agents.utils import common as tf_common
from tf_agents.utils import nest_utils

from common import print_row, start_table

from stock_programs import ActorNetwork, Adam, batches_of, reverb_for  # isort: skip

GOAL, MOST_STEPS, SEEDS = 150, 40_000, range(5)


def dqn(observations, actions, time_steps):
    """Returns the agent, its observer, the steps of a round, and what trains after each."""
    network = networks.q_network.QNetwork(observations, actions, fc_layer_params=(100, 50))
    settings = {"target_update_period": 100, "gamma": 0.99}
    agent = agents.DqnAgent(time_steps, actions, network, Adam(1e-3), **settings)
    buffer, observer = reverb_for(agent)
    train, batches = tf_common.function(agent.train), []

    def learn():
        batches[:] = batches or [iter(batches_of(buffer))]
        train(next(batches[0])[0])

    return agent, observer, 1, learn


def ppo(observations, actions, time_steps):
    policy = ActorNetwork(observations, actions, fc_layer_params=(64, 64))
    value = networks.value_network.ValueNetwork(observations, fc_layer_params=(64, 64))
    settings = {"num_epochs": 1, "use_gae": True, "importance_ratio_clipping": 0.2}
    agent = agents.PPOClipAgent(time_steps, actions, Adam(1e-3), policy, value, **settings)
    train, steps = tf_common.function(agent.train), []

    def learn():  # on a fixed length, so that XLA compiles it
        batch = nest_utils.batch_nested_array(nest_utils.stack_nested_arrays(steps[-256:]))
        for _ in range(8):
            train(batch)

    return agent, steps.append, 256, learn


def steps_to_goal(build, seed):
    tf.keras.utils.set_random_seed(seed)
    env, returns = suite_gym.load("CartPole-v0"), AverageReturnMetric(buffer_size=20)
    env.seed(seed)
    agent, observer, length, learn = build(*get_tensor_specs(env))
    agent.initialize()
    policy = PyTFEagerPolicy(agent.collect_policy, use_tf_function=True)
    now, _ = PyDriver(env, policy, [observer], max_steps=256).run(env.reset())
    driver = PyDriver(env, policy, [observer, returns], max_steps=length)
    for steps in range(256, MOST_STEPS, length):
        if len(returns.data) == 20 and returns.result() >= GOAL:
            return steps
        learn()
        now, _ = driver.run(now)
    return np.inf


def main():
    start_table("Agent", "Level", "Env steps, by seed", "Median")
    for build in (ppo, dqn):
        for level, fast in (("exact", None), ("`--fast`", True)):
            with tfa_bridge.patch(suites=True, replay="embedded", fast=fast):
                found = [steps_to_goal(build, seed) for seed in SEEDS]
            each = ", ".join(f"{steps:.0f}" for steps in found)
            print_row(build.__name__.upper(), level, each, f"{statistics.median(found):.0f}")


if __name__ == "__main__":
    main()
