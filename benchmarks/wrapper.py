"""One env: the wrapper, the sampler and the validator against stock TF-Agents."""

import resource

import gym
import numpy as np
from gym.envs.classic_control import CartPoleEnv
from gymnasium.envs.classic_control import CartPoleEnv as NewCartPoleEnv

import tfa_bridge

from tf_agents.environments import suite_gym, utils
from tf_agents.specs import BoundedArraySpec, array_spec

from common import coin_flips, compare, duration, print_row, seconds_per_call, start_table, stepper


class EightBoxes(gym.Env):
    def __init__(self):
        box = gym.spaces.Box(-1, 1, (4,))
        self.observation_space = gym.spaces.Dict({f"part{i}": box for i in range(8)})
        self.action_space = gym.spaces.Discrete(2)
        self.observation = self.observation_space.sample()

    def reset(self):
        return self.observation

    def step(self, action):
        return self.observation, 1.0, False, {}


class FixedLength(CartPoleEnv):
    """Ends after 100 steps, so that both validators take the same number."""

    def reset(self):
        self.steps = 0
        return super().reset()

    def step(self, action):
        self.steps += 1
        self.state = (0, 0, 0, 0)
        return super().step(action)[0], 1.0, self.steps == 100, {}


def both(make):
    return [suite.wrap_env(make(), max_episode_steps=500) for suite in (tfa_bridge, suite_gym)]


def main():
    start_table("Case", "Ours", "Stock", "Ratio")
    for label, make in (
        ("CartPole step", CartPoleEnv),
        ("Step with a Dict of 8 Boxes", EightBoxes),
    ):
        compare(label, *(stepper(env.step, coin_flips()) for env in both(make)))

    spec = BoundedArraySpec((1000,), np.int32, np.zeros(1000), np.arange(1, 1001))
    rng = np.random.RandomState(0)
    compare(
        "Sampling 1,000 per-element integer bounds",
        lambda: tfa_bridge.sample_bounded_spec(spec, rng),
        lambda: array_spec.sample_bounded_spec(spec, rng),
    )
    ours, stock = both(FixedLength)
    compare(
        "Validation, per step",
        lambda: tfa_bridge.validate_py_environment(ours),
        lambda: utils.validate_py_environment(stock),
        per=504,
    )
    overhead()
    memory()


def overhead():
    def bare_stepper(env):
        is_over = True

        def step(action):  # as under a wrapper, a reset takes a call of its own
            nonlocal is_over
            is_over = env.reset() is None if is_over else env.step(action)[2]

        return stepper(step, [int(action) for action in coin_flips()])

    start_table("Against the bare env", "Wrapped", "Bare", "Cost")
    for label, make in (("Legacy Gym's CartPole", CartPoleEnv), ("Gymnasium's", NewCartPoleEnv)):
        wrapped = stepper(tfa_bridge.wrap_env(make(), max_episode_steps=500).step, coin_flips())
        ours, bare = seconds_per_call(wrapped, bare_stepper(make()))
        print_row(label, duration(ours), duration(bare), f"{ours / bare:.2f}x")


def memory():
    def resident_kb():
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1]) * resource.getpagesize() // 1024

    step, sizes = stepper(both(CartPoleEnv)[0].step, coin_flips()), []
    for _ in range(11):
        for _ in range(100_000):
            step()
        sizes.append(resident_kb())
    print(f"\nGrowth of resident memory over a million steps: {sizes[-1] - sizes[0]} kB")


if __name__ == "__main__":
    main()
