"""Small configurable envs."""

import copy
import os
import sys

import gymnasium
import numpy as np
from gymnasium import spaces


class Scripted(gymnasium.Env):
    """Returns what it is told to, and records what it is given."""

    def __init__(self, observation_space=None, action_space=None, *, length=5, **results):
        self.observation_space = observation_space or spaces.Box(0, 100, (2,), np.float32)
        self.action_space = action_space or spaces.Discrete(3)
        self.length = length
        self.results = results
        self.actions, self.resets, self.closed = [], [], False

    def _result(self, name, default):
        value = self.results.get(name, default)
        return value(self) if callable(value) else value

    def _observe(self):
        return self._result("observation", lambda env: env.observation_space.sample())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.resets.append((seed, options))
        self.t = 0
        return self._observe(), self._result("info", lambda env: {})

    def step(self, action):
        self.actions.append(action)
        self.t += 1
        return (
            self._observe(),
            self._result("reward", 1.0),
            self._result("terminated", lambda env: env.t >= env.length),
            self._result("truncated", False),
            self._result("info", lambda env: {}),
        )

    def close(self):
        self.closed = True


class Duck:
    """Old Gym's oldest convention, with no base class."""

    def __init__(self, length=3, time_out=False):
        self.observation_space = spaces.Box(0, 100, (1,), np.float32)
        self.action_space = spaces.Discrete(2)
        self.length, self.time_out = length, time_out
        self.rng, self.seeds = np.random.RandomState(), []

    def seed(self, seed=None):
        self.seeds.append(seed)
        self.rng = np.random.RandomState(seed)

    def reset(self):
        self.t = 0
        return np.float32([self.rng.uniform()])

    def step(self, action):
        self.t += 1
        done = self.t >= self.length
        info = {"TimeLimit.truncated": True} if done and self.time_out else {}
        return np.float32([self.rng.uniform()]), 1, done, info


def founding_env():
    import gym

    class Founding(gym.Env):
        def __init__(self):
            self.action_space = gym.spaces.MultiDiscrete((4, 3, 2))
            self.observation_space = gym.spaces.MultiBinary((10, 10, 2))

        def reset(self):
            self.t = 0
            return np.zeros((10, 10, 2), np.int8)

        def step(self, action):
            assert self.action_space.contains(action)
            self.t += 1
            return np.ones((10, 10, 2), np.int8), 1, self.t >= 4, None

    return Founding()


class Episodic(gymnasium.Env):
    """Plays the episodes of a script, a list of (length, whether it is a time-out).

    The script moves on only when an episode is played to its end, so extra resets are harmless.
    An observation is (episode, step, sum of the actions), beside a payload that follows from it.
    """

    def __init__(self, script, payload=None, lane=0):
        self.script, self.lane = script, lane
        self.payload = copy.deepcopy(payload) or spaces.Discrete(5)
        core = spaces.Box(0, 10_000, (3,), np.float32)
        self.observation_space = spaces.Dict({"core": core, "payload": self.payload})
        self.action_space = spaces.Discrete(3)
        self.episode = self.t = self.total = 0

    def _observe(self):
        self.payload.seed(self.episode * 1000 + self.t * 10 + self.lane)
        core = np.float32([self.episode, self.t, self.total])
        return {"core": core, "payload": self.payload.sample()}

    def reset(self, *, seed=None, options=None):
        self.t = self.total = 0
        return self._observe(), {"t": 0}

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        self.total += int(action)
        length, is_time_out = self.script[self.episode % len(self.script)]
        observation, ended = self._observe(), self.t >= length
        self.episode += ended
        reward = float(10 * self.t + action)
        return observation, reward, ended and not is_time_out, ended and is_time_out, {"t": self.t}


class Reporter(gymnasium.Env):
    """Says in its info where it runs, and on action 1 does what `trouble` names."""

    def __init__(self, trouble=None):
        self.observation_space = spaces.Box(0, 255, (1,), np.uint8)
        self.action_space = spaces.Discrete(2)
        self.trouble = trouble
        if trouble == "build":
            raise KeyError("no such level")

    def reset(self, *, seed=None, options=None):
        info = {"pid": os.getpid(), "has_tf": "tensorflow" in sys.modules, "seed": seed}
        return np.uint8([0]), {**info, "options": options}

    def step(self, action):
        observation = np.uint8([1])
        if action and self.trouble == "raise":
            raise ZeroDivisionError("the simulator blew up")
        if action and self.trouble == "exit":
            os._exit(7)
        if action and self.trouble == "segfault":
            os.kill(os.getpid(), 11)
        if action and self.trouble == "interrupt":
            os.kill(os.getppid(), 2)
        while action and self.trouble in ("hang", "interrupt"):
            pass
        if action and self.trouble == "shape":
            observation = np.uint8([1, 2])
        if action and self.trouble == "lossy":
            observation = np.array([300])
        return observation, 0.0, False, False, {}
