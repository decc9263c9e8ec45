"""`load_batch(workers=2)` against the serial batch and other peers. It needs the `envs` extra."""

import os
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
from batches import bare_stepper, random_stepper

from tfa_bridge import adapt, load, load_batch, to_tf_env

import tensorflow as tf
from tf_agents.agents import PPOClipAgent
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.environments import ParallelPyEnvironment
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.system import multiprocessing

from common import duration, print_row, seconds_per_call, start_table

CARTPOLE, CHEETAH, PONG = "CartPole-v1", "HalfCheetah-v5", "ale_py:ALE/Pong-v5"
CASES = ((CARTPOLE, 64), (CHEETAH, 16), (PONG, 8))
MOST_STOCK_PROCESSES = 16  # each loads TensorFlow, at about 450 MB


def speed_ups(serial, *others, rounds=31):
    first, *times = seconds_per_call(serial, *filter(None, others), rounds=rounds)
    ratios = iter(f"{first / time:.2f}x" for time in times)
    return duration(first), *(next(ratios) if other else "" for other in others)


def against_serial():
    peers = ("`parallel=True`", "`AsyncVectorEnv`", "`ParallelPyEnvironment`", "ale-py")
    start_table("Batch", "Serial", "`workers=2`", "`workers=2, parallel=True`", *peers)
    for name, size in CASES:
        with ExitStack() as stack:
            kinds = ({}, {"workers": 2}, {"workers": 2, "parallel": True}, {"parallel": True})
            rivals = [
                random_stepper(stack.enter_context(load_batch(name, size, **kind)))
                for kind in kinds
            ]
            vector = gymnasium.make_vec(name, size, "async")
            stack.callback(vector.close)
            stock = native = None
            if size <= MOST_STOCK_PROCESSES:
                stock = ParallelPyEnvironment([partial(load, name)] * size, start_serially=False)
                stock = random_stepper(stack.enter_context(stock))
            if name == PONG:  # set to give the frames that the others give
                same = {"img_height": 210, "img_width": 160, "grayscale": False, "stack_num": 1}
                native = gymnasium.make_vec(name, size, maxpool=False, noop_max=0, **same)
                native = bare_stepper(native)
            label = f"{size} {name.rpartition(':')[2]}"
            print_row(label, *speed_ups(*rivals, bare_stepper(vector), stock, native))


class Alone(gymnasium.Wrapper):
    """Steps its envs many times in one call, so that two of them need not wait for each other."""

    def __init__(self, name, size):
        super().__init__(gymnasium.make(CARTPOLE))
        self.envs = gymnasium.make_vec(name, size, "sync")
        self.envs.reset(seed=0)

    def play(self, steps):
        actions = self.envs.action_space.sample()
        for _ in range(steps):
            self.envs.step(actions)


def against_the_ceiling():
    """What two cores give depends on the machine's other work, so it is measured alongside."""
    start_table("Batch", "Serial", "`workers=2`", "Two free-running processes")
    for name, size in CASES:
        make = partial(Alone, name, size // 2)
        with (
            load_batch(name, size) as serial,
            load_batch(name, size, workers=2) as shared,
            load_batch(make, 2) as in_turn,
            load_batch(make, 2, workers=2) as at_once,
        ):
            plays = (partial(batch.call, "play", 16) for batch in (in_turn, at_once))
            times = seconds_per_call(random_stepper(serial), random_stepper(shared), *plays)
        ratios = (f"{times[i] / times[i + 1]:.2f}x" for i in (0, 2))
        print_row(f"{size} {name.rpartition(':')[2]}", duration(times[0]), *ratios)


def ten_times_the_lanes():
    start_table("Batch", "Serial", "`workers=2`")
    for name, size in CASES:
        with (
            load_batch(name, 10 * size) as serial,
            load_batch(name, 10 * size, workers=2) as shared,
        ):
            label = f"{10 * size} {name.rpartition(':')[2]}"
            print_row(label, *speed_ups(random_stepper(serial), random_stepper(shared)))


def ppo_collector(batch, steps=20):
    env = to_tf_env(adapt(batch, "ppo"))
    observation, action, layers = env.observation_spec(), env.action_spec(), (64, 64)
    agent = PPOClipAgent(
        env.time_step_spec(),
        action,
        tf.keras.optimizers.Adam(),
        ActorDistributionNetwork(observation, action, fc_layer_params=layers),
        ValueNetwork(observation, fc_layer_params=layers),
    )
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, env.batch_size, 1000)
    driver = DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=10**6)
    return tf.function(partial(driver.run, maximum_iterations=steps), autograph=False)


def collection():
    start_table("20 steps of collection under PPO", "Serial", "`workers=2`")
    with load_batch(CHEETAH, 16) as serial, load_batch(CHEETAH, 16, workers=2) as shared:
        print_row(f"16 {CHEETAH}", *speed_ups(ppo_collector(serial), ppo_collector(shared)))


def resident_mb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def start_up():
    import multiprocessing

    start_table("Starting 64 CartPoles", "Time", "Added memory")
    load(CARTPOLE)
    for label, kind in (("`workers=2`", {"workers": 2}), ("`parallel=True`", {"parallel": True})):
        start, before = time.perf_counter(), resident_mb("self")
        with load_batch(CARTPOLE, 64, **kind) as batch:
            batch.reset()
            seconds = time.perf_counter() - start
            sizes = [resident_mb(child.pid) for child in multiprocessing.active_children()]
            print_row(
                label, duration(seconds), f"{np.sum(sizes) + resident_mb('self') - before:.0f} MB"
            )


def main(argv):
    sections = (start_up, against_serial, against_the_ceiling, ten_times_the_lanes, collection)
    for section in sections:
        if section.__name__ in argv[1:] or not argv[1:]:
            section()


if __name__ == "__main__":
    multiprocessing.handle_main(main)  # ParallelPyEnvironment needs this
