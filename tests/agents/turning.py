"""An env with a mask, which a worker can import without TensorFlow."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Turning(gymnasium.Env):
    """Step t allows only action t. It ends on the second, and has no mask once it terminates."""

    observation_space, action_space = spaces.Discrete(9), spaces.Discrete(3)

    def __init__(self, place, terminates=False):
        self.place, self.terminates = place, terminates
        if place == "method":
            self.action_masks = self.mask

    def mask(self):
        assert not (self.terminates and self.t == 2)
        return np.arange(3) == self.t

    def info(self):
        is_shown = self.place == "info" and not (self.terminates and self.t == 2)
        return {"action_mask": self.mask()} if is_shown else {}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, self.info()

    def step(self, action):
        self.t += 1
        is_over = self.t == 2
        flags = is_over and self.terminates, is_over and not self.terminates
        return self.t, 0.0, *flags, self.info()
