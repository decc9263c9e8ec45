"""A PettingZoo parallel env, as a batch with a lane for each agent."""

from __future__ import annotations

import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from ...._episodes.game import require_equal_agents
from ...._episodes.options import EnvOptions
from ...._sources.apis.petting_zoo import AgentSource, PettingZooSource
from ...._sources.results import read_step
from ...._spaces import nest
from ...._spaces.describe import SpaceOptions
from ...._spaces.errors import BridgeWarning, SpaceError
from ...._spaces.leaf import Leaf
from ...._spaces.masks import find_mask
from ..faults import Flag, from_error
from .base import Outcome, SourceSubject
from .signals import check_info, check_reward, stack_masks


class GameSubject(SourceSubject):
    """Each agent's own observation is judged singly. The batch only has those that can be read."""

    _source: PettingZooSource

    def __init__(self, source: PettingZooSource, spaces: SpaceOptions, options: EnvOptions) -> None:
        require_equal_agents(source, spaces)
        super().__init__(source, spaces, options)
        self._agents = [AgentSource(source, agent) for agent in source.agents]
        self._rows: list[Any] = []
        self._masks: dict[int, tuple[str, Any]] = {}

    def decode(self, arrays: Any) -> Any:
        return self.actions.decode_each(arrays, *self.outer)

    def call_reset(self, seed: int | None) -> Any:
        try:
            self._source.reset(seed, None)
        except SpaceError as error:
            return error
        return []

    def call_step(self, action: Any) -> Any:
        """Gives the agents that acted."""
        if not self._source.playing:
            return self.call_reset(None)
        try:
            return self._source.act(action)
        except SpaceError as error:
            return error

    def read_reset(self, result: Any, flag: Flag) -> Outcome | None:
        return self.read_step(result, flag)

    def read_step(self, result: Any, flag: Flag) -> Outcome | None:
        try:
            if isinstance(result, SpaceError):
                raise result
            return self._read(result, flag)
        except SpaceError as error:
            flag(from_error("api-invalid", error))
            return None

    def _read(self, acted: list[Any], flag: Flag) -> Outcome:
        rewards = self.codecs.rewards.zero(self.outer)
        terminated, truncated = np.zeros((2, *self.outer), bool)
        observations, self._masks, playing = [], {}, self._source.playing
        if not acted:
            self._rows = [nest.map_leaves(Leaf.filler, self.observation_leaves)] * len(self._agents)
        for lane, source in enumerate(self._agents):
            if source.agent in acted and (step := read_step(source.step(None), self)):
                observation, reward, terminated[lane], truncated[lane], info = step
                check_reward(self.reward_structure, reward, (), flag)
                if self.codecs.rewards.is_scalar:
                    with suppress(TypeError, ValueError):
                        rewards[lane] = np.nan_to_num(np.float32(reward), posinf=0, neginf=0)
            elif source.agent in playing:
                observation, info = source.reset(None, None)
            else:
                continue
            check_info(info, "step" if acted else "reset", flag)
            observations.append(observation)
            with suppress(SpaceError), warnings.catch_warnings():
                warnings.simplefilter("ignore", BridgeWarning)
                self._rows[lane] = self.observations.encode(observation)
            if source.agent in playing and (found := find_mask(observation, info)):
                self._masks[lane] = found
        self.report(flag)
        starting = np.array([a in playing and a not in acted for a in self._source.agents])
        batch = nest.stack(self.observation_leaves, self._rows)
        return Outcome(batch, rewards, terminated, truncated, None, tuple(observations), starting)

    def as_given(self, outcome: Outcome) -> tuple[Any, ...]:
        return self._source.results[:2]

    def find_mask(self, outcome: Outcome) -> tuple[str, Any] | None:
        if not self._masks or self.mask is None:
            return None
        path = next(iter(self._masks.values()))[0]
        masks = [self._masks.get(lane, (path, None))[1] for lane in range(*self.outer)]
        return path, stack_masks(self.mask, masks, path)
