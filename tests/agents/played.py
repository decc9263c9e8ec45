"""A batch that plays back the step types and values it is given."""

import numpy as np

from tf_agents.environments import PyEnvironment
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories import TimeStep


class Played(PyEnvironment):
    """Each row has an entry for each lane. A value is both the observation and the reward."""

    batched = True

    def __init__(self, types, values):
        super().__init__()
        self.types, self.values = np.int32(types), np.float32(values)

    @property
    def batch_size(self):
        return self.types.shape[1]

    def observation_spec(self):
        return ArraySpec((1,), np.float32)

    def action_spec(self):
        return BoundedArraySpec((), np.int64, 0, 1)

    def _reset(self):
        self.row = -1
        return self._step(None)

    def _step(self, action):
        self.row = (self.row + 1) % len(self.types)
        values = self.values[self.row]
        return TimeStep(self.types[self.row], values, np.ones_like(values), values[:, None])
