"""Envs that an agent learns in a few hundred steps, and that know when it breaks a rule."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Doors(gymnasium.Env):
    """It shows the door that pays 1. Another door, which would pay 5, is locked by the mask."""

    action_space = spaces.Discrete(3)

    def __init__(self, mask="info", fail_at=None, nan_at=None, jackpot_at=None):
        self.jackpot_at = jackpot_at
        self.mask, self.fail_at, self.nan_at, self.calls = mask, fail_at, nan_at, 0
        self.observation_space = door = spaces.Box(0, 1, (3,))
        if mask == "observation":
            self.observation_space = spaces.Dict(door=door, action_mask=spaces.MultiBinary(3))
        if mask == "method":
            self.action_masks = self._allowed

    def _allowed(self):
        return np.int8(np.arange(3) != self.locked)

    def _show(self):
        self.paying, self.locked, _ = self.np_random.permutation(3)
        door = np.float32(np.arange(3) == self.paying)
        if self.calls == self.nan_at:
            door[1] = np.nan
        if self.mask == "observation":
            return {"door": door, "action_mask": self._allowed()}, {}
        return door, {"action_mask": self._allowed()} if self.mask == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._show()

    def step(self, action):
        assert self.mask is None or action != self.locked, "a locked door was opened"
        self.t, self.calls = self.t + 1, self.calls + 1
        if self.calls == self.fail_at:
            raise ZeroDivisionError("the door came off")
        reward = np.inf if self.calls == self.jackpot_at else float(action == self.paying)
        observation, info = self._show()
        return observation, reward, self.t == 4, False, {**info, "is_success": bool(reward)}


class Aim(gymnasium.Env):
    """One step, paid by how near the action is to the target that it shows, in its own units."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, middle=0, reach=10):
        self.middle, self.reach = middle, reach
        self.action_space = spaces.Box(middle - reach, middle + reach, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(-0.8, 0.8, 1).astype(np.float32)
        return self.target, {}

    def step(self, action):
        assert self.action_space.contains(action)
        miss = (action[0] - self.middle) / self.reach - self.target[0]
        return self.target, -abs(float(miss)), True, False, {}


class Wage(gymnasium.Env):
    """Pays 1 for ever, whatever is done."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), 1.0, False, False, {}


class Lamps(gymnasium.Env):
    """An image has a lamp on the left or the right, and a number says whether to go to it."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (8, 8, 3), np.uint8), away=spaces.Discrete(2)
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        side, away = self.np_random.integers(2, size=2)
        self.right, camera = side ^ away, np.zeros((8, 8, 3), np.uint8)
        camera[:, 4 * side : 4 * side + 4] = 255
        self.shown = {"camera": camera, "away": away}
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == self.right), True, False, {}


class Stairs(gymnasium.Env):
    """Climbs one stair a step, shows its number and is paid that much. The top ends the episode."""

    observation_space, action_space = spaces.Box(0, 1000, (1,)), spaces.Discrete(2)

    def __init__(self, height=3):
        self.height = height

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stair = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.stair += 1
        return np.float32([self.stair]), float(self.stair), self.stair == self.height, False, {}


class Cue(gymnasium.Env):
    """Shows a side at its start, and pays for naming it at its end. The third action is locked."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(3)

    def __init__(self, wait=3):
        self.wait = wait

    def action_masks(self):
        return [True, True, False]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.t = int(self.np_random.integers(2)), 0
        return self.side, {}

    def step(self, action):
        assert action != 2, "a locked action was taken"
        self.t += 1
        is_over = self.t > self.wait
        return 2 + (self.t == self.wait), float(is_over and action == self.side), is_over, False, {}
