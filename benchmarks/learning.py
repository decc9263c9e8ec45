"""What `train` learns with no settings: the final return of three seeds, and the best on the way.

    python benchmarks/learning.py [TASK | GROUP ...]
    PEERS_PYTHON benchmarks/learning.py --peer TASK ...

It needs the `envs` extra, and for some tasks popgym or minatar. With --peer it runs sb3-contrib's
RecurrentPPO, with its own defaults and one seed, on a task of the group "memory".
"""

import statistics
import sys
import time
from functools import partial

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

SEEDS, EPISODES = range(3), 50


class Store(gymnasium.Env):
    """A year of a store, in pieces and dollars. An order takes two days, and weekends are busy."""

    observation_space = spaces.Box(0, 10_000, (4,), np.int64)  # stock, two orders, the weekday
    action_space = spaces.Box(0, 200, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.orders, self.day = 150, [0, 0], 0
        return self.observe(), {}

    def observe(self):
        return np.array([min(self.stock, 10_000), *self.orders, self.day % 7])

    def step(self, action):
        order = round(float(action[0]))
        self.stock, self.orders = self.stock + self.orders[0], [self.orders[1], order]
        sold = min(self.stock, self.np_random.poisson(70 if self.day % 7 > 4 else 40))
        self.stock, self.day = self.stock - sold, self.day + 1
        profit = 12.0 * sold - 8.0 * order - 0.3 * self.stock
        return self.observe(), profit, False, self.day == 365, {}


def best_store_rule():
    """Gives the return of the best rule of the form "order up to N pieces"."""

    def play(level, seed):
        env, total = Store(), 0
        seen, _ = env.reset(seed=seed)
        for _ in range(365):
            seen, profit, *_ = env.step([np.clip(level - seen[:3].sum(), 0, 200)])
            total += profit
        return total

    return max(np.mean([play(level, seed) for seed in range(10)]) for level in range(100, 260, 10))


def cartpole_in_other_units():
    env = wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda reward: 1000 * reward)
    space = spaces.Box(-np.inf, np.inf, (4,))
    return wrappers.TransformObservation(env, lambda seen: 1000 * seen + 5000, space)


def popgym(name):
    return gymnasium.make(f"popgym:popgym-{name}-v0")


def breakout():
    from minatar.gym import BaseEnv

    return BaseEnv("breakout", use_minimal_action_set=True)


# The group, the env, the agent and the steps. The defaults were not tried on the group "unseen".
TASKS = {
    "cartpole-ppo": ("units", "CartPole-v1", "ppo", 40_000),
    "cartpole-dqn": ("units", "CartPole-v1", "dqn", 40_000),
    "other-units-ppo": ("units", cartpole_in_other_units, "ppo", 40_000),
    "other-units-dqn": ("units", cartpole_in_other_units, "dqn", 40_000),
    "cartpole-c51": ("tuned", "CartPole-v1", "c51", 40_000),
    "pendulum": ("tuned", "Pendulum-v1", "ppo", 100_000),
    "car": ("tuned", "MountainCar-v0", "auto", 200_000),
    "continuous-car": ("tuned", "MountainCarContinuous-v0", "auto", 50_000),
    "lander": ("tuned", "LunarLander-v3", "ppo", 500_000),
    "hopper": ("tuned", "Hopper-v5", "ppo", 1_000_000),
    "double-pendulum": ("unseen", "InvertedDoublePendulum-v5", "ppo", 200_000),
    "reacher": ("unseen", "Reacher-v5", "auto", 20_000),
    "store": ("unseen", Store, "ppo", 100_000),
    "breakout": ("images", breakout, "auto", 300_000),
    "hidden-speed": ("memory", partial(popgym, "PositionOnlyCartPoleEasy"), "ppo", 100_000),
    "repeat-previous": ("memory", partial(popgym, "RepeatPreviousEasy"), "ppo", 100_000),
}


def ours(group, env, agent, steps, seed):
    """Gives the final return, and the share by which the last evaluation is below the best."""
    import tfa_bridge

    settings = {"memory": 64} if group == "memory" else {}
    run = tfa_bridge.train(env, agent, steps=steps, seed=seed, settings=settings, progress=False)
    scores = run.history["eval_return"]
    best = np.nanmax(scores)
    return run.evaluate(EPISODES).returns.mean(), (best - scores[-1]) / abs(best)


def peer(group, env, agent, steps, seed):
    import torch
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    same_size = {"lstm_hidden_size": 64}
    model = RecurrentPPO("MlpLstmPolicy", make_vec_env(env, 8), seed=seed, policy_kwargs=same_size)
    return evaluate_policy(model.learn(steps), make_vec_env(env, 10), EPISODES)[:1]


def main(*words):
    learn, names = (peer, words[1:]) if words[:1] == ("--peer",) else (ours, words)
    for name, task in TASKS.items():
        if names and not {name, task[0]} & {*names}:
            continue
        results = []
        for seed in SEEDS if learn is ours else SEEDS[:1]:
            start = time.process_time()
            results.append((*learn(*task, seed), time.process_time() - start))
            print(f"  seed {seed}:", *(f"{x:.5g}" for x in results[-1]), flush=True)
        final, *scores, seconds = map(statistics.median, zip(*results, strict=True))
        own = f" {scores[0]:.0%} below the best," if scores else ""
        print(f"{name}: final {final:.5g},{own} {seconds:.0f} s of CPU", flush=True)
        if task[1] is Store:
            print(f"the best rule earns {best_store_rule():.5g}")


if __name__ == "__main__":
    main(*sys.argv[1:])
