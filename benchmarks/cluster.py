"""Lanes on Ray: their speed on a slow env, a round's overhead, and the loss of a node.

Usage: python benchmarks/cluster.py [speed] [overhead] [nodes]
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial

import gymnasium
import numpy as np

import tfa_bridge

from common import duration, seconds_per_call


class Sleepy(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (8,)), gymnasium.spaces.Discrete(2)

    def __init__(self, seconds):
        self.seconds = seconds

    def reset(self, *, seed=None, options=None):
        return np.zeros(8, np.float32), {}

    def step(self, action):
        if self.seconds:
            time.sleep(self.seconds)
        return np.zeros(8, np.float32), 0.0, False, False, {}


def stepping(env, closer, size):
    closer.enter_context(closing(env)).reset()
    step = partial(env.step, np.zeros(size, np.int64))
    for _ in range(50):
        step()
    return step


def speed():
    make = partial(Sleepy, 0.01)
    with ExitStack() as closer:
        envs = (
            gymnasium.vector.AsyncVectorEnv([make] * 8),
            tfa_bridge.load_batch(make, 8, workers=8, cluster="ray"),
            tfa_bridge.load_batch(make, 8),
        )
        peer, ours, serial = seconds_per_call(*(stepping(env, closer, 8) for env in envs))
    print(
        f"8 workers, 10 ms a step: a round takes {duration(ours)}, which is {serial / ours:.2f}x "
        f"the serial batch's speed and {peer / ours:.2f}x AsyncVectorEnv's."
    )


def overhead():
    for workers in (2, 8, 16):
        with ExitStack() as closer:
            env = tfa_bridge.load_batch(partial(Sleepy, 0), workers, workers=workers, cluster="ray")
            step = stepping(env, closer, workers)
            [seconds] = seconds_per_call(step, rounds=21)
            own = time.process_time()
            for _ in range(200):
                step()
            own = (time.process_time() - own) / 200
        print(
            f"{workers} workers: {duration(seconds)} a round, {duration(own)} of it the caller's."
        )


def nodes():
    """Trains on two nodes of this machine, and kills the second in mid-run.

    Ray joins no node to one on the loopback interface, so run this on a network that you trust.
    """
    import psutil

    os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "RAY_ADDRESS": "127.0.0.1:6390"}
    start = ["ray", "start", "--block", "--num-cpus=2", "--disable-usage-stats"]
    head = ["--head", "--port=6390", "--include-dashboard=false"]
    started = []

    def kill(node):
        for process in [*psutil.Process(node.pid).children(recursive=True), node]:
            process.send_signal(signal.SIGKILL)
        node.wait()

    def kill_second(run):
        if run.steps >= 10_000 and len(started) == 2:
            print(f"Killing the second node at step {run.steps:,}.", flush=True)
            kill(started.pop())

    try:
        for more in head, ["--address=127.0.0.1:6390"]:
            started.append(subprocess.Popen([*start, *more], stdout=subprocess.DEVNULL))
            time.sleep(10)
        with tempfile.TemporaryDirectory() as folder:
            options = {"workers": 4, "cluster": "ray", "folder": folder, "callback": kill_second}
            run = tfa_bridge.train(
                "CartPole-v1", steps=20_000, lanes=64, seed=0, progress=False, **options
            )
        lost = run.history["lost_episodes"].sum()
        print(f"{run} lost {lost:.0f} episodes.")
    finally:
        for node in started:
            kill(node)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("speed", "overhead", "nodes"):
        {"speed": speed, "overhead": overhead, "nodes": nodes}[name]()
