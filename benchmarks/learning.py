"""Stock agents learn through the bridge: `python benchmarks/learning.py [ppo] [sac]`.

Times cover collecting and training, tracing included, until the greedy policy first reaches the
goal as its mean over 20 episodes. Evaluation is left out, and is the same for both pipelines.
"""

import sys
import time
from functools import partial

import numpy as np

from tfa_bridge import adapt, evaluate, load_batch, to_tf_env

import tensorflow as tf
from tf_agents.agents import PPOClipAgent, SacAgent
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.agents.sac.tanh_normal_projection_network import TanhNormalProjectionNetwork
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import BatchedPyEnvironment, TFPyEnvironment, suite_gym
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.policies import GreedyPolicy
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.utils import common as tf_common

from common import print_row, start_table

SEEDS = (0, 1, 2)
MOST_ROUNDS = 60


def our_pipeline(name, agent, size, seed):
    return to_tf_env(adapt(load_batch(name, size, seed=1000 * seed), agent))


def stock_pipeline(name, agent, size, seed):
    lanes = [suite_gym.load(name) for _ in range(size)]
    for lane, env in enumerate(lanes):
        env.seed(1000 * seed + lane)
    return TFPyEnvironment(BatchedPyEnvironment(lanes, multithreading=False))  # its faster mode


def ppo(make_env):
    """Gives the agent, a function for one round of training, and the env steps in a round."""
    env, length = make_env("CartPole-v1", "ppo", 64), 64
    layers = {"fc_layer_params": (64, 64), "activation_fn": tf.nn.tanh}
    agent = PPOClipAgent(
        env.time_step_spec(),
        env.action_spec(),
        tf.keras.optimizers.Adam(1e-3),
        ActorDistributionNetwork(env.observation_spec(), env.action_spec(), **layers),
        ValueNetwork(env.observation_spec(), **layers),
        importance_ratio_clipping=0.2,
        use_gae=True,
        num_epochs=8,
    )
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, env.batch_size, length)
    driver = DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=10**9)
    collect, train = tf_common.function(driver.run), tf_common.function(agent.train)

    def one_round():
        collect(env.current_time_step(), maximum_iterations=length)
        train(buffer.gather_all())
        buffer.clear()

    return agent, one_round, env.batch_size * length


def sac(make_env):
    env, length = make_env("Pendulum-v1", "sac", 4), 250
    specs, layers = (env.observation_spec(), env.action_spec()), (64, 64)
    agent = SacAgent(
        env.time_step_spec(),
        env.action_spec(),
        CriticNetwork(specs, joint_fc_layer_params=layers, kernel_initializer="glorot_uniform"),
        ActorDistributionNetwork(
            *specs, fc_layer_params=layers, continuous_projection_net=TanhNormalProjectionNetwork
        ),
        *(tf.keras.optimizers.Adam(2e-3) for _ in range(3)),
        target_update_tau=0.01,
        gamma=0.99,
    )
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, env.batch_size, 50_000)
    driver = DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=10**9)
    driver.run(maximum_iterations=2)

    @tf_common.function
    def collect_and_train():
        driver.run(maximum_iterations=1)
        for _ in range(2):
            agent.train(buffer.get_next(256, num_steps=2)[0])

    def one_round():
        for _ in range(length):
            collect_and_train()

    return agent, one_round, env.batch_size * length


def run(build, name, goal, pipeline, seed):
    tf.keras.utils.set_random_seed(seed)
    judge = adapt(load_batch(name, 20), build.__name__)
    agent, one_round, steps_a_round = build(partial(pipeline, seed=seed))
    agent.initialize()
    policy = GreedyPolicy(agent.policy)
    times = []
    for _ in range(MOST_ROUNDS):
        start = time.perf_counter()
        one_round()
        times.append(time.perf_counter() - start)
        if (score := evaluate(policy, judge, 20, seed=10**6).returns.mean()) >= goal:
            break
    speed = steps_a_round / np.median(times)
    return f"{score:.0f}", f"{len(times) * steps_a_round:,}", f"{sum(times):.1f} s", f"{speed:,.0f}"


def main():
    chosen = sys.argv[1:] or ["ppo", "sac"]
    start_table(
        "Agent and goal", "Pipeline", "Seed", "Return", "Env steps", "Time", "Steps a second"
    )
    for seed in SEEDS if "ppo" in chosen else ():
        for label, pipeline in (("ours", our_pipeline), ("stock", stock_pipeline)):
            print_row(
                "PPO, CartPole-v1, 475", label, seed, *run(ppo, "CartPole-v1", 475, pipeline, seed)
            )
    for seed in SEEDS if "sac" in chosen else ():
        print_row(
            "SAC, Pendulum-v1, -200",
            "ours",
            seed,
            *run(sac, "Pendulum-v1", -200, our_pipeline, seed),
        )


if __name__ == "__main__":
    main()
