"""The options of one check."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._install.loading import require_tf_agents_installed
from .._options import Options, option

IMPORT_SECONDS = 180.0  # the least that an import may take
_START_SECONDS = 15.0
_Size = int | tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    """The options of `check_env`, and of each target of the command."""

    seed: int = option(0, "The same seed gives the same report.", least=0, flag="--seed N")
    tf: bool = option(
        True, "Whether to import TensorFlow, and run the env under TF-Agents too.", flag="--tf"
    )
    steps: int = option(
        20_000,
        "The budget for exploring. Replays and shortening come on top.",
        least=1,
        flag="--steps N",
    )
    step_timeout: float | None = option(
        30.0,
        "The seconds after which a call counts as hung.",
        above=0,
        most=math.inf,
        flag="--step-timeout SECONDS",
    )
    max_seconds: float | None = option(
        45.0,
        "Cuts the budget for a slow env; the report says when it did.",
        above=0,
        most=math.inf,
        flag="--max-seconds SECONDS",
    )
    env_kwargs: Mapping[str, Any] | None = option(
        None, "Arguments for the env's constructor or factory.", flag="-e --env-arg NAME=VALUE"
    )
    max_size: _Size | Mapping[str, _Size] | None = option(
        None,
        "The size limit for Sequence and Graph spaces, as in `wrap_env`.",
        least=1,
        flag="--max-size N",
    )
    ignore: frozenset[str] = option(
        frozenset(),
        'What to leave out of the report: a code, or "CODE:PATH" for one place.',
        flag="--ignore CODE[:PATH]",
    )
    fail_on: frozenset[str] = option(
        frozenset(),
        "Codes whose findings make the report fail, even if they are notes.",
        flag="--fail-on CODE",
    )
    replay: Sequence[tuple[int, Collection[Any]]] | None = option(
        None,
        "Episodes, as (seed, actions), to judge in place of exploring. This is how a reproducer's "
        "test calls the checker. TensorFlow is then left out.",
        least=0,
        fix="Each is (seed, actions).",
    )
    draws_frames: bool = False  # only a notebook can show them

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step_timeout == math.inf:
            object.__setattr__(self, "step_timeout", None)
        if self.tf and self.replay is None:
            require_tf_agents_installed()

    def allowance(self, at_least: float) -> float | None:
        """Gives the seconds after which a call that is known to be slow counts as hung."""
        return None if self.step_timeout is None else max(self.step_timeout, at_least)

    @property
    def replay_seconds(self) -> float | None:
        """How long a reproducer may take in a process of its own, with its imports."""
        return None if self.step_timeout is None else self.step_timeout + _START_SECONDS
