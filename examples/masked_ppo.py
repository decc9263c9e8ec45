"""PPO on Taxi that never takes a masked action.

PPO has no splitter argument, so its networks split the observation themselves.
"""

import tfa_bridge

import tensorflow as tf
from tf_agents.agents import PPOClipAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.mask_splitter_network import MaskSplitterNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.utils import common


def masked_ppo(env):
    observations, _ = tfa_bridge.mask_splitter(env.observation_spec())
    actor = ActorDistributionNetwork(observations, env.action_spec(), fc_layer_params=(64,))
    critic = ValueNetwork(observations, fc_layer_params=(64,))
    return PPOClipAgent(
        env.time_step_spec(),
        env.action_spec(),
        tf.keras.optimizers.Adam(3e-3),
        MaskSplitterNetwork(tfa_bridge.mask_splitter, actor, passthrough_mask=True),
        MaskSplitterNetwork(tfa_bridge.mask_splitter, critic),
        importance_ratio_clipping=0.2,
        num_epochs=2,
    )


def train(batch, rounds=20, length=50):
    """`batch` comes from `load_batch`. Gives each round's loss."""
    env = tfa_bridge.to_tf_env(tfa_bridge.adapt(batch, "ppo"))
    agent = masked_ppo(env)
    agent.initialize()
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, env.batch_size, length)
    driver = DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=10**9)
    collect, update = common.function(driver.run), common.function(agent.train)
    losses = []
    for _ in range(rounds):
        collect(maximum_iterations=length)
        losses.append(float(update(buffer.gather_all()).loss))
        buffer.clear()
    return losses


if __name__ == "__main__":
    print(train(tfa_bridge.load_batch("Taxi", 16, seed=0)))
