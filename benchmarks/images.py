"""DQN on a task that needs an image and a number: `python benchmarks/images.py [blind]`.

The best return is 1. A run stops when the greedy policy first reaches 95% of it over 200
episodes. The figure shown comes from the exported policy, on 1,000 other episodes of the
original env. With `blind`, one run for each half of the observation shows that it is not enough.
"""

import sys
import tempfile
import time

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FilterObservation

from tfa_bridge import adapt, evaluate, export_policy, load_batch, to_tf_env

import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.networks.q_network import QNetwork
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.utils import common as tf_common

from common import print_row, start_table

SEEDS = (0, 1, 2)
LANES, UPDATES_A_ROUND, MOST_ROUNDS = 16, 250, 16
GOAL = 0.95  # a margin over 90%, since the first score to pass a mark is a lucky one


class Catch(gymnasium.Env):
    """The camera sees the ball but not the cart, whose position is a number."""

    def __init__(self):
        self.observation_space = spaces.Dict(
            camera=spaces.Box(0, 255, (16, 16, 3), np.uint8), cart=spaces.Box(0, 7, (1,))
        )
        self.action_space = spaces.Discrete(3, start=-1)

    def observe(self):
        cells = np.zeros((8, 8, 3), np.uint8)
        cells[self.row, self.column] = 255, 160, 0
        return {"camera": cells.repeat(2, 0).repeat(2, 1), "cart": np.float32([self.cart])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, (self.column, self.cart) = 0, self.np_random.integers(8, size=2)
        return self.observe(), {}

    def step(self, action):
        self.row, self.cart = self.row + 1, min(max(self.cart + action, 0), 7)
        landed = self.row == 7
        return self.observe(), float(landed and self.cart == self.column), landed, False, {}


def served_return(folder, batch):
    model, time_step, total = tf.saved_model.load(folder), batch.reset(), 0
    state = model.initial_state(batch.batch_size)
    while not time_step.is_last().all():  # every episode has the same length
        action, state = model.act(time_step.observation, state)
        time_step = batch.step(action.numpy())
        total += time_step.reward.mean()
    return total


def run(seed, keys):
    def lanes(count, seed):
        return load_batch(lambda: FilterObservation(Catch(), keys), count, seed=seed)

    tf.keras.utils.set_random_seed(seed)
    env = adapt(lanes(LANES, 1000 * seed), "dqn", flatten=False, normalize=True)
    judge, tf_env = env.for_evaluation(lanes(50, 0)), to_tf_env(env)
    specs = tf_env.observation_spec(), tf_env.action_spec()
    agent = DqnAgent(
        tf_env.time_step_spec(),
        tf_env.action_spec(),
        QNetwork(*specs, fc_layer_params=(128, 64), **env.network_inputs()),
        tf.keras.optimizers.Adam(2e-3),
        epsilon_greedy=0.3,
        gamma=0.9,
        target_update_period=50,
    )
    agent.initialize()
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, LANES, max_length=2000)
    driver = DynamicStepDriver(tf_env, agent.collect_policy, [buffer.add_batch], num_steps=10**9)
    driver.run(maximum_iterations=8)

    @tf_common.function
    def collect_and_train():
        driver.run(maximum_iterations=1)
        agent.train(buffer.get_next(64, num_steps=2)[0])

    times = []
    for _ in range(MOST_ROUNDS):
        start = time.perf_counter()
        for _ in range(UPDATES_A_ROUND):
            collect_and_train()
        times.append(time.perf_counter() - start)
        if evaluate(agent.policy, judge, 200, seed=10**6).returns.mean() >= GOAL:
            break
    with tempfile.TemporaryDirectory() as folder:
        export_policy(agent.policy, env, folder)
        score = served_return(folder, lanes(1000, 2 * 10**6))
    return f"{score:.3f}", f"{len(times) * UPDATES_A_ROUND * LANES:,}", f"{sum(times):.0f} s"


if __name__ == "__main__":
    start_table("Observation", "Seed", "Return", "Env steps", "Time")
    for seed in SEEDS:
        print_row("image and number", seed, *run(seed, ["camera", "cart"]))
    if "blind" in sys.argv[1:]:
        print_row("image alone", 0, *run(0, ["camera"]))
        print_row("number alone", 0, *run(0, ["cart"]))
