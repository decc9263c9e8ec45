"""The env and the policy of the files in format_1/. Run as a script, it writes them.

They were written by the first release with TensorFlow 2.15, and must never be written again.
"""

import sys

import gymnasium
import numpy as np

import tfa_bridge

import tensorflow as tf
from tf_agents.networks.q_network import QNetwork
from tf_agents.policies import PolicySaver
from tf_agents.policies.greedy_policy import GreedyPolicy
from tf_agents.policies.q_policy import QPolicy


class Ramp(gymnasium.Env):
    """Shows 100 to 108, and pays the action. The stored policy was trained without its mask."""

    observation_space = gymnasium.spaces.Box(0, 200, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def action_masks(self):
        return [1, 1]

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([100]), {}

    def step(self, action):
        self.t += 1
        return np.float32([100 + self.t]), float(action), self.t == 8, False, {}


def policy_for(env):
    env = tfa_bridge.to_tf_env(env)
    network = QNetwork(env.observation_spec(), env.action_spec(), fc_layer_params=None)
    return GreedyPolicy(QPolicy(env.time_step_spec(), env.action_spec(), network))


if __name__ == "__main__":
    folder = sys.argv[1]
    env = tfa_bridge.adapt(tfa_bridge.wrap_env(Ramp()), "dqn", normalize=True)
    for _ in range(9):
        env.step(0)
    policy = policy_for(env)
    kernel, bias = policy.variables()
    kernel.assign([[0, 1]]), bias.assign([0, -0.1])  # action 1 above the mean, which is 104
    tf.train.Checkpoint(env=env, policy=policy).write(f"{folder}/normalized")
    plain = tfa_bridge.adapt(tfa_bridge.wrap_env(Ramp()), "dqn")
    tf.train.Checkpoint(env=plain, policy=policy).write(f"{folder}/plain")
    tfa_bridge.export_policy(policy, env, f"{folder}/export")
    PolicySaver(policy).save(f"{folder}/saved")
