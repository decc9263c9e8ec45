"""`train` beside its peers: steps a second for the same work, and the time to a good policy.

    python benchmarks/training.py PEERS_PYTHON rates [ROUNDS]
    python benchmarks/training.py PEERS_PYTHON start
    python benchmarks/training.py PEERS_PYTHON learning [ours | theirs | both] [TASK ...]

PEERS_PYTHON is the Python of a virtualenv with stable-baselines3, sb3-contrib, sbx-rl and Box2D.
Each measurement is a process of its own, and the libraries take turns.
"""

import importlib
import json
import os
import statistics
import subprocess
import sys
import time

# The agent, the env, the steps that are timed, and the same work in each library's words.
# Each side makes sixteen of DQN's updates at a time.
SMALL = {"policy_kwargs": {"net_arch": [64, 64]}}
RATES = {
    "ppo": (
        "CartPole-v1",
        61_440,
        {"layers": [64, 64], "rollout": 128, "epochs": 4, "batch_size": 256},
        {"n_steps": 128, "n_epochs": 4, "batch_size": 256, **SMALL},
    ),
    "dqn": (
        "CartPole-v1",
        9600,
        {
            "layers": [64, 64],
            "train_every": 1,
            "batch_size": 64,
            "n_step": 1,
            "learning_starts": 100,
        },
        {"train_freq": 16, "gradient_steps": 16, "batch_size": 64, **SMALL},
    ),
    "sac": (
        "Pendulum-v1",
        1200,
        {"layers": [256, 256], "batch_size": 256, "learning_starts": 100},
        {},
    ),
}
PEERS = "stable_baselines3", "sbx"
# The env, the agent, the mean return to reach, the steps between evaluations, and the budget.
TASKS = {
    "cartpole-ppo": ("CartPole-v1", "ppo", 475, 2048, 100_000),
    "cartpole-dqn": ("CartPole-v1", "dqn", 475, 2000, 100_000),
    "pendulum-sac": ("Pendulum-v1", "sac", -200, 1000, 20_000),
    "pendulum-td3": ("Pendulum-v1", "td3", -200, 1000, 20_000),
    "lander-ppo": ("LunarLander-v3", "ppo", 200, 20_480, 500_000),
    "taxi-ppo": ("Taxi", "ppo", 7, 10_240, 300_000),
}
SEEDS, EPISODES = range(5), 10


def our_rate(agent):
    import tfa_bridge

    env, steps, settings, _ = RATES[agent]
    warm_up, marks = steps // 3, []
    settings = {**settings, "eval_every": 0, "log_every": warm_up}

    def mark(run):
        marks.append((run.steps, time.perf_counter()))

    total = steps + warm_up
    tfa_bridge.train(env, agent, steps=total, settings=settings, callback=mark, progress=False)
    return (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1])


def our_start(agent):
    """Gives the seconds from the call to the env's first step, once TensorFlow is imported."""
    import gymnasium

    from tfa_bridge import train

    def make():
        env = gymnasium.make(RATES[agent][0])
        return gymnasium.wrappers.TransformReward(
            env, lambda x: times.append(time.perf_counter()) or x
        )

    times = [time.perf_counter()]
    train(make, agent, steps=10_000, callback=lambda run: False, progress=False)
    return times[1] - times[0]


def their_rate(agent, name):
    library = peer(name)
    from stable_baselines3.common.env_util import make_vec_env

    env, steps, _, settings = RATES[agent]
    env = make_vec_env(env, 8 if agent == "ppo" else 1)
    model = getattr(library, agent.upper())("MlpPolicy", env, **settings).learn(steps // 3)
    start = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return steps / (time.perf_counter() - start)


def our_steps(task, seed):
    import tfa_bridge

    env, agent, goal, every, budget = TASKS[task]

    def goes_on(run):
        return not run.history["eval_return"][-1] >= goal

    settings = {"eval_every": every, "eval_episodes": EPISODES}
    run = tfa_bridge.train(
        env,
        agent,
        steps=budget,
        seed=int(seed),
        settings=settings,
        callback=goes_on,
        progress=False,
    )
    return None if goes_on(run) else run.steps


def their_steps(task, seed):
    library = peer()
    import gymnasium
    from sb3_contrib import MaskablePPO
    from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
    from stable_baselines3.common import callbacks
    from stable_baselines3.common.env_util import make_vec_env

    name, agent, goal, every, budget = TASKS[task]
    name = max(
        known for known in gymnasium.registry if known.startswith(name) and "Con" not in known
    )

    class Masked(gymnasium.Wrapper):
        def action_masks(self):
            return self.unwrapped.action_mask(self.unwrapped.s)

    is_masked = hasattr(gymnasium.make(name).unwrapped, "action_mask")
    env, judge = (
        make_vec_env(
            name, count, int(seed) + 1000 * count, wrapper_class=Masked if is_masked else None
        )
        for count in (1, EPISODES)
    )
    stop = callbacks.StopTrainingOnRewardThreshold(goal)
    evaluation = (MaskableEvalCallback if is_masked else callbacks.EvalCallback)(
        judge, stop, n_eval_episodes=EPISODES, eval_freq=every, verbose=0
    )
    kind = MaskablePPO if is_masked else getattr(library, agent.upper())
    model = kind("MlpPolicy", env, seed=int(seed)).learn(budget, evaluation)
    return model.num_timesteps if evaluation.best_mean_reward >= goal else None


def peer(name=PEERS[0]):
    import torch

    torch.set_num_threads(1)  # its faster setting for networks this small
    return importlib.import_module(name)


def in_process(python, function, *arguments):
    """Gives the function's result, and the seconds that its whole process took."""
    start, command = time.perf_counter(), [python, __file__, function, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1]), time.perf_counter() - start


def rates(peers, rounds=3):
    for agent in RATES:
        sides = [(sys.executable, "our_rate", agent)]
        sides += [(peers, "their_rate", agent, name) for name in PEERS]
        found = [[in_process(*side)[0] for side in sides] for _ in range(int(rounds))]
        ours, *theirs = map(statistics.median, zip(*found, strict=True))
        print(f"{agent}: {ours:,.0f} steps a second", flush=True)
        for i, name in enumerate(PEERS):
            ratios = ", ".join(f"{each[0] / each[i + 1]:.2f}x" for each in found)
            print(f"  against {theirs[i]:,.0f} for {name}: {ratios}", flush=True)


def start(peers):
    for agent in RATES:
        print(
            f"{agent}: {in_process(sys.executable, 'our_start', agent)[0]:.1f} s to the first step"
        )


def learning(peers, side="both", *tasks):
    sides = {"ours": (sys.executable, "our_steps"), "theirs": (peers, "their_steps")}
    for task in tasks or TASKS:
        for seed in SEEDS:
            for name in sides if side == "both" else [side]:
                before = sum(os.times()[2:4])
                steps, seconds = in_process(*sides[name], task, seed)
                reached = f"{steps:,} steps" if steps else "not reached"
                times = f"{seconds:.0f} s, of CPU {sum(os.times()[2:4]) - before:.0f} s"
                print(f"{task}, seed {seed}, {name}: {reached}, {times}", flush=True)


if __name__ == "__main__":
    first, *rest = sys.argv[1:] or sys.exit(__doc__)
    if first.startswith(("our_", "their_")) and first in globals():
        print(json.dumps(globals()[first](*rest)))
    else:
        {"rates": rates, "start": start, "learning": learning}[rest[0]](first, *rest[1:])
