"""An env that raises on a masked action."""

import numpy as np
from gymnasium import Env, spaces


class Corridor(Env):
    """A step goes one cell left or right, towards a goal in the last. The walls are masked."""

    action_space = spaces.Discrete(2)
    shared = {}

    def __init__(self, place="info", fault=None):
        self.place, self.fault, self.observation_space = place, fault, spaces.Discrete(4000)
        self.at = self.shared if fault == "shared" else {}
        if place == "observation":
            self.observation_space = spaces.Dict(
                cell=self.observation_space, action_mask=spaces.MultiBinary(2)
            )
        if place == "method":
            self.action_masks = self._mask

    def _mask(self):
        return np.int8([self.at["cell"] > 0, self.at["cell"] < 3])

    def _observe(self):
        cell, mask = self.at["cell"] + 4 * self.colour, {"action_mask": self._mask()}
        observation = {"cell": cell, **mask} if self.place == "observation" else cell
        return observation, mask if self.place == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        dice = np.random.default_rng() if self.fault == "chance" else self.np_random
        if self.fault != "leak" or self.at.get("cell", 3) == 3:
            self.at["cell"] = int(dice.integers(2))
        self.t, self.colour = 0, int(dice.integers(1000))  # one coin could well fall alike
        return self._observe()

    def step(self, action):
        assert self._mask()[action], "a masked action"
        self.at["cell"] += 2 * int(action) - 1
        self.t += 1
        (observation, info), has_won = self._observe(), self.at["cell"] == 3
        return observation, float(has_won), has_won, self.t == 9, info
