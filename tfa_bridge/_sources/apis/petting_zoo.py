"""A PettingZoo parallel env, in which all agents act at once."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ..._spaces.errors import SpaceError, show
from .. import Abilities, Source, UnfitEnvError, rendering
from ..layers import takes
from .single import SingleSource


class PettingZooSource(Source):
    """The game as a whole. It keeps the latest results, from which each agent takes its own."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.agents: list[Hashable] = list(env.possible_agents)
        self.outer = (len(self.agents),)
        self.abilities = Abilities(takes_options=takes(env, "reset", "options"))
        self.results: tuple[Any, ...] = ()  # dicts by agent: as `reset` or `step` gave them
        if not self.agents:
            raise UnfitEnvError(f"{self.name} has no possible_agents", "List every agent there.")

    @staticmethod
    def accepts(env: object) -> bool:
        methods = ("observation_space", "action_space", "reset", "step")
        is_zoo = hasattr(env, "possible_agents") and all(
            callable(getattr(env, m, None)) for m in methods
        )
        return is_zoo and not isinstance(env, type) and not hasattr(env, "agent_iter")

    @property
    def name(self) -> str:
        return str(getattr(self.env, "metadata", {}).get("name") or type(self.env).__name__)

    @property
    def playing(self) -> list[Hashable]:
        """An env should take an agent that has ended out of `agents`, but some forget."""
        flags = self.results[2:4]
        return [agent for agent in self.env.agents if not any(part.get(agent) for part in flags)]

    def act(self, actions: Sequence[Any]) -> list[Hashable]:
        """Steps with one action for each possible agent, and gives the agents that played."""
        playing, pairs = self.playing, zip(self.agents, actions, strict=True)
        self.step({agent: action for agent, action in pairs if agent in self.env.agents})
        return playing

    def space(self, name: str) -> Any:
        return AgentSource(self, self.agents[0]).space(name)

    def reset(self, seed: int | None, options: object) -> Any:
        keywords = {} if options is None else {"options": copy.copy(options)}
        self.results = self._checked("reset", self.env.reset(seed=seed, **keywords), 2)
        return self.results

    def step(self, action: Mapping[Hashable, Any]) -> Any:
        self.results = self._checked("step", self.env.step(action), 5)
        return self.results

    def _checked(self, call: str, result: Any, count: int) -> tuple[Any, ...]:
        is_right = isinstance(result, (tuple, list)) and len(result) == count
        if not is_right or not all(isinstance(part, Mapping) for part in result):
            fix = "Follow PettingZoo's parallel API, of version 1.24 or later."
            raise SpaceError("structure", call, f"{count} dicts by agent", show(result), fix)
        if strangers := [agent for agent in self.env.agents if agent not in self.agents]:
            fix = "List in possible_agents every agent that can ever join."
            raise SpaceError("structure", "agents", "possible agents", repr(strangers[0]), fix)
        return tuple(result)

    def render(self, mode: str, keywords: Mapping[str, Any] | None) -> Any:
        return rendering.render(self.env, mode, keywords)

    def time_limits(self) -> list[int]:
        return []

    def replay_code(self, options: str | None) -> tuple[list[str], list[str]]:
        actions = "{a: x for a, x in zip(env.possible_agents, action) if a in env.agents}"
        reset = "result = env.reset(seed={seed})"
        return [reset], [f"result = env.step({actions}) if env.agents else env.reset()"]


class AgentSource(SingleSource):
    """One agent's part of what the game last returned, in the form of a single env's."""

    def __init__(self, game: PettingZooSource, agent: Hashable) -> None:
        self.env, self.game, self.agent = game.env, game, agent
        self.abilities = game.abilities

    def space(self, name: str) -> Any:
        method = getattr(self.env, f"{name}_space", None)
        return method(self.agent) if callable(method) else None

    def reset(self, seed: int | None, options: object) -> Any:
        return self._part(0, "observation"), self.game.results[-1].get(self.agent, {})

    def step(self, action: Any) -> Any:
        _, _, terminations, truncations, infos = self.game.results
        terminated, truncated = (
            terminations.get(self.agent, False),
            truncations.get(self.agent, False),
        )
        if not (terminated or truncated) and self.agent not in self.env.agents:
            terminated = True  # it has left without saying how
        observation, reward = self._part(0, "observation"), self._part(1, "reward")
        return observation, reward, terminated, truncated, infos.get(self.agent, {})

    def _part(self, index: int, name: str) -> Any:
        if self.agent not in self.game.results[index]:
            fix = "Give every agent that acted its results, on the step on which it leaves too."
            raise SpaceError("structure", name, f"an entry for {self.agent!r}", "none", fix)
        return self.game.results[index][self.agent]

    def time_limits(self) -> list[int]:
        return []
