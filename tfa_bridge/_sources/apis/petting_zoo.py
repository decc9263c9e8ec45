"""A PettingZoo parallel env, in which all agents act at once."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ..._spaces.errors import SpaceError, show
from .. import Abilities, Source, UnfitEnvError, options_keyword, reset_code
from ..layers import inherits, mask_method, takes
from ..results import final_key
from .single import SingleSource

LIST_AGENTS = "Set self.possible_agents in __init__ to a list of every agent that can ever play."
_RESULTS = {
    "reset": (
        ("observations", "infos"),
        "Return observations, {agent: {} for agent in self.agents}.",
    ),
    "step": (
        ("observations", "rewards", "terminations", "truncations", "infos"),
        "Return five dicts by agent: split dones into terminations and truncations.",
    ),
}


class PettingZooSource(Source):
    """The game as a whole. It keeps the latest results, from which each agent takes its own."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.agents: list[Hashable] = list(env.possible_agents)
        self.outer = (len(self.agents),)
        self.abilities = Abilities(
            "pettingzoo", takes(env, "reset", "seed"), takes(env, "reset", "options")
        )
        self.results: tuple[Any, ...] = ()  # dicts by agent: as `reset` or `step` gave them
        self._has_reset_itself = False
        if not self.agents:
            raise UnfitEnvError(f"{self.name} has no possible_agents", LIST_AGENTS)

    @staticmethod
    def accepts(env: object) -> bool:
        return is_game(env) and not hasattr(env, "agent_iter")

    @property
    def name(self) -> str:
        return str(getattr(self.env, "metadata", {}).get("name") or type(self.env).__name__)

    @property
    def playing(self) -> list[Hashable]:
        """The agents whose episodes go on. Some envs forget to take the others out of `agents`."""
        if self._has_reset_itself:  # `agents` is that of the next game
            return []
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
        keywords = options_keyword(options)
        if self.abilities.takes_seed:
            keywords["seed"] = seed
        self.results = self._checked("reset", self.env.reset(**keywords))
        self._has_reset_itself = False
        return self.results

    def step(self, action: Mapping[Hashable, Any]) -> Any:
        self.results = self._checked("step", self.env.step(action))
        _, _, terminations, truncations, infos = self.results
        has_ended = all(terminations.get(agent) or truncations.get(agent) for agent in action)
        self._has_reset_itself = has_ended and any(
            agent in self.env.agents and final_key(infos.get(agent)) for agent in action
        )
        return self.results

    def _checked(self, call: str, result: Any) -> tuple[Any, ...]:
        names, fix = _RESULTS[call]
        is_right = isinstance(result, (tuple, list)) and len(result) == len(names)
        if not is_right or not all(isinstance(part, Mapping) for part in result):
            expected = f"{len(names)} dicts by agent, ({', '.join(names)})"
            found = "one dict" if isinstance(result, Mapping) else show(result)
            if is_right:
                pairs = zip(names, result, strict=True)
                wrong = {name: part for name, part in pairs if not isinstance(part, Mapping)}
                found = " and ".join(f"{show(part)} as {name}" for name, part in wrong.items())
                fix = f"Return {' and '.join(wrong)} as {{agent: ... for agent in observations}}."
                if names[0] in wrong:
                    fix = "Make each a dict with an entry for every agent that plays."
            raise SpaceError("structure", call, expected, found, fix)
        if not hasattr(self.env, "agents"):
            fix = "Set self.agents = list(self.possible_agents) in reset."
            raise SpaceError("structure", "agents", "a list of the agents that play", "none", fix)
        if strangers := [agent for agent in self.env.agents if agent not in self.agents]:
            fix = "List in possible_agents every agent that can ever join."
            raise SpaceError("structure", "agents", "possible agents", repr(strangers[0]), fix)
        return tuple(result)

    def replay_code(self, options: str | None) -> tuple[list[str], list[str]]:
        actions = "{a: x for a, x in zip(env.possible_agents, action) if a in env.agents}"
        reset = reset_code(self.abilities.takes_seed, options)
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

    def mask(self) -> Any:
        """Gives the agent's mask from the game's `action_masks()`, while the agent plays."""
        return agent_mask(self.env, self.agent) if self.agent in self.game.playing else None

    def _part(self, index: int, name: str) -> Any:
        if self.agent not in self.game.results[index]:
            fix = "Give every agent that acted its results, on the step on which it leaves too."
            raise SpaceError("structure", name, f"an entry for {self.agent!r}", "none", fix)
        return self.game.results[index][self.agent]


def is_game(env: object) -> bool:
    """Tells whether this has the agents and the methods of a PettingZoo env of either kind."""
    methods = ("observation_space", "action_space", "reset", "step")
    has_all = hasattr(env, "possible_agents") and all(
        callable(getattr(env, name, None)) for name in methods
    )
    return has_all and not isinstance(env, type)


def agent_mask(env: Any, agent: Hashable, *, is_its_turn: bool = False) -> Any:
    """Gives an agent's mask from `action_masks`, which takes the agent or gives a dict by agent.

    On the agent's own turn, it may also give just that mask.
    """
    if (method := mask_method(env)) is None or agent not in getattr(env, "agents", ()):
        return None
    parameters = inspect.signature(method).parameters.values()
    if any(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters):
        return method(agent)
    masks = method()
    if is_its_turn and not (isinstance(masks, Mapping) and agent in masks):
        return masks
    return masks.get(agent) if isinstance(masks, Mapping) else None


def agent_masks(env: Any) -> list[Any]:
    """Gives `agent_mask` for each of a game's lanes."""
    return [agent_mask(env, agent) for agent in env.possible_agents]


def game_refusal(env: Any) -> tuple[str, str] | None:
    """Says why something that looks like a game is none, and what to do about it."""
    space = getattr(env, "observation_space", None)
    has_agents = hasattr(env, "possible_agents") or hasattr(env, "agents")
    is_zoo = has_agents or any(inherits(env, "pettingzoo", x) for x in ("ParallelEnv", "AECEnv"))
    if not is_zoo or not (inspect.isroutine(space) or space is None or isinstance(space, dict)):
        return None
    if not hasattr(env, "possible_agents"):
        return "a PettingZoo game with no possible_agents", LIST_AGENTS
    return "a PettingZoo game that lacks a method", (
        "Give it the methods observation_space(agent), action_space(agent), reset and step. If "
        "its agents take turns, derive it from pettingzoo.AECEnv."
    )
