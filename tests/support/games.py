"""A multi-agent env in PettingZoo's parallel API, without its base class."""

import numpy as np
from gymnasium import spaces


class Relay:
    """Each agent plays from one step to another. It sees the step, and is paid its action."""

    metadata = {"name": "relay"}

    def __init__(self, spans=((0, 4), (0, 2), (1, 3)), fault=None):
        self.spans = {f"runner_{i}": span for i, span in enumerate(spans)}
        self.possible_agents, self.fault, self.played = list(self.spans), fault, []

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2 if self.fault == "unequal" and agent == "runner_1" else 1,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def _observe(self, acted):
        self.agents = [a for a, (start, end) in self.spans.items() if start <= self.t < end]
        seen, mask = dict.fromkeys([*acted, *self.agents]), np.int8([1, 0, 1])
        value = 99 if self.fault == "bounds" and self.t == 3 else self.t
        return {a: np.float32([value]) for a in seen}, {a: {"action_mask": mask} for a in seen}

    def reset(self, seed=None, options=None):
        self.t, self.given = 0, (seed, options)
        return self._observe([])

    def step(self, actions):
        assert list(actions) == self.agents and 1 not in actions.values()
        self.t += 1
        self.played.append(actions)
        observations, infos = self._observe(actions)
        rewards = {a: float(actions.get(a, 0)) for a in observations}
        left = {a: a not in self.agents for a in observations}
        return observations, rewards, left, dict.fromkeys(observations, False), infos
