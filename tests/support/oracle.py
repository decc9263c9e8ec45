"""A game, and what TF-Agents should see of it, worked out without the bridge."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Trouble(Exception):
    pass


def allowed(t):
    return np.int8([t % 3 != 0, t % 3 != 1, t % 3 != 2])


class Game(gymnasium.Env):
    """Ends after `length` steps. It reuses its buffers, and refuses masked actions.

    An episode follows from its actions and its reset options alone, so a hidden one is harmless.
    """

    action_space = spaces.Discrete(3)

    def __init__(self, length, times_out, mask_place, alarm=None):
        self.length, self.times_out, self.mask_place = length, times_out, mask_place
        self.alarm = alarm or (lambda: None)
        self.core, self.mask = np.zeros(3, np.float32), np.zeros(3, np.int8)
        self.clock = self.core[:1]  # a view, which a restored state must keep
        self.moves = [self.move]
        parts = {"core": spaces.Box(0, 1000, (3,))}
        if mask_place == "observation":
            parts["action_mask"] = spaces.MultiBinary(3)
        self.observation_space = spaces.Dict(parts)

    def move(self, action):
        self.clock += 1
        self.core[1] += action

    def observe(self):
        self.mask[:] = allowed(int(self.core[0]))
        observation, info = {"core": self.core}, {"t": int(self.core[0])}
        (observation if self.mask_place == "observation" else info)["action_mask"] = self.mask
        return observation, info

    def reset(self, *, seed=None, options=None):
        self.alarm()
        self.core[:] = 0, 0, 0 if options is None else options["level"]
        return self.observe()

    def step(self, action):
        assert allowed(int(self.core[0]))[action], "a masked action"
        self.moves[0](action)
        self.alarm()
        observation, info = self.observe()
        ended = bool(self.core[0] >= self.length)
        return (
            observation,
            1.0 + action,
            ended and not self.times_out,
            ended and self.times_out,
            info,
        )


class Tally(gymnasium.Wrapper):
    """Keeps state: it pays the episode's return so far, and a bonus when it hears of a time-out."""

    def reset(self, **keywords):
        self.total = 0.0
        return self.env.reset(**keywords)

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.total += reward
        return observation, self.total + 100 * truncated, terminated, truncated, info


class Expected:
    """One lane's time steps, as (step type, reward, discount, core, mask)."""

    def __init__(self, length, times_out, *, limit, discount, level, tally, hears_limit):
        self.length, self.times_out, self.limit, self.discount = length, times_out, limit, discount
        self.level, self.tally, self.hears_limit = level, tally, hears_limit
        self.is_over = True

    def reset(self):
        self.t = self.sum = self.total = 0
        self.is_over = False
        return 0, 0, 1, [0, 0, self.level], allowed(0).tolist()

    def step(self, action):
        if self.is_over:
            return self.reset()
        self.t, self.sum, self.total = self.t + 1, self.sum + action, self.total + 1 + action
        ends = self.t == self.length
        is_cut = self.t == self.limit and not ends
        self.is_over = ends or is_cut
        reward = 1 + action
        if self.tally:
            reward = self.total + 100 * ((ends and self.times_out) or (is_cut and self.hears_limit))
        discount = 0 if ends and not self.times_out else self.discount
        core = [self.t, self.sum, self.level]
        return 1 + self.is_over, reward, discount, core, allowed(self.t).tolist()
