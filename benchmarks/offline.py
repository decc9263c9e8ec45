"""Learning from logged episodes, beside d3rlpy, and what loading them costs.

Usage: python benchmarks/offline.py [load] [learn] [peer] [SEED ...]
PEERS_PYTHON names a Python that has d3rlpy, which is needed for `peer`.
"""

import os
import resource
import subprocess
import sys
import time

import gymnasium
import numpy as np

EPISODES = 20  # of each final evaluation


def balance(seen):
    return int(seen @ [0.1, 0.4, 6.0, 1.2] > 0)


def swing_up(seen):
    """Pumps energy into the pendulum, and holds it once it is near the top."""
    cos, sin, speed = seen
    if cos > 0.8:
        return np.float32([-10 * np.arctan2(sin, cos) - 2 * speed]).clip(-2, 2)
    return np.float32([-(speed + 1e-3) * (speed**2 / 2 + 15 * (cos - 1))]).clip(-2, 2)


# The controller, and the updates for cloning and for CQL.
TASKS = {"CartPole-v1": (balance, 5000, 10_000), "Pendulum-v1": (swing_up, 5000, 10_000)}


def logged(name, shares, steps=30_000):
    """Logs the controller. In each episode, the next of `shares` of its actions are random."""
    env, random, episodes = gymnasium.make(name), np.random.default_rng(0), []
    env.action_space.seed(0)
    while steps > 0:
        share, seen, rows = shares[len(episodes) % len(shares)], [env.reset(seed=steps)[0]], []
        while not (rows and any(rows[-1][2:])):
            is_random = random.random() < share
            action = env.action_space.sample() if is_random else TASKS[name][0](seen[-1])
            observation, *result, _ = env.step(action)
            seen.append(observation), rows.append((action, *result))
        names = "actions", "rewards", "terminations", "truncations"
        columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
        episodes.append({"observations": np.array(seen), **columns})
        steps -= len(rows)
    return episodes


def score(name, act):
    env, total = gymnasium.make(name), 0.0
    for seed in range(EPISODES):
        (seen, _), ends = env.reset(seed=10**6 + seed), ()
        while not any(ends):
            seen, reward, *ends, _ = env.step(act(seen))
            total += reward
    return total / EPISODES


def ours(name, agent, data, steps, seed, **settings):
    import tfa_bridge

    train = tfa_bridge.train
    start, settings = time.perf_counter(), {"eval_every": 0, **settings}
    run = train(name, agent, data=data, steps=steps, seed=seed, progress=False, settings=settings)
    return time.perf_counter() - start, run.player()


def peer(name, agent, data, steps, seed):
    import d3rlpy

    def joined(key):
        return np.concatenate([x[key][: len(x["rewards"])] for x in data])

    d3rlpy.seed(seed)
    start, is_discrete = time.perf_counter(), name == "CartPole-v1"
    columns = [joined(x) for x in ("observations", "actions", "rewards", "terminations")]
    dataset = d3rlpy.dataset.MDPDataset(*columns, joined("truncations") & ~columns[3])
    config = getattr(d3rlpy.algos, f"{'Discrete' * is_discrete}{agent.upper()}Config")
    scaler = d3rlpy.preprocessing.MinMaxActionScaler(np.array([-2.0]), np.array([2.0]))
    algorithm = config(action_scaler=None if is_discrete else scaler).create()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    algorithm.fit(dataset, steps, steps, **quiet)
    return time.perf_counter() - start, lambda seen: algorithm.predict(seen[None])[0]


def learn(train, seeds, names=TASKS, agents=("bc", "cql"), **settings):
    for name in names:
        controller, *budgets = TASKS[name]
        for agent in agents:
            steps = budgets[agent == "cql"]
            data = logged(name, [0] if agent == "bc" else [0.2, 0.6, 1, 1, 1])
            mean = np.mean([x["rewards"].sum() for x in data])
            for seed in seeds:
                seconds, act = train(name, agent, data, steps, seed, **settings)
                print(
                    f"| {name} | {agent}, {steps:,} updates | {train.__name__}, seed {seed} | "
                    f"controller {score(name, controller):.0f}, data {mean:.0f} | "
                    f"{score(name, act):.0f} | {seconds:.1f} s |",
                    flush=True,
                )


def load(steps, length):
    """Runs in a process of its own, since the peak of memory only rises."""
    import tfa_bridge

    def episodes(count):
        for _ in range(count):
            yield {key: column.copy() for key, column in one.items()}

    one = logged("CartPole-v1", [0], 1)[0]
    one = {key: column[: length + (key == "observations")] for key, column in one.items()}
    env = tfa_bridge.adapt(tfa_bridge.load("CartPole-v1"), "dqn", normalize=True)
    [*tfa_bridge.load_episodes(episodes(1), env)]  # TensorFlow's own start is not the data's
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    dataset = tfa_bridge.load_episodes(episodes(steps // length), env)
    loaded = time.perf_counter()
    sum(1 for _ in dataset.batch(4096))
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024
    raw = sum(column.nbytes for column in one.values()) * (steps // length)
    print(
        f"| {steps:,} steps in episodes of {length} | loaded in {loaded - start:.2f} s | read "
        f"through in {time.perf_counter() - loaded:.1f} s | {grown / raw:.2f}x the raw bytes |"
    )


if __name__ == "__main__":
    words = sys.argv[1:] or ["load", "learn", "peer"]
    seeds = [int(x) for x in words if x.isdigit()] or range(3)
    if words[0] == "--load":
        sys.exit(load(*seeds))
    if words[0] == "--peer":
        sys.exit(learn(peer, seeds))
    for size in [(10**6, 500), (10**7, 500), (10**6, 20)] * ("load" in words):
        subprocess.run([sys.executable, __file__, "--load", *map(str, size)], check=True)
    if "learn" in words:
        learn(ours, seeds)
    if "peer" in words:
        python = os.environ.get("PEERS_PYTHON", sys.executable)
        subprocess.run([python, __file__, "--peer", *map(str, seeds)], check=True)
