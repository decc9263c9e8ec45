"""Games by turns, in PettingZoo's AEC API."""

import numpy as np
import pytest
from gymnasium import spaces

AECEnv = pytest.importorskip("pettingzoo").AECEnv


class Game(AECEnv):
    """The bookkeeping that PettingZoo asks for, around a subclass's `start` and `move`."""

    metadata = {"render_modes": []}
    possible_agents = ["north", "south"]

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "random"):
            self.random = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos, self.agent_selection = {x: {} for x in self.agents}, self.agents[0]
        self.start()

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        self._cumulative_rewards[agent] = 0
        self._clear_rewards()
        self.move(agent, action)
        self._accumulate_rewards()
        self._deads_step_first()


class Nim(Game):
    """Each takes one to three stones, and who takes the last wins. A heap of 4n is lost."""

    def __init__(self, heap=10, mask="observation"):
        self.heap, self.mask = heap, mask
        if mask == "method":
            self.action_masks = self.legal

    def observation_space(self, agent):
        stones = spaces.Discrete(self.heap + 1)
        mask = spaces.Box(0, 1, (3,), np.int8)
        is_shown = self.mask == "observation"
        return spaces.Dict(observation=stones, action_mask=mask) if is_shown else stones

    def action_space(self, agent):
        return spaces.Discrete(3, start=1)

    def legal(self, agent=None):
        return (np.arange(1, 4) <= self.stones).astype(np.int8)

    def observe(self, agent):
        if self.mask == "observation":
            return {"observation": self.stones, "action_mask": self.legal()}
        return self.stones

    def start(self):
        self.stones = self.heap
        self.tell()

    def tell(self):
        if self.mask == "info":
            self.infos = {
                x: {"action_mask": self.legal()} if self.stones else {} for x in self.agents
            }

    def move(self, agent, action):
        assert 1 <= action <= self.stones
        self.stones -= int(action)
        self.agent_selection = other = self.agents[1 - self.agents.index(agent)]
        self.tell()
        if not self.stones:
            self.end(agent, other)

    def end(self, winner, loser):
        self.rewards = {winner: 1, loser: -1}
        self.terminations = dict.fromkeys(self.agents, True)


def take_one(observation):
    return 1


def perfect(observation):
    return observation["observation"] % 4 or 1


class Brawl(Game):
    """Three agents move in any order, pay each other at random, and drop out one by one.

    `log` has each move of the game as its agent, the action and what it paid to whom.
    """

    possible_agents = ["a", "b", "c"]

    def observation_space(self, agent):
        return spaces.Box(0, np.inf, (2,))

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def observe(self, agent):
        self.shown[:] = len(self.log), self.possible_agents.index(agent)
        return self.shown  # always the same array

    def start(self):
        self.log, self.ends, self.shown = [], {}, np.zeros(2, np.float32)
        self.agent_selection = self.agents[self.random.integers(3)]

    def move(self, agent, action):
        self.rewards = {x: float(self.random.integers(-2, 3)) for x in self.agents}
        self.log.append((agent, action, dict(self.rewards)))
        for each in self.agents:
            if (chance := self.random.random()) < 0.15:
                (self.terminations if chance < 0.1 else self.truncations)[each] = True
                self.ends[each] = len(self.log), chance < 0.1
        live = [x for x in self.agents if x not in self.ends] or self.agents
        self.agent_selection = live[self.random.integers(len(live))]
