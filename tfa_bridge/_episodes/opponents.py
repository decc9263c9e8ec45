"""What plays the other seats of a game by turns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from .._sources.pickling import Shared
from .._spaces.errors import show

RANDOM = "random"
Sides = Mapping[Hashable, tuple[Any, Any]]  # each agent's leaves: of its observation, its action


class Held(NamedTuple):
    """Stands in a lane's options for an `Opponent`, which stays with the batch."""

    name: str


class Turn(NamedTuple):
    """A move that an opponent is asked for."""

    observation: Any
    info: Any
    memory: Any  # from the agent's latest move in this game, or None


class Move(NamedTuple):
    """An opponent's answer. An action of None stands for a random legal one."""

    action: Any
    memory: Any = None


class Opponent(Shared, ABC):
    """Moves in many games at once. What it remembers of a game stays with that game."""

    name: str

    @abstractmethod
    def moves(self, turns: Sequence[Turn]) -> list[Move]:
        """Gives a move for each turn."""

    @abstractmethod
    def join(self, sides: Sides, games: int) -> None:
        """Gets ready for so many games at once, or raises ValueError if it cannot play a side."""


def as_opponent(given: object) -> Opponent | None:
    """Gives the `Opponent` that a run or a player stands for, and None for any other option."""
    if isinstance(given, Opponent):
        return given
    if make := getattr(type(given), "_as_opponent", None):
        opponent: Opponent = make(given)
        return opponent
    is_function = callable(given) and not isinstance(given, type)
    if not (given is None or is_function or (isinstance(given, str) and given == RANDOM)):
        raise TypeError(
            f'opponent: expected "{RANDOM}", a function from an observation to an action, or a '
            f"Run, found {show(given)}. load_run gives the Run in a folder."
        )
    return None


def play_out(
    opponent: Opponent,
    turns: list[Turn | None],
    answer: Callable[[list[Move | None]], list[Turn | None]],
) -> None:
    """Has the opponent move in all the games that wait for it, until none does."""
    while waiting := [turn for turn in turns if turn is not None]:
        moves = iter(opponent.moves(waiting))
        turns = answer([None if turn is None else next(moves) for turn in turns])
