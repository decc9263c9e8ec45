"""Self-play: the opponent is the policy as it is now, or as it was earlier in the run."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

import tensorflow as tf
from tf_agents.policies import TFPolicy

from .._episodes.opponents import Move, Opponent, Sides, Turn
from .algorithms.parts import Parts
from .exploration import Noise
from .rival import Rival
from .steps import Arrays, Step

_MOST_KEPT, _KEPT_A_RUN = 20, 50  # policies
_EARLIER_SHARE = 0.1  # of the games
# This share of first moves is random, to show the agent positions that no policy leads to. No later
# one is, since an opponent that blunders would reward a play that a good one punishes.
RANDOM_OPENINGS = 0.7
_CALLS_A_DRAW = 32  # the batch's steps for which one earlier policy plays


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
            try:
                rival.join(self._sides, self._games)
            except ValueError:
                raise ValueError(
                    "opponent: in self-play one policy plays every agent, and this game's differ "
                    'in their spaces. Pass an opponent, such as "random", or pad the spaces.'
                ) from None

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
        deals, openings = self._random.random((2, len(turns))).tolist()
        # Each agent's memory of a game has the number of its rival, and then that rival's own.
        dealt = [
            x.memory or (int(y < _EARLIER_SHARE), None) for x, y in zip(turns, deals, strict=True)
        ]
        for which, rival in enumerate(self._rivals):
            if places := [i for i, (each, _) in enumerate(dealt) if each == which]:
                answers = rival.moves([Turn(*turns[i][:2], dealt[i][1]) for i in places])
                for i, (action, memory) in zip(places, answers, strict=True):
                    is_random = turns[i].memory is None and openings[i] < RANDOM_OPENINGS
                    moves[i] = Move(None if is_random else action, (which, memory))
        return moves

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
