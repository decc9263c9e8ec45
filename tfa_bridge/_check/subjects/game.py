"""A PettingZoo parallel env, as a batch with a lane for each agent."""

from contextlib import suppress
from typing import Any

import numpy as np

from ..._episodes.game import require_equal_agents
from ..._episodes.options import EnvOptions
from ..._sources.apis.petting_zoo import AgentSource, PettingZooSource
from ..._sources.results import read_step
from ..._spaces import nest
from ..._spaces.describe import SpaceOptions
from ..._spaces.errors import SpaceError, without_warnings
from ..._spaces.leaf import Leaf
from ..._spaces.masks import FoundMask, find_mask
from ..faults import Fault
from . import Outcome, SourceSubject


class GameSubject(SourceSubject):
    """A PettingZoo game under test. Each agent's observation is judged before they are stacked."""

    _source: PettingZooSource
    stacks_lanes = True

    def __init__(self, source: PettingZooSource, spaces: SpaceOptions, options: EnvOptions) -> None:
        require_equal_agents(source, spaces)
        super().__init__(source, spaces, options)
        self._agents = [AgentSource(source, agent) for agent in source.agents]

    def decode(self, arrays: Any) -> Any:
        return self.actions.decode_each(arrays, *self.outer)

    def reset(self, seed: int | None) -> Outcome:
        self._source.reset(seed if self.is_seedable else None, None)
        self._rows = [nest.map_leaves(Leaf.filler, self.observation_leaves)] * len(self._agents)
        return self._read([])

    def step(self, action: Any) -> Outcome:
        if not (playing := self._source.playing):
            return self.reset(None)
        kept = [agent for agent in self.env.agents if agent not in playing]
        acted = self._source.act(action)
        # One whose flag stays set is harmless: its lane stays idle.
        if revived := [agent for agent in self._source.playing if agent in kept]:
            message = (
                f"{revived[0]!r} was terminated or truncated but stayed in agents, and plays on "
                "one step later, so its lane starts another episode in the middle of the game"
            )
            self.flag(Fault("api-invalid/kept-agent", "agents", message, "warning"))
        return self._read(acted)

    def _read(self, acted: list[Any]) -> Outcome:
        rewards = self.codecs.rewards.zero(self.outer)
        terminated, truncated = np.zeros((2, *self.outer), bool)
        observations, playing = {}, self._source.playing
        self._masks: list[FoundMask | None] = [None] * len(self._agents)
        for lane, source in enumerate(self._agents):
            known = len(self.faults)
            if source.agent in acted and (step := read_step(source.step(None), self)):
                observation, reward, terminated[lane], truncated[lane], info = step
                self.faults += self.reward_faults(reward, ())
                with (
                    suppress(TypeError, ValueError, LookupError, OverflowError),
                    np.errstate(all="ignore"),
                ):
                    rewards[lane] = np.reshape(reward, rewards[lane].shape)
            elif source.agent in playing:
                observation, info = source.reset(None, None)
            else:
                continue
            self.check_info(info, "step" if acted else "reset")
            self.faults[known:] = [fault.of_agent(source.agent) for fault in self.faults[known:]]
            observations[source.agent] = observation
            with suppress(SpaceError), without_warnings():
                self._rows[lane] = self.observations.encode(observation)
            if source.agent in playing:
                self._masks[lane] = find_mask(observation, info, source.mask)
        batch = nest.stack(self.observation_leaves, self._rows)
        have_acted = np.array([agent in acted for agent in self._source.agents])
        each = (*observations.values(),), (*observations,)
        return Outcome(batch, rewards, terminated, truncated, None, have_acted, *each)

    def as_given(self, outcome: Outcome) -> tuple[Any, ...]:
        return self._source.results[:2]

    def find_mask(self, outcome: Outcome) -> FoundMask | None:
        return self._stack_masks(self._masks)
