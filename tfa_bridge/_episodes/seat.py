"""One seat of a game by turns, as a single env whose step runs from its move to its next turn."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from .._options import suggest
from .._sources import NotAnEnvError, Source, UnfitEnvError
from .._sources.apis.single import SingleSource
from .._sources.apis.turns import TurnSource, turn_error
from .._sources.layers import from_metadata, holds_seat, mask_method, unwrapped
from .._sources.results import Step
from .._sources.snapshots import try_deepcopy
from .._spaces import nest
from .._spaces.masks import MASK_KEY, find_mask
from .codecs import differing_path
from .opponents import RANDOM, Held, Move, Opponent, Sides, Turn
from .options import EnvOptions
from .side import Side

SEAT_KEY, RESULT_KEY = "seat", "game_result"  # in the info
_MOST_MOVES = 100_000  # of the others, between two of ours


class NoOpponentError(NotAnEnvError):
    """A game by turns was given without an opponent."""


class HasOpponentError(UnfitEnvError):
    """An opponent was given for a game that has one."""


class Seat:
    """Plays the other agents' turns inside `reset` and `step`.

    A batch may do that work beforehand, with `begin_game` or `begin_move` and then `answer`, so
    that one opponent moves in all of its games at once.
    """

    reward_space = None
    _result: Step  # our latest turn

    def __init__(self, game: TurnSource, options: EnvOptions) -> None:
        self.env, self._game, self._fixed = game.env, game, options.seat
        self._opponent, self._is_outside = options.opponent, isinstance(options.opponent, Held)
        self._sides = {x: Side(game, x, options.spaces) for x in game.agents}
        self._require_seat()
        self._agent = game.agents[0] if self._fixed is None else self._fixed
        self.observation_space = game.space("observation", self._agent)
        self.action_space = game.space("action", self._agent)
        self._has_mask_method = mask_method(self.env) is not None
        self._random = np.random.default_rng()
        self._is_begun, self._info_mask = False, None
        if isinstance(self._opponent, Opponent):
            self._opponent.join(self.sides(), 1)

    def _require_seat(self) -> None:
        game, (first, *others) = self._game, self._sides
        if self._fixed is not None and self._fixed not in game.agents:
            advice = suggest(str(self._fixed), [*map(str, game.agents)])
            raise ValueError(f"seat: {game.name} has no agent {self._fixed!r}.{advice}")
        for agent in others if self._fixed is None else ():
            if path := differing_path(self._sides[first].codecs, self._sides[agent].codecs):
                raise UnfitEnvError(
                    f"{game.name}, {path}: expected all agents to have the space of {first!r}, "
                    f"since one policy takes every seat, found another for {agent!r}",
                    f"Pass seat={first!r} and an opponent, or pad the spaces with SuperSuit's "
                    "pad_observations_v0 and pad_action_space_v0.",
                )

    def sides(self) -> Sides:
        """Gives the leaves of each agent that an opponent may play."""
        others = ((x, side.codecs) for x, side in self._sides.items() if x != self._fixed)
        return {
            x: (codecs.observations.structure, codecs.actions.structure) for x, codecs in others
        }

    @property
    def unwrapped(self) -> Any:
        return unwrapped(self.env)

    def render(self, **keywords: Any) -> Any:
        return self.env.render(**keywords)

    def close(self) -> Any:
        return self._game.close()

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[Any, Any]:
        """Starts a game, and plays up to our first turn."""
        self._finish(None if self._is_begun else self.begin_game(seed, options))
        observation, self._early, _, _, info = self._result
        if self._has_ended:  # no action will count, but a policy still draws one
            info = {key: value for key, value in info.items() if key != RESULT_KEY}
            if self._info_mask is not None:
                info[MASK_KEY] = self._info_mask
            return _allowing_all(observation), _allowing_all(info)
        return observation, info

    def step(self, action: Any) -> Step:
        """Makes our move, and plays up to our next turn. Any pay from before the first is added."""
        self._finish(None if self._is_begun else self.begin_move(action))
        observation, reward, terminated, truncated, info = self._result
        reward, self._early = reward + self._early, 0.0
        return observation, reward, terminated, truncated, info

    def begin_game(self, seed: int | None, options: object) -> Turn | None:
        """Does the work of `reset` up to a move of the batch's opponent, if one is due."""
        self._is_begun = False
        if seed is not None:
            self._random = np.random.default_rng([seed, 1])
            for side in self._sides.values():
                side.forget()
        self._game.reset(seed, options)
        if self._fixed is None:
            self._agent = self.env.agents[self._random.integers(len(self.env.agents))]
        self._memories: dict[Hashable, Any] = {}
        self._has_ended, self._moves = False, 0
        return self._play()

    def begin_move(self, action: Any) -> Turn | None:
        """Does the work of `step` up to a move of the batch's opponent, if one is due."""
        if self._has_ended:  # before our first move, so its reward is the early one
            self._result, self._is_begun = (self._result[0], 0.0, *self._result[2:]), True
            return None
        self._game.step(action)
        self._moves = 0
        return self._play()

    def answer(self, move: Move) -> Turn | None:
        """Makes the move that was asked for, and plays on."""
        self._memories[self._game.agent] = move.memory
        self._move(move.action, may_be_random=True)
        return self._play()

    def _finish(self, turn: Turn | None) -> None:
        while turn is not None:  # a batch's opponent is out of reach only when spaces are read
            turn = self.answer(Move(None) if self._is_outside else self._opponent.moves([turn])[0])
        self._is_begun = False

    def _play(self) -> Turn | None:
        """Plays until it is our turn, or an `Opponent`'s. After our end, it plays the game out."""
        game, opponent = self._game, self._opponent
        while not game.is_over:
            observation, reward, terminated, truncated, info = game.read()
            has_ended, info = terminated or truncated, self._with_mask(info)
            if game.agent == self._agent and not self._has_ended:
                info = {**info, SEAT_KEY: self._agent}
                self._result = observation, reward, terminated, truncated, info
                self._has_ended = has_ended
                if not has_ended:
                    break
                if not game.live_agents():
                    game.retire()
                    break
                self._result = try_deepcopy(self._result)
            self._count_move()
            self._turn = Turn(observation, info, self._memories.get(game.agent))
            if has_ended:
                game.step(None)
            elif self._is_outside or isinstance(opponent, Opponent):
                return self._turn
            elif isinstance(opponent, str):
                self._move(None, may_be_random=True)
            else:
                self._move(opponent(observation), may_be_random=False)
        else:
            if not self._has_ended:
                raise UnfitEnvError(
                    f"seat: a game of {game.name} was over without a turn for {self._agent!r}",
                    "Choose an agent that is in `agents` in every game, or leave seat out.",
                )
        if self._has_ended:
            self._result[4][RESULT_KEY] = game.result(self._agent)
        self._is_begun = True
        return None

    def _count_move(self) -> None:
        self._moves += 1
        if self._moves > _MOST_MOVES:
            found = f"{_MOST_MOVES:,} moves of the others, the last by {self._game.agent!r}"
            if self._has_ended:
                raise turn_error("unended", "terminations", "the game to end", found)
            raise turn_error("stuck", "agent_selection", f"a turn for {self._agent!r}", found)

    def _with_mask(self, given: object) -> Mapping[Any, Any]:
        """Puts a mask from the game's method into the info, since only now is it this agent's."""
        info = given if isinstance(given, Mapping) else {}
        if self._has_mask_method and MASK_KEY not in info:
            info = {**info, MASK_KEY: self._game.mask()}
        if info.get(MASK_KEY) is not None:
            self._info_mask = info[MASK_KEY]
        return info

    def _move(self, action: Any, *, may_be_random: bool) -> None:
        side, found = self._sides[self._game.agent], find_mask(*self._turn[:2])
        if action is None and may_be_random:
            self._game.step(side.draw(found, self._random))
        else:
            self._game.step(side.legal(action, found, self._opponent))


