"""The options that shape an env, as one value that can travel to a worker process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .._sources.layers import inner_time_limits
from .._spaces.describe import SpaceOptions
from .._spaces.errors import warn

InfoKeys: TypeAlias = "str | Sequence[str] | Mapping[str, Any]"


@dataclass(frozen=True)
class EnvOptions:
    spaces: SpaceOptions = field(default_factory=SpaceOptions)
    max_episode_steps: int = 0
    render_kwargs: Mapping[str, Any] | None = None
    reset_options: Any = None
    info_keys: InfoKeys = ()
    terminal_on_life_loss: bool = False


def warn_of_inner_limit(env: Any, limit: int) -> None:
    inner = min(inner_time_limits(env), default=limit)
    if inner < limit:
        warn(
            f"max_episode_steps: {limit} is above the limit of {inner} that is already inside the "
            f"env, so episodes still end after {inner} steps. tfa_bridge.load(id, "
            f"max_episode_steps={limit}) replaces a registered limit."
        )
