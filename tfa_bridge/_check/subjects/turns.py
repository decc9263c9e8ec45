"""A PettingZoo game by turns, as one env whose each step is the move of whoever has the turn."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from ..._episodes.codecs import Codecs, differing_path
from ..._episodes.opponents import RANDOM
from ..._episodes.options import EnvOptions
from ..._episodes.side import Side
from ..._sources.apis.turns import TurnError, TurnSource, turn_error
from ..._sources.results import Step
from ..._sources.snapshots import try_deepcopy
from ..._spaces import nest
from ..._spaces.arrays import ArrayCheck
from ..._spaces.describe import SpaceOptions
from ..._spaces.errors import SpaceError, show_some, without_warnings
from ..._spaces.leaf import Leaf
from ..._spaces.masks import FoundMask, find_mask
from ..faults import from_error
from ..report.words import Severity
from . import Outcome, SourceSubject

_LONGEST_STREAK = 1000  # moves in a row, which no game means one agent to make
_ENOUGH = 50  # moves, after which a turn or an end that has never come is taken for a fault


class TurnSubject(SourceSubject):
    """The checker's actions go to each agent that has the first one's spaces.

    Any other agent moves at random. A step's reward is what the first agent was paid.
    """

    _source: TurnSource

    def __init__(self, source: TurnSource, spaces: SpaceOptions, options: EnvOptions) -> None:
        super().__init__(source, spaces, options)
        source.sink = self
        sides = (Side(source, agent, spaces) for agent in source.agents)
        self._others = {x.agent: x for x in sides if differing_path(self.codecs, x.codecs)}
        self._moves = Counter[Hashable]()  # by agent, over all games
        self._has_seen_end = False  # of a whole game
        self._suspected: TurnError | None = None  # a fault, unless some game comes to its end
        self._waited = Counter[Hashable]()  # the moves of others while it could have played

    def fault(self, error: SpaceError, severity: Severity = "error") -> None:
        if not isinstance(error, TurnError):
            return super().fault(error, severity)
        code = "reward-invalid" if error.path == "reward" else "turn-invalid"
        self.flag(from_error(f"{code}/{error.case}", error, severity))

    def for_wrapping(self, options: EnvOptions) -> EnvOptions:
        seat = self._source.agents[0] if self._others else None
        return replace(options, opponent=RANDOM, seat=seat)

    def reset(self, seed: int) -> Outcome | None:
        self._source.reset(seed, self._options.reset_options)
        self._random, self._streak = np.random.default_rng([seed, 2]), 0
        self._mover: Hashable = None
        for side in self._others.values():
            side.forget()
        blank = self.observations.decode(nest.map_leaves(Leaf.filler, self.observation_leaves))
        self._latest: Step = blank, 0.0, False, False, {}
        self._has_terminated = False
        return self._go_on(None)

    def step(self, action: Any) -> Outcome | None:
        return None if self._source.is_over else self._go_on([action])

    def _go_on(self, action: list[Any] | None) -> Outcome | None:
        """Makes the move, if any, and plays on to the next turn that is the checker's."""
        game, first = self._source, self._source.agents[0]
        before, shown = game.totals[first], {}
        try:
            if action:
                self._move(*action)
            while not game.is_over:
                observation, _, terminated, truncated, info = result = self._read()
                has_ended, side = terminated or truncated, self._others.get(game.agent)
                if side is None:
                    self._latest = result
                    if not has_ended:
                        break
                    shown[game.agent] = try_deepcopy(observation)
                if has_ended:
                    self._has_terminated |= terminated
                    game.step(None)
                elif side:
                    self._move(side.draw(find_mask(observation, info, game.mask), self._random))
        except TurnError as error:
            self.fault(self._explained(error))
            return None
        observation, _, _, _, info = self._latest
        self._has_seen_end |= game.is_over
        ends = game.is_over and self._has_terminated, game.is_over and not self._has_terminated
        reward = game.totals[first] - before
        self.faults += self.reward_faults(reward, ())
        return Outcome(observation, reward, *ends, info, True, (*shown.values(),), (*shown,))

    def _read(self) -> Step:
        game, known = self._source, len(self.faults)
        result = observation, reward, terminated, truncated, info = game.read()
        self.faults += self.reward_faults(reward, ())
        self.check_info(info, "last")
        if side := self._others.get(game.agent):
            self._check_observation(side.codecs, observation)
        found = None if terminated or truncated else find_mask(observation, info)
        if found and not any(np.any(x) for x in nest.leaves(found[1])) and self._is_alone():
            self.fault(self._unended("with no move left"))
        self.faults[known:] = [fault.of_agent(game.agent) for fault in self.faults[known:]]
        return result

    def _check_observation(self, codecs: Codecs, observation: Any) -> None:
        """Holds another agent's observation to its own space, which the usual rules do not know."""
        try:
            with without_warnings():
                arrays = codecs.observations.encode(observation)
            for leaf, array in zip(
                *map(nest.leaves, (codecs.observations.structure, arrays)), strict=True
            ):
                ArrayCheck(leaf, ())(array)
        except SpaceError as error:
            self.flag(from_error(f"obs-{error.fault}", error))

    def _move(self, action: Any) -> None:
        game, agent = self._source, self._source.agent
        self._streak = self._streak + 1 if agent == self._mover else 1
        self._mover, live = agent, game.live_agents()
        self._moves[agent] += 1
        self._waited.update(x for x in live if x != agent)
        if self._streak in (_ENOUGH, _LONGEST_STREAK) and len(game.agents) > 1:
            how, waiting = f"for {self._streak:,} moves", [x for x in live if x != agent]
            self._suspected = self._stuck(waiting, f"none {how}") if waiting else self._unended(how)
            if self._streak == _LONGEST_STREAK:
                raise self._suspected
        game.step(action)

    def _is_alone(self) -> bool:
        game = self._source
        return len(game.agents) > 1 and game.live_agents() == [game.agent]

    def _explained(self, error: TurnError) -> TurnError:
        """A turn for one who has left, while another plays on, may be that other's missing end."""
        live = self._source.live_agents()
        if error.path == "agent_selection" and len(live) == 1:
            error.fix += f" Or, if the game is over by then, end {live[0]!r} too."
        return error

    def _unended(self, how: str) -> TurnError:
        expected = f"{self._source.agent!r} to end, as all the others have"
        return turn_error("unended", "terminations", expected, f"it playing on {how}")

    def _stuck(self, waiting: list[Hashable], found: str) -> TurnError:
        return turn_error("stuck", "agent_selection", f"a turn for {show_some(waiting)}", found)

    def conclude(self) -> None:
        moves = self._moves.total()
        if idle := [x for x, n in self._waited.items() if n >= _ENOUGH and not self._moves[x]]:
            self.fault(self._stuck(idle, f"none in {moves:,} moves"))
        elif self._suspected and not self._has_seen_end:
            self.fault(self._suspected)

    def as_given(self, outcome: Outcome) -> tuple[Any, ...]:
        return self._latest[:2]

    def find_mask(self, outcome: Outcome) -> FoundMask | None:
        is_over = self._source.is_over
        return None if is_over else find_mask(outcome.observation, outcome.info, self._source.mask)
