"""`train` beside Stable-Baselines3: steps a second for the same work, and time to a good policy.

    python benchmarks/training.py SB3_PYTHON rates [ROUNDS]
    python benchmarks/training.py SB3_PYTHON learning [ours | theirs | both] [TASK ...]

SB3_PYTHON is the Python of a virtualenv with stable-baselines3, sb3-contrib and Box2D. Each
measurement is a process of its own, and the two libraries take turns.
"""

import json
import os
import statistics
import subprocess
import sys
import time

# The agent, the env, the steps that are timed, and the same work in each library's words.
RATES = {
    "ppo": (
        "CartPole-v1",
        40_960,
        {"layers": [64, 64], "rollout": 128, "epochs": 4, "batch_size": 256},
        {"n_steps": 128, "n_epochs": 4, "batch_size": 256},
    ),
    "dqn": (
        "CartPole-v1",
        3000,
        {
            "layers": [100, 50],
            "train_every": 1,
            "batch_size": 64,
            "n_step": 1,
            "learning_starts": 100,
        },
        {"train_freq": 1, "batch_size": 64, "policy_kwargs": {"net_arch": [100, 50]}},
    ),
    "sac": ("Pendulum-v1", 600, {"layers": [256, 256], "learning_starts": 100}, {}),
}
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
    warm_up, marks = steps // 4, []
    settings = {**settings, "eval_every": 0, "log_every": warm_up}

    def mark(run):
        marks.append((run.steps, time.perf_counter()))

    total = steps + warm_up
    tfa_bridge.train(env, agent, steps=total, settings=settings, callback=mark, progress=False)
    return (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1])


def their_rate(agent):
    library = peer()
    from stable_baselines3.common.env_util import make_vec_env

    env, steps, _, settings = RATES[agent]
    env = make_vec_env(env, 8 if agent == "ppo" else 1)
    model = getattr(library, agent.upper())("MlpPolicy", env, **settings).learn(steps // 4)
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


def peer():
    import stable_baselines3
    import torch

    torch.set_num_threads(1)  # its faster setting for networks this small
    return stable_baselines3


def in_process(python, function, *arguments):
    """Gives the function's result, and the seconds that its whole process took."""
    start, command = time.perf_counter(), [python, __file__, function, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1]), time.perf_counter() - start


def rates(sb3, rounds=3):
    sides = (sys.executable, "our_rate"), (sb3, "their_rate")
    for agent in RATES:
        pairs = [[in_process(*side, agent)[0] for side in sides] for _ in range(int(rounds))]
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        ratios = ", ".join(f"{a / b:.2f}x" for a, b in pairs)
        print(f"{agent}: {ours:,.0f} steps a second against {theirs:,.0f}; {ratios}", flush=True)


def learning(sb3, side="both", *tasks):
    sides = {"ours": (sys.executable, "our_steps"), "theirs": (sb3, "their_steps")}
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
        {"rates": rates, "learning": learning}[rest[0]](first, *rest[1:])
