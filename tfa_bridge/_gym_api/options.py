"""The options that shape an env, as one value that can travel to a worker process."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .._spaces.describe import SpaceOptions
from .._spaces.errors import show, warn
from .layers import inner_time_limits

InfoKeys: TypeAlias = "str | Sequence[str] | Mapping[str, Any]"


@dataclass(frozen=True)
class EnvOptions:
    spaces: SpaceOptions = field(default_factory=SpaceOptions)
    max_episode_steps: int = 0
    render_kwargs: Mapping[str, Any] | None = None
    reset_options: Any = None
    info_keys: InfoKeys = ()
    terminal_on_life_loss: bool = False


def step_limit(max_episode_steps: Any) -> int:
    """The limit as an int, where 0 is none."""
    if max_episode_steps is None or max_episode_steps == float("inf"):
        return 0
    if isinstance(max_episode_steps, float) and max_episode_steps.is_integer():
        max_episode_steps = int(max_episode_steps)
    try:
        return max(operator.index(max_episode_steps), 0)
    except TypeError:
        raise TypeError(
            f"max_episode_steps: expected a whole number, found {show(max_episode_steps)}. "
            "Pass 0 for no limit."
        ) from None


def warn_of_inner_limit(env: Any, limit: int) -> None:
    inner = min(inner_time_limits(env), default=limit)
    if inner < limit:
        warn(
            f"max_episode_steps: {limit} is above the limit of {inner} that is already inside the "
            f"env, so episodes still end after {inner} steps. tfa_bridge.load(id, "
            f"max_episode_steps={limit}) replaces a registered limit."
        )