class SeatSource(SingleSource):
    """A seat, which can be seeded and given options only if its game can."""

    env: Seat

    @property
    def name(self) -> str:
        return self.env._game.name

    def require_seed(self) -> None:
        self.env._game.require_seed()

    def require_options(self, options: object) -> None:
        self.env._game.require_options(options)


def seated(source: Source, options: EnvOptions) -> Any:
    """Gives the source of a seat for a game by turns, and any other source as it is."""
    if not isinstance(source, TurnSource):
        if options.opponent is not None or options.seat is not None:
            if holds_seat(source.env):
                raise HasOpponentError(
                    "opponent, seat: this env is wrapped already, with an opponent of its own",
                    "Pass the game itself, or leave both out.",
                )
            raise ValueError(
                f"opponent, seat: expected a game by turns (a PettingZoo AEC env), found "
                f"{source.name}. Leave both out."
            )
        return source
    if options.opponent is None:
        fix = f'Pass opponent="{RANDOM}", a function from an observation to an action, or a Run.'
        if from_metadata(source.env, "is_parallelizable"):
            fix += " For a lane for each agent, make it with parallel_env()."
        raise NoOpponentError(f"{source.name} is a turn-based (AEC) game, and has no opponent", fix)
    if options.terminal_on_life_loss:
        raise ValueError("terminal_on_life_loss: a game by turns has no lives. Leave it out.")
    return SeatSource(Seat(source, options))


def _allowing_all(holder: Any) -> Any:
    """Gives an observation or an info in which any mask allows every action."""
    if not isinstance(holder, Mapping) or holder.get(MASK_KEY) is None:
        return holder
    return {**holder, MASK_KEY: nest.map_leaves(np.ones_like, holder[MASK_KEY])}
