"""The embedded replay store: its speed beside real Reverb, at three sizes, and its memory.

Run it with `python benchmarks/replay.py`.
"""

import contextlib
import gc
import importlib
import importlib.util
import itertools
import time
import tracemalloc

import numpy as np

from tfa_bridge._replay import reverb as embedded
from tfa_bridge._replay.batched import batched_dataset

import tensorflow as tf
from tf_agents.replay_buffers import reverb_replay_buffer, reverb_utils
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import Trajectory

from common import duration, print_row, seconds_per_call, start_table

BATCH = 64
EPISODE = 40
CARTPOLE = np.zeros(4, np.float32)
ATARI = np.zeros((84, 84, 1), np.uint8)
SAMPLERS = {
    "uniform": lambda api: api.selectors.Uniform(),
    "prioritised": lambda api: api.selectors.Prioritized(0.6),
}


def step_of(observation):
    mid, zero = np.array(1, np.int32), np.array(0, np.int64)
    return Trajectory(mid, observation, zero, (), mid, np.float32(1), np.float32(1))


@contextlib.contextmanager
def tf_agents_on(api):
    """TF-Agents loads `reverb` once for each module, and both kinds are wanted in one run."""
    modules = (reverb_replay_buffer, reverb_utils)
    before = [module.reverb for module in modules]
    for module in modules:
        module.reverb = api
    yield
    for module, value in zip(modules, before, strict=True):
        module.reverb = value


class Tutorial:
    """The DQN tutorial's table, buffer and observer, with stock's observer on both sides."""

    def __init__(self, api, sampler, observation, size):
        self.api, self.step = api, step_of(observation)
        spec = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), self.step)
        table = api.Table(
            "t",
            SAMPLERS[sampler](api),
            api.selectors.Fifo(),
            size,
            api.rate_limiters.MinSize(1),
            signature=tensor_spec.add_outer_dim(spec),
        )
        self.server = api.Server([table])
        with tf_agents_on(api):
            self.buffer = reverb_replay_buffer.ReverbReplayBuffer(
                spec, "t", 2, local_server=self.server
            )
        self.observer = reverb_utils.ReverbAddTrajectoryObserver(self.buffer.py_client, "t", 2)
        for _ in range(size // EPISODE + 1):
            self.write()

    def write(self):
        """An episode of steps, flushed at its end as the observer does."""
        for _ in range(EPISODE):
            self.observer(self.step)
        self.observer.flush()

    def batches(self):
        if self.api is embedded:  # what `as_dataset` calls under `tfa-bridge run`
            dataset = batched_dataset(self.buffer, BATCH, 2, None)
        else:
            with tf_agents_on(self.api):
                dataset = self.buffer.as_dataset(BATCH, num_steps=2, num_parallel_calls=3)
        return iter(dataset.prefetch(3))


def sustained(functions, counts, rounds=5):
    """Seconds for each call in long runs, in which what was prefetched earlier counts little."""
    times = []
    for _ in range(rounds + 1):
        times.append([])
        for function, count in zip(functions, counts, strict=True):
            start = time.perf_counter()
            for _ in range(count):
                function()
            times[-1].append((time.perf_counter() - start) / count)
    return np.median(times[1:], axis=0).tolist()


def in_a_graph(batches, count=10):
    @tf.function
    def take():
        total = 0.0
        for _ in tf.range(count):
            total += next(batches)[0].reward[0, 0]
        return total

    return take


def beside_reverb(apis):
    start_table("Call", "Embedded", "Real Reverb", "Ratio")

    def report(label, functions, counts, per=1):
        ours, *theirs = [each / per for each in sustained(functions, counts[: len(apis)])]
        peer = [duration(theirs[0]), f"{theirs[0] / ours:.3g}x"] if theirs else ["", ""]
        print_row(label, duration(ours), *peer)

    noise = np.random.default_rng(0).integers(256, size=(84, 84, 4), dtype=np.uint8)
    frames = noise * (noise > 230)  # mostly flat, so that Reverb's compression has something to do
    for name, sampler, observation, size, count in (
        ("CartPole, uniform", "uniform", CARTPOLE, 10_000, 100),
        ("CartPole, prioritised", "prioritised", CARTPOLE, 10_000, 100),
        ("Atari stacks, uniform", "uniform", frames, 2_000, 40),
    ):
        sides = [Tutorial(api, sampler, observation, size) for api in apis]
        report(f"A write: {name}", [side.write for side in sides], [25, 25], per=EPISODE)
        nexts = [side.batches().__next__ for side in sides]
        report(f"A batch of {BATCH}: {name}", nexts, [5 * count, count])
        takes = [in_a_graph(side.batches()) for side in sides]
        report(f"A batch of {BATCH} in a graph: {name}", takes, [count // 2, count // 10], per=10)
        del sides, nexts, takes


def filled(sampler, observation, steps, max_size):
    """A server with windows of two steps, written without TF-Agents."""
    fifo, limiter = embedded.selectors.Fifo(), embedded.rate_limiters.MinSize(1)
    table = embedded.Table("t", SAMPLERS[sampler](embedded), fifo, max_size, limiter)
    server = embedded.Server([table])
    writer, step = server.localhost_client().trajectory_writer(3), step_of(observation)
    priorities = itertools.cycle(np.random.default_rng(0).random(997).tolist())
    for index in range(steps):
        writer.append(step)
        if index:
            writer._create_window("t", next(priorities), 2)
    return server, table.internal_table


def growth():
    start_table("The table's own work", "10,000 items", "100,000", "1,000,000", "Worst for 10x")

    def report(label, functions):
        times = seconds_per_call(*functions, rounds=15)
        worst = max(after / before for before, after in itertools.pairwise(times))
        print_row(label, *map(duration, times), f"{worst:.3g}x")

    def updater(table):
        batches = itertools.cycle([table.sample(BATCH)[0].keys for _ in range(997)])
        priorities = np.random.default_rng(0).random(BATCH)
        return lambda: table.mutate(next(batches), priorities)

    for sampler in SAMPLERS:
        kept = [filled(sampler, CARTPOLE, size + 1, size) for size in (10**4, 10**5, 10**6)]
        samplers = [lambda table=table: table.sample(BATCH) for _, table in kept]
        report(f"Sample {BATCH}, {sampler}", samplers)
        if sampler == "prioritised":  # sums are brought up to date by the next sample
            updaters = [updater(table) for _, table in kept]
            report(f"Update {BATCH} priorities", updaters)
            pairs = zip(updaters, samplers, strict=True)
            report("Update, then sample", [lambda a=a, b=b: (a(), b()) for a, b in pairs])


def memory():
    start_table("Windows of two 84x84 frames", "Raw bytes of the steps held", "Allocated", "Ratio")
    raw = sum(each.nbytes for each in tf.nest.flatten(step_of(ATARI)))
    for steps, size in ((100_000, 100_000), (50_000, 10_000)):
        gc.collect()
        tracemalloc.start()
        kept = filled("prioritised", ATARI, steps, size)
        used = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        label = f"{steps:,} steps into a table of {size:,}"
        megabytes = (f"{value / 1e6:.0f} MB" for value in (raw * size, used))
        print_row(label, *megabytes, f"{used / raw / size:.3g}x")
        del kept


if __name__ == "__main__":
    real = [importlib.import_module("reverb")] if importlib.util.find_spec("reverb") else []
    beside_reverb([embedded, *real])
    growth()
    memory()
