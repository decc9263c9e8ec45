"""One PPO policy for all three agents of PettingZoo's simple_spread. It needs the `envs` extra.

The agents are paid for covering three landmarks between them.
"""

from mpe2 import simple_spread_v4

import tfa_bridge

import tensorflow as tf
from tf_agents.agents import PPOClipAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.metrics.tf_metrics import AverageReturnMetric
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.utils import common

EPISODE_CALLS = 26  # 25 steps, and the call that starts the next game


def train(rounds=100, games=32, workers="auto"):
    """Gives the mean return of an agent in each round, in which every game is played once."""
    tf.keras.utils.set_random_seed(0)
    batch = tfa_bridge.load_batch(simple_spread_v4.parallel_env, games, seed=0, workers=workers)
    env = tfa_bridge.to_tf_env(tfa_bridge.adapt(batch, "ppo"))  # three lanes for each game
    layers = {"fc_layer_params": (64, 64), "activation_fn": tf.nn.tanh}
    agent = PPOClipAgent(
        env.time_step_spec(),
        env.action_spec(),
        tf.keras.optimizers.Adam(2e-3),
        ActorDistributionNetwork(env.observation_spec(), env.action_spec(), **layers),
        ValueNetwork(env.observation_spec(), **layers),
        importance_ratio_clipping=0.2,
        discount_factor=0.9,
        use_gae=True,
        num_epochs=10,
    )
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, env.batch_size, EPISODE_CALLS)
    metric = AverageReturnMetric(batch_size=env.batch_size, buffer_size=env.batch_size)
    driver = DynamicStepDriver(
        env, agent.collect_policy, [buffer.add_batch, metric], num_steps=10**9
    )
    collect, learn = common.function(driver.run), common.function(agent.train)
    with batch:
        for _ in range(rounds):
            collect(maximum_iterations=EPISODE_CALLS)
            learn(buffer.gather_all())
            buffer.clear()
            yield float(metric.result())


if __name__ == "__main__":
    returns = []
    for mean in train():
        returns.append(mean)
        if len(returns) % 10 == 0:
            print(f"rounds {len(returns) - 9} to {len(returns)}: {sum(returns[-10:]) / 10:.1f}")
