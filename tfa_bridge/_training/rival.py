"""A run's policy as the opponent in games by turns."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from .._agents import outline
from .._agents.stream import Past
from .._episodes.opponents import Move, Opponent, Sides, Turn
from .._sources.results import FIRST, MID
from .._spaces import nest
from .algorithms.parts import Parts
from .policies import ArrayPolicy
from .translator import Translator

Policies: TypeAlias = Callable[[int], ArrayPolicy]  # makes one for so many lanes


class Rival(Opponent):
    """Answers all the turns that wait with one call of the policy.

    An agent's memory is its stacks and its state. It goes to workers, so it is a plain tuple: a
    class of this module would have them import TensorFlow.
    """

    def __init__(self, parts: Parts, policies: Policies, name: str) -> None:
        self._parts, self._policies, self.name = parts, policies, name
        self._translator, self._read_at = Translator(parts.env), parts.updates
        self._stream = self._translator.new_stream()

    def join(self, sides: Sides, games: int) -> None:
        self._games, raw = games, self._translator.raw
        ours = nest.leaves((raw.observation.structure, raw.action.structure))
        for agent, side in sides.items():
            theirs = nest.leaves(side)
            fits = [(x.path, x.shape) for x in ours] == [(x.path, x.shape) for x in theirs] and all(
                np.array_equal((a.low, a.high), (b.low, b.high))
                for a, b in zip(ours, theirs, strict=True)
            )
            if not fits:
                had, has = ("; ".join(f"{x.path}: {outline(x)}" for x in y) for y in (ours, theirs))
                raise ValueError(
                    f"opponent: {self.name} was trained on {had}, and {agent!r} has {has}. Pass a "
                    "run of this game, or a seat that leaves it only agents with its spaces."
                )

    @cached_property
    def policy(self) -> ArrayPolicy:
        """Has a lane for each game, since a compiled one takes only batches of its own size."""
        return self._policies(self._games)

    def moves(self, turns: Sequence[Turn]) -> list[Move]:
        translator, stream, policy, count = self._translator, self._stream, self.policy, len(turns)
        if self._read_at != self._parts.updates:
            self._read_at = self._parts.updates
            policy.refresh()
        kinds = np.array([FIRST if turn.memory is None else MID for turn in turns], np.int32)
        pairs = zip(turns, kinds.tolist(), strict=True)
        seen = [translator.read(turn.observation, turn.info, None, kind) for turn, kind in pairs]
        blank = (
            [stack.kept.nearest_to_zero for stack in stream.plan.stacks],
            [state[0] for state in policy.initial_state],
        )
        memories = zip(*(turn.memory or blank for turn in turns), strict=True)
        stacks, states = ([*map(np.array, zip(*x, strict=True))] for x in memories)
        stream.past = Past(stacks, np.zeros(count, bool))
        arrays = translator.convert(kinds, nest.stack(stream.plan.inner, seen), stream)
        rows = np.arange(self._games) % count
        outcome = kinds[rows], np.zeros(len(rows), np.float32), np.ones(len(rows), np.float32)
        actions, states, _ = policy.decide(
            outcome, *([x[rows] for x in y] for y in (arrays, states))
        )
        stacks = stream.past.kept
        return [
            Move(action, ([x[i] for x in stacks], [x[i] for x in states]))
            for i, action in enumerate(translator.write_each([x[:count] for x in actions]))
        ]
