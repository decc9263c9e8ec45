"""A PettingZoo AEC env, in which the agents move by turns."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, Literal, cast

from ..._spaces.errors import SpaceError, show_some
from ..._spaces.rewards import SCALAR, reward_array
from .. import Abilities, Source, UnfitEnvError, options_keyword, reset_code
from ..layers import from_metadata, takes
from ..results import RAISING, Sink, Step, read_step
from .petting_zoo import LIST_AGENTS, agent_mask, is_game

Case = Literal["lost", "twice", "stuck", "unended"]

_END_AGENTS = (
    "When the game is over, set `self.terminations[agent] = True` for every agent, and leave them "
    "in `self.agents`. Start `step` with `if self.terminations[agent] or self.truncations[agent]: "
    "return self._was_dead_step(action)`, where `agent` is `self.agent_selection`."
)
_PASS_TURN = (
    "End each move's `step` by setting `self.agent_selection` to the next of `self.agents`, as "
    "with `self.agent_selection = self._agent_selector.next()`."
)
_PAY_ONCE = (
    "In each move's `step`, first set `self._cumulative_rewards[self.agent_selection] = 0` and "
    "call `self._clear_rewards()`. Then fill in `self.rewards`, and call "
    "`self._accumulate_rewards()` once. In `reset`, set both dicts to 0 for every agent."
)
_BEGIN = (
    "In `reset`, set `self.agents = list(self.possible_agents)`, `self.agent_selection`, and a "
    "dict by agent for each of `rewards`, `_cumulative_rewards`, `terminations`, `truncations` "
    "and `infos`."
)
_STATE = ("agents", "agent_selection", "rewards", "terminations", "truncations")


class TurnError(SpaceError):
    """A game breaks the rules of turns. `case` says which."""

    case: Case


def turn_error(case: Case, path: str, expected: str, found: str) -> TurnError:
    """Builds the error, with the fix for its case."""
    fix = {"stuck": _PASS_TURN, "unended": _END_AGENTS}.get(case, _PAY_ONCE)
    error = TurnError("structure", path, expected, found, fix)
    error.case = case
    return error


class TurnSource(Source):
    """Plays one move at a time, and holds what `last()` reports against what `rewards` has paid.

    Attributes:
        agent: Whose turn `read` has last seen.
        totals: What each agent has been paid in this game.
    """

    def __init__(self, env: Any) -> None:
        self.env = env
        self.agents: list[Hashable] = list(env.possible_agents)
        self.abilities = Abilities(
            "pettingzoo_aec", takes(env, "reset", "seed"), takes(env, "reset", "options")
        )
        self.sink: Sink = RAISING
        if not self.agents:
            raise UnfitEnvError(f"{self.name} has no possible_agents", LIST_AGENTS)
        self.agent, self._has_ended = self.agents[0], False

    @staticmethod
    def accepts(env: object) -> bool:
        return is_game(env) and hasattr(env, "agent_iter")

    @property
    def name(self) -> str:
        return str(from_metadata(self.env, "name") or super().name)

    def space(self, name: str, agent: Hashable = None) -> Any:
        """Gives an agent's space, by default the first one's."""
        whose = self.agents[0] if agent is None else agent
        return None if name == "reward" else getattr(self.env, f"{name}_space")(whose)

    def reset(self, seed: int | None, options: object) -> None:
        env, keywords = self.env, options_keyword(options)
        env.reset(**keywords, **({"seed": seed} if self.abilities.takes_seed else {}))
        if (missing := [name for name in _STATE if not hasattr(env, name)]) or not env.agents:
            found = f"no {(missing or _STATE)[0]}"
            raise SpaceError("structure", "reset", "a game that has begun", found, _BEGIN)
        self.totals = dict.fromkeys(self.agents, 0.0)
        self._owed = dict(self.totals)  # since each agent's last move
        self._present = list(env.agents)
        reported = getattr(env, "_cumulative_rewards", {})
        self._pay({a: x for a, x in env.rewards.items() if reported.get(a) == x})  # such as an ante
        # What a game that was cut short has left unread, as SuperSuit's wrappers do.
        self._stale = {a: _number(x) - self._owed.get(a, 0) for a, x in reported.items()}

    def read(self, observes: bool = True) -> Step:
        """Gives what `last()` does for the agent whose turn it is, with the reward as a float."""
        self.agent = agent = self.env.agent_selection
        if agent not in self._present or agent not in self._owed:
            known = show_some(x for x in self._present if x in self._owed)
            raise turn_error("stuck", "agent_selection", f"one of {known}", repr(agent))
        observation, reward, terminated, truncated, info = cast(
            Step, read_step(self.env.last(observes), self.sink)
        )
        reward = _number(reward)
        if reward != (owed := self._owed[agent]):
            reward = self._settle(reward, owed)
        self._has_ended = terminated or truncated
        return observation, reward, terminated, truncated, info

    def _settle(self, reward: float, owed: float) -> float:
        """Gives the right reward where `last()` and `rewards` differ, or reports the fault."""
        # It allows for float32 payments that have nearly cancelled out.
        size = max(abs(reward), abs(owed), *(abs(x) / 100 for x in self.totals.values()))
        if not abs(reward - owed) > 1e-4 * size:  # a NaN is for the check of the reward itself
            return reward
        error = turn_error(
            "lost" if abs(reward) < abs(owed) else "twice",
            "reward",
            f"last() to give {self.agent!r} the {owed:g} that `rewards` has paid it since its last "
            "move",
            f"{reward:g}",
        )
        is_stale = abs(reward - self._stale.get(self.agent, 0) - owed) <= 1e-4 * size
        (self.sink.warning if is_stale else self.sink.fault)(error)
        return owed

    def step(self, action: Any) -> None:
        """Makes the move of the agent that `read` has seen. One that has ended takes None."""
        env, agent = self.env, self.agent
        env.step(action)
        self._owed[agent] = self._stale[agent] = 0.0
        if not self._has_ended:
            self._pay(env.rewards)
        elif agent in env.agents:
            expected = f"{agent!r}, which has ended, to leave after its step(None)"
            raise turn_error("unended", "agents", expected, "it still there")
        else:
            self._present.remove(agent)
        if (present := env.agents) != self._present:
            for gone in (x for x in self._present if x not in present):
                owed = self._owed[gone]
                found = "it gone" + f", so its reward of {owed:g} is lost" * bool(owed)
                expected = f"{gone!r} to stay until last() has told it of its end"
                raise turn_error("unended", "agents", expected, found)
            self._present = list(present)

    def _pay(self, rewards: dict[Hashable, Any]) -> None:
        for agent, reward in rewards.items():
            if (amount := _number(reward)) and agent in self._owed:
                self._owed[agent] += amount
                self.totals[agent] += amount

    def retire(self) -> None:
        """Gives each agent its last turn, once all have ended."""
        while not self.is_over:
            self.read(observes=False)
            self.step(None)

    @property
    def is_over(self) -> bool:
        """Whether every agent has left."""
        return not self._present

    def live_agents(self) -> list[Hashable]:
        """Lists the agents that have not ended."""
        terminations, truncations = self.env.terminations, self.env.truncations
        return [x for x in self._present if not (terminations.get(x) or truncations.get(x))]

    def mask(self) -> Any:
        """Gives the mask of the present turn from the game's `action_masks`, or None."""
        return agent_mask(self.env, self.agent, is_its_turn=True)

    def result(self, agent: Hashable) -> str:
        """Says how the game has gone for an agent. Those who share the best total all win."""
        own, totals = self.totals[agent], self.totals.values()
        for other in (x for x, total in self.totals.items() if not math.isfinite(total)):
            found, fix = f"{self.totals[other]} for {other!r}", "Look for a division by 0."
            raise SpaceError("bounds", "reward", "a finite number", found, fix)
        is_best, is_worst = (math.isclose(own, pick(totals)) for pick in (max, min))
        return "loss" if not is_best else "draw" if is_worst else "win"

    def replay_code(self, options: str | None) -> tuple[list[str], list[str]]:
        reset = reset_code(self.abilities.takes_seed, options).removeprefix("result = ")
        return [reset, "result = env.last()"], [
            "env.step(action)",
            "for _ in env.possible_agents:  # each agent that has ended takes a last turn",
            "    result = env.last()",
            "    if not any(env.last()[2:4]):",
            "        break",
            "    env.step(None)",
            "    if not env.agents:",
            "        break",
        ]


def _number(reward: Any) -> float:
    return float(reward if type(reward) in (int, float) else reward_array(SCALAR, reward, ()))
