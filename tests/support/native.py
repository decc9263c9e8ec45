"""A hand-written PyEnvironment. Unlike the rest of this package, it loads TensorFlow."""

import numpy as np

from tf_agents.environments import PyEnvironment
from tf_agents.specs import BoundedArraySpec
from tf_agents.trajectories import time_step as ts


class Countdown(PyEnvironment):
    """Action 0 ends the game, and it times out at zero. It draws on np.random and has no seed."""

    def __init__(self, fault=None):
        super().__init__(handle_auto_reset=fault != "no restart")
        self.fault = fault

    def observation_spec(self):
        return BoundedArraySpec((2,), np.int32, 0, 9, "observation")

    def action_spec(self):
        return BoundedArraySpec((), np.int32, 0, 3, "action")

    def _observe(self):
        values = [max(self.left, 0), np.random.randint(10)]
        if self.fault == "list":
            return values
        return np.array(values, np.int64 if self.fault == "dtype" else np.int32)

    def _reset(self):
        self.left = 4
        if self.fault == "mid at reset":
            return ts.transition(self._observe(), 0.0)
        return ts.restart(self._observe())

    def _step(self, action):
        self.left -= 1
        if self.fault == "no time step":
            return self._observe()
        if self.fault == "early restart" and self.left == 2:
            return self._reset()
        if action == 0:
            return ts.termination(self._observe(), 1.0)
        if self.left <= 0:
            return ts.truncation(self._observe(), 0.0)
        time_step = ts.transition(self._observe(), 0.5, 2.0 if self.fault == "discount" else 1.0)
        return time_step._replace(reward=np.float32("nan")) if self.fault == "reward" else time_step
