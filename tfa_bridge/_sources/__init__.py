"""Foreign env APIs behind one Protocol, which this module defines. No TensorFlow."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal, Protocol

from . import rendering
from .layers import has_mask_method, inner_time_limits, innermost

# "gym" is also any single env that only looks like Gym's, and "vector" has five values a step.
Api = Literal[
    "gymnasium",
    "gym",
    "py_environment",
    "dm_env",
    "pettingzoo",
    "pettingzoo_aec",
    "vector",
    "vec_env",
]
Kind = Literal["single", "game", "turns", "vector"]
_KINDS: dict[Api, Kind] = {
    "pettingzoo": "game",
    "pettingzoo_aec": "turns",
    "vector": "vector",
    "vec_env": "vector",
}


class Refusal(Exception):
    """An env that the bridge cannot take, with the parts that the checker reports."""

    def __init__(self, problem: str, fix: str, lacks_space: bool = False) -> None:
        super().__init__(problem, fix)
        self.problem, self.fix, self.lacks_space = problem, fix, lacks_space

    def __str__(self) -> str:
        return f"{self.problem}. {self.fix}"


class NotAnEnvError(Refusal, TypeError):
    """What was given is no env, or lacks a part of its API."""


class UnfitEnvError(Refusal, ValueError):
    """An env that follows its API, but that TF-Agents cannot use."""


class NoSeedError(Refusal, NotImplementedError):
    """A seed that cannot reach the env. A PyEnvironment's own `seed` raises this base class too."""

    def __init__(self, problem: str, fix: str = "Give its reset a seed argument.") -> None:
        super().__init__(problem, fix)


class Autoreset(Enum):
    """When a lane whose episode has ended starts the next one."""

    NEXT_STEP = "nextstep"  # on the following call, which ignores the action
    SAME_STEP = "samestep"  # within the call that ends it
    DISABLED = "disabled"  # when it is asked to


@dataclass(frozen=True)
class Abilities:
    """What a source declares that it is and can do, so that nothing above it guesses."""

    api: Api
    takes_seed: bool = True
    takes_options: bool = True
    gives_discount: bool = False  # each step's own, in the info
    restarts_itself: bool = False  # a single env that decides what the step after LAST does
    autoreset: Autoreset = Autoreset.DISABLED
    is_mode_guessed: bool = False
    may_ignore_reset_mask: bool = False  # and so reset every lane where one is meant
    promises_final_observation: bool = True  # under SAME_STEP, in the info
    may_overwrite_final_observation: bool = False  # its reset may write over that observation
    takes_action_list: bool = False  # one action for each lane, and not nested batches

    @property
    def kind(self) -> Kind:
        """Says whether it is one env, a parallel game, a game by turns, or a vector env."""
        return _KINDS.get(self.api, "single")

    @property
    def is_gym(self) -> bool:
        """Says whether it is one env whose own `step` gives Gym's four values or five."""
        return self.api in ("gymnasium", "gym")


class Source(Protocol):
    """One env, or one vector env. Results are given just as the env returned them."""

    env: Any
    abilities: Abilities
    outer: tuple[int, ...] = ()  # the number of lanes, for a vector env

    def __init__(self, env: Any) -> None: ...

    @staticmethod
    def accepts(env: object) -> bool:
        """Whether `env` follows this API."""

    @property
    def name(self) -> str:
        return type(innermost(self.env)).__name__

    def space(self, name: str) -> Any:
        """One lane's "observation", "action" or "reward" space; the last may be None."""

    def reset(self, seed: Any, options: object) -> Any:
        """Resets the env. A vector env takes a list of seeds. None passes no seed or options."""

    def step(self, action: Any) -> Any:
        return self.env.step(action)

    def render(self, mode: str, keywords: Mapping[str, Any] | None) -> Any:
        return rendering.render(self.env, mode, keywords)

    def close(self) -> Any:
        return self.env.close() if hasattr(self.env, "close") else None

    def has_mask_method(self) -> bool:
        """Tells whether the env, or its lanes, give masks through `action_masks()`."""
        return has_mask_method(self.env)

    def time_limits(self) -> list[int]:
        """Lists the time limits that are already inside the env."""
        return inner_time_limits(self.env)

    def replay_code(self, options: str | None) -> tuple[list[str], list[str]]:
        """Gives the lines that reset `env` with `seed`, and those that give it `action`.

        Both set `result`. `options` is the source code of the reset options.
        """
        return [reset_code(self.abilities.takes_seed, options)], ["result = env.step(action)"]

    def require_seed(self) -> None:
        """Raises NoSeedError if the env takes no seed."""
        if not self.abilities.takes_seed:
            raise NoSeedError(f"seed: {self.name} cannot be seeded")

    def require_options(self, options: object) -> None:
        """Raises TypeError if there are reset options and the env takes none."""
        if options is not None and not self.abilities.takes_options:
            raise TypeError(
                f"reset_options: {self.name}.reset, or a wrapper's, takes no options. Give it the "
                "signature reset(self, *, seed=None, options=None)."
            )


def options_keyword(options: object) -> dict[str, Any]:
    """Gives the keyword that passes a copy of the options to `reset`, or none for None."""
    return {} if options is None else {"options": copy.copy(options)}


def reset_code(takes_seed: bool, options: str | None) -> str:
    """Writes a call of `env.reset` for a reproducer, with a blank for the seed."""
    arguments = ["seed={seed}"] * takes_seed + [f"options={options}"] * bool(options)
    return f"result = env.reset({', '.join(arguments)})"
