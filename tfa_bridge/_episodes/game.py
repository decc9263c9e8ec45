"""A multi-agent env as a lane for each agent.

The game starts again when all of its agents have left. Until then, the lane of one that is not
playing is idle: it repeats LAST with no reward.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._sources import UnfitEnvError
from .._sources.apis.petting_zoo import AgentSource, PettingZooSource
from .._sources.layers import mask_method
from .._sources.results import IDLE, MID
from .._spaces import nest
from .._spaces.describe import SpaceOptions
from .._spaces.leaf import Leaf
from .._spaces.masks import MASK_KEY
from .codecs import Codecs, differing_path
from .info_keys import with_mask
from .lane import EnvRunner, Lane
from .options import EnvOptions
from .time_limit import outcome_of


class Game(EnvRunner):
    """Steps a PettingZoo game once for all of its agents' lanes."""

    source: PettingZooSource

    def __init__(self, source: PettingZooSource, options: EnvOptions) -> None:
        super().__init__(source, options)
        require_equal_agents(source, options.spaces)
        if options.info_keys:  # their spaces may have to be read from a first info
            self.reset()
        self.lanes = [AgentLane(self, AgentSource(source, a), options) for a in source.agents]

    def reset(self) -> None:
        self.call_reset()
        self.next_seed = None

    @property
    def is_over(self) -> bool:
        return outcome_of(not self.source.playing, False, self.steps, self.limit) != MID

    def advance(self, actions: Sequence[Any]) -> None:
        """Moves the game. Each lane then takes its own part of the results."""
        if self.is_over:
            self.reset()
        else:
            self.source.act(actions)
            self.steps += 1


class AgentLane(Lane):
    """One agent's lane, which reads its part of what the game last returned."""

    source: AgentSource

    def __init__(self, game: Game, source: AgentSource, options: EnvOptions) -> None:
        self._game = game
        super().__init__(source, options)
        self._shown = self._blank = nest.map_leaves(Leaf.filler, self.codecs.observation_structure)
        if isinstance(self._shown, dict) and MASK_KEY in self._shown:
            # A policy draws an action for an idle lane too, and breaks on an empty mask.
            leaves = self.codecs.observation_structure[MASK_KEY]
            self._shown[MASK_KEY] = nest.map_leaves(lambda leaf: leaf.high.copy(), leaves)

    def _find_mask_method(self) -> Callable[[], Any] | None:
        return self.source.mask if mask_method(self.gym) else None

    def _first_info(self, codecs: Codecs) -> Any:
        game = self.source.game
        info: Any = next(iter(game.results[-1].values()), {})
        if self._mask_method is None or not game.playing:
            return info
        return with_mask(info, AgentSource(game, game.playing[0]).mask)

    def start(self, _: object = None) -> tuple[int, Any, Any]:
        """Gives FIRST if the agent is playing, and otherwise an idle step."""
        game, agent = self.source.game, self.source.agent
        if self._game.steps and np.any(reward := game.results[1].get(agent, 0)):
            raise UnfitEnvError(
                f"reward: {game.name} paid {reward} to {agent!r} on a step in which that agent did "
                "not play, and no episode of its lane could count it",
                "Pay an agent between its first action and the step on which it leaves. To pay it "
                "later, keep it in `agents` until the game ends, and ignore its actions.",
            )
        if self._game.is_over or self.source.agent not in self.source.game.playing:
            self.resume({"done": True, "info": {}})
            self._shown = self._shown if self._game.steps else self._blank
            return IDLE, self._no_reward(), self._shown
        result = super().start()
        self.steps, self._shown = self._game.steps, result[2]  # one that joins late has less time
        return result

    def advance(self, action: Any) -> tuple[int, Any, Any]:
        result = self.start() if self.done else self.step(action)
        self._shown = result[2]
        return result


def require_equal_agents(source: PettingZooSource, spaces: SpaceOptions) -> None:
    """Refuses a game whose agents have different spaces."""
    first, *others = (Codecs(AgentSource(source, agent), spaces) for agent in source.agents)
    for agent, codecs in zip(source.agents[1:], others, strict=True):
        if (path := differing_path(first, codecs)) is not None:
            raise UnfitEnvError(
                f"{source.name}, {path}: expected all agents to have the space of "
                f"{source.agents[0]!r}, since they share one policy, found another for {agent!r}",
                "Pad them to one space, with SuperSuit's pad_observations_v0 and "
                "pad_action_space_v0.",
            )
