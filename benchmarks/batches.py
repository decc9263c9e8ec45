"""Batches, the TensorFlow boundary and `adapt`. Pong needs the `envs` extra."""

from functools import partial

import gymnasium
import numpy as np
from gym.envs.classic_control import CartPoleEnv

from tfa_bridge import adapt, load_batch, sample_spec_nest, to_tf_env, wrap_env

import tensorflow as tf
from tf_agents.agents import DqnAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import (
    BatchedPyEnvironment,
    ParallelPyEnvironment,
    TFPyEnvironment,
    suite_gym,
)
from tf_agents.networks.q_network import QNetwork
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.system import multiprocessing

from common import coin_flips, compare, duration, print_row, seconds_per_call, start_table, stepper

CARTPOLE = "CartPole-v1"


def random_stepper(env):
    outer = (env.batch_size,) if env.batched else ()
    rng = np.random.default_rng(0)
    return stepper(env.step, [sample_spec_nest(env.action_spec(), rng, outer) for _ in range(199)])


def bare_stepper(vector_env):
    vector_env.reset(seed=0)
    return stepper(vector_env.step, [vector_env.action_space.sample() for _ in range(199)])


def stock_batches(size):
    lanes = [[suite_gym.load(CARTPOLE) for _ in range(size)] for _ in range(2)]
    return [
        BatchedPyEnvironment(envs, threads)
        for envs, threads in zip(lanes, (False, True), strict=True)
    ]


def same_env_batch(size, **options):
    """Of legacy Gym's CartPole, the only one that the stock pipeline can run."""
    return load_batch(CartPoleEnv, size, max_episode_steps=500, **options)


def collector(tf_env):
    network = QNetwork(tf_env.observation_spec(), tf_env.action_spec(), fc_layer_params=(64, 64))
    agent = DqnAgent(
        tf_env.time_step_spec(), tf_env.action_spec(), network, tf.keras.optimizers.Adam()
    )
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, tf_env.batch_size, 1000)
    driver = DynamicStepDriver(tf_env, agent.collect_policy, [buffer.add_batch], num_steps=64 * 20)
    return tf.function(partial(driver.run, maximum_iterations=20), autograph=False)


def against_peers():
    start_table("Case", "Ours", "Peer", "Ratio")
    ours = random_stepper(load_batch(CARTPOLE, 64))
    stock = list(map(random_stepper, stock_batches(64)))
    label = "`load_batch` of 64 against `BatchedPyEnvironment`"
    compare(label, random_stepper(same_env_batch(64)), *stock)
    compare("The same, with Gymnasium's slower CartPole in ours alone", ours, *stock)
    sync = bare_stepper(gymnasium.make_vec(CARTPOLE, 64, "sync"))
    compare("`load_batch` of 64 against bare `SyncVectorEnv`", ours, sync)
    native = partial(gymnasium.make_vec, CARTPOLE, 256)
    compare(
        "Native vector env of 256 against itself",
        random_stepper(wrap_env(native())),
        bare_stepper(native()),
    )

    actions = [tf.constant(action) for action in coin_flips(1)]
    for label, compile_ in (
        ("eager", lambda step: step),
        ("one step a `tf.function`", tf.function),
    ):
        rivals = (
            to_tf_env(wrap_env(CartPoleEnv(), max_episode_steps=500)),
            TFPyEnvironment(suite_gym.load(CARTPOLE)),
        )
        compare(
            f"`to_tf_env` step, {label}",
            *(stepper(compile_(env.step), actions) for env in rivals),
        )

    def in_loop(env):
        @tf.function
        def run():
            for i in tf.range(100, dtype=tf.int64):
                env.step((i % 2)[None])

        return run

    compare("`to_tf_env` step, in a graph's loop", *map(in_loop, rivals), per=100)

    stock = ParallelPyEnvironment([partial(suite_gym.load, CARTPOLE)] * 4)
    with same_env_batch(4, parallel=True) as ours, stock:
        compare(
            "`parallel=True` of 4 against `ParallelPyEnvironment`",
            *map(random_stepper, (ours, stock)),
        )

    stock = (collector(TFPyEnvironment(batch)) for batch in stock_batches(64))
    compare(
        "Collection with DQN, 64 envs",
        collector(to_tf_env(same_env_batch(64))),
        *stock,
        per=20,
    )

    start_table("Cost of an env step", "64 envs", "640 envs", "Change")
    for label, make in (
        ("`load_batch`", lambda size: random_stepper(load_batch(CARTPOLE, size))),
        (
            "Bare `SyncVectorEnv`",
            lambda size: bare_stepper(gymnasium.make_vec(CARTPOLE, size, "sync")),
        ),
    ):
        small, large = seconds_per_call(make(64), make(640)) / np.array([64, 640])
        print_row(label, duration(small), duration(large), f"{large / small - 1:+.0%}")


class Dials(gymnasium.Wrapper):
    """CartPole with the spaces that need the most from `adapt`."""

    def __init__(self):
        super().__init__(gymnasium.make(CARTPOLE).unwrapped)
        spaces = gymnasium.spaces
        self.action_space = spaces.MultiDiscrete([2, 3, 4])
        self.observation_space = spaces.Dict(
            pole=self.env.observation_space, dial=spaces.Discrete(3)
        )

    def reset(self, **keywords):
        observation, info = self.env.reset(**keywords)
        return {"pole": observation, "dial": 0}, info

    def step(self, action):
        observation, *rest = self.env.step(int(action[0]))
        return {"pole": observation, "dial": int(action[1])}, *rest


def cost_of_adapt():
    start_table("Batch", "Adapted", "Unadapted", "Cost")
    cases = [
        ("64 Dict and MultiDiscrete, DQN", partial(load_batch, Dials, 64), "dqn"),
        ("64 Dict and MultiDiscrete, PPO", partial(load_batch, Dials, 64), "ppo"),
        (
            "64 Taxi with masks, DQN",
            partial(load_batch, "Taxi", 64, info_keys="action_mask"),
            "dqn",
        ),
        ("64 Pendulum, SAC", partial(load_batch, "Pendulum-v1", 64), "sac"),
        ("8 Dict and MultiDiscrete, DQN", partial(load_batch, Dials, 8), "dqn"),
        ("256 native CartPole, DQN", lambda: wrap_env(gymnasium.make_vec(CARTPOLE, 256)), "dqn"),
        ("4 Pong, DQN", partial(load_batch, "ale_py:ALE/Pong-v5", 4), "dqn"),
    ]
    for label, make, agent in cases:
        adapted, plain = seconds_per_call(
            random_stepper(adapt(make(), agent)), random_stepper(make())
        )
        print_row(label, duration(adapted), duration(plain), f"{adapted / plain:.2f}x")


def main(argv):
    sections = [against_peers, cost_of_adapt]
    for section in sections:
        if section.__name__ in argv[1:] or not argv[1:]:
            section()


if __name__ == "__main__":
    multiprocessing.handle_main(main)  # ParallelPyEnvironment needs this
