"""PPO on Pendulum-v1, with and without the time-out repair: `python benchmarks/truncation.py`.

Every episode of Pendulum ends in a time-out. Each pair of runs shares its seed and its budget,
and the return is the greedy policy's mean over 50 episodes of the registered 200 steps. The
second pair trains on episodes that are cut sooner, where time-outs weigh more.
"""

from tfa_bridge import adapt, evaluate, load_batch, patch, to_tf_env

import tensorflow as tf
from tf_agents.agents import PPOClipAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.utils import common as tf_common

from common import print_row, start_table

SEEDS = (0, 1, 2)
LANES, LENGTH, ROUNDS, EPOCHS = 16, 128, 100, 10


def run(seed, limit):
    tf.keras.utils.set_random_seed(seed)
    batch = load_batch("Pendulum-v1", LANES, seed=1000 * seed, max_episode_steps=limit)
    adapted = adapt(batch, "ppo", normalize=True)
    env, layers = to_tf_env(adapted), {"fc_layer_params": (64, 64), "activation_fn": tf.nn.tanh}
    agent = PPOClipAgent(
        env.time_step_spec(),
        env.action_spec(),
        tf.keras.optimizers.Adam(3e-3),
        ActorDistributionNetwork(env.observation_spec(), env.action_spec(), **layers),
        ValueNetwork(env.observation_spec(), **layers),
        importance_ratio_clipping=0.2,
        discount_factor=0.95,
        use_gae=True,
        use_td_lambda_return=True,
        normalize_observations=False,
        num_epochs=EPOCHS,
    )
    agent.initialize()
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, LANES, LENGTH)
    driver = DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=10**9)
    collect, train = tf_common.function(driver.run), tf_common.function(agent.train)
    for _ in range(ROUNDS):
        collect(maximum_iterations=LENGTH)
        train(buffer.gather_all())
        buffer.clear()
    judge = adapted.for_evaluation(load_batch("Pendulum-v1", 50))
    return f"{evaluate(agent.policy, judge, 50, seed=10**6).returns.mean():.0f}"


if __name__ == "__main__":
    start_table("Training episodes", "Seed", "Env steps", "Return, repaired", "Return, stock")
    for limit in (200, 25):
        for seed in SEEDS:
            with patch(truncation=False):
                stock = run(seed, limit)
            steps = f"{LANES * LENGTH * ROUNDS:,}"
            print_row(f"{limit} steps", seed, steps, run(seed, limit), stock)
