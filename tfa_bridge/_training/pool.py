"""Self-play: the opponent is the policy as it is now, or as it was earlier in the run."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tensorflow as tf
from tf_agents.policies import TFPolicy

from .._episodes.opponents import Move, Opponent, Sides, Turn
from .algorithms.parts import Parts
from .exploration import Noise
from .rival import Memory, Rival
from .steps import Arrays, Step

_MOST_KEPT, _KEPT_A_RUN = 20, 50  # policies
_EARLIER_SHARE = 0.5  # of the games
# Random moves show the agent positions that no policy leads to: so many first ones, and this share.
_MEAN_OPENING, _RANDOM_SHARE = 1.5, 0.03
_CALLS_A_DRAW = 32  # the batch's steps for which one earlier policy plays


class _Dealt(NamedTuple):
    """Who plays one agent for one game."""

    rival: int
    opening: int  # the random moves that it has yet to make
    memory: Memory | None = None


class Pool(Opponent):
    """Keeps earlier policies, and deals the games out between them and the present one.

    It moves at random until `open` has given it the agent, which is built on its env.
    """

    name = "self-play"

    def __init__(self) -> None:
        self._rivals: list[Rival] = []  # the present policy, and an earlier one
        self._kept: list[Arrays] = []

    def join(self, sides: Sides, games: int) -> None:
        self._sides, self._games = sides, games

    def open(self, policy: TFPolicy, parts: Parts, random: np.random.Generator, total: int) -> None:
        """Takes the policy with which the agent collects, for a run of `total` steps."""
        self._random, self._calls, self._every = random, 0, max(total // _KEPT_A_RUN, 1)
        self._variables = policy.variables()
        self._earlier = [tf.Variable(x, trainable=False) for x in self._variables]
        stand_ins = dict(zip(map(id, self._variables), self._earlier, strict=True))
        for weights in None, stand_ins:
            noise = Noise(random, self._games, lasts=False)
            policies = partial(parts.on_arrays, policy, random=random, noise=noise, weights=weights)
            self._rivals.append(rival := Rival(parts, policies, self.name))
            rival.join(self._sides, self._games)

    def __call__(self, step: Step, steps: int) -> None:
        """Keeps the present policy now and then, and changes the earlier one that plays."""
        if not self._kept or steps % self._every < np.count_nonzero(step.valid):
            if len(self._kept) == _MOST_KEPT:  # at random, so that a few old ones last
                del self._kept[self._random.integers(_MOST_KEPT)]
            self._kept.append([x.numpy() for x in self._variables])
        if not self._calls % _CALLS_A_DRAW:
            drawn = self._kept[self._random.integers(len(self._kept))]
            for variable, value in zip(self._earlier, drawn, strict=True):
                variable.assign(value)
            self._rivals[1].policy.refresh()
        self._calls += 1

    def moves(self, turns: Sequence[Turn]) -> list[Move]:
        moves = [Move(None)] * len(turns)
        if not self._rivals:
            return moves
        seats = [turn.memory or self._deal() for turn in turns]
        slips = (self._random.random(len(turns)) < _RANDOM_SHARE).tolist()
        for which, rival in enumerate(self._rivals):
            if places := [i for i, seat in enumerate(seats) if seat.rival == which]:
                answers = rival.moves([Turn(*turns[i][:2], seats[i].memory) for i in places])
                for i, (action, memory) in zip(places, answers, strict=True):
                    left = seats[i].opening
                    dealt = _Dealt(which, left - 1, memory)
                    moves[i] = Move(None if left > 0 or slips[i] else action, dealt)
        return moves

    def _deal(self) -> _Dealt:
        opening = self._random.geometric(1 / (1 + _MEAN_OPENING)) - 1
        return _Dealt(int(self._random.random() < _EARLIER_SHARE), int(opening))

    def save(self, file: Path) -> None:
        """Writes an array for each variable, with a row for each policy."""
        with file.open("wb") as stream:
            np.savez(stream, *map(np.array, zip(*self._kept, strict=True)))

    def restore(self, file: Path, format_version: int) -> None:
        """Reads what `save` wrote, or raises ValueError if it is of another agent."""
        with file.open("rb") as stream, np.load(stream, allow_pickle=False) as saved:
            columns = [saved[f"arr_{i}"] for i in range(len(saved))]
        if columns and [x.shape[1:] for x in columns] != [tuple(x.shape) for x in self._variables]:
            raise ValueError("its policies are of another agent")
        self._kept = [list(row) for row in zip(*columns, strict=True)]
