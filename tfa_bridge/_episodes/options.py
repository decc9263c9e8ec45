"""The options that shape an env, as one value that can travel to a worker process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

from .._sources.layers import has_twin_time_limit
from .._sources.protocol import Source
from .._sources.registry import step_limit
from .._spaces.describe import MaxSize, SpaceOptions
from .._spaces.errors import warn

InfoKeys: TypeAlias = "str | Sequence[str] | Mapping[str, Any]"


@dataclass(frozen=True)
class EnvOptions:
    """Each field is the argument of `wrap_env` that has its name."""

    max_episode_steps: int = 0
    spec_dtype_map: Mapping[Any, Any] | None = None
    render_kwargs: Mapping[str, Any] | None = None
    max_size: MaxSize = None
    reset_options: object = None
    info_keys: InfoKeys = ()
    terminal_on_life_loss: bool = False
    match_obs_space_dtype: bool = True  # GymWrapper's own

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> EnvOptions:
        """Picks the options out of a public function's arguments."""
        given = {
            field.name: arguments[field.name] for field in fields(cls) if field.name in arguments
        }
        return cls(**{**given, "max_episode_steps": step_limit(given.get("max_episode_steps"))})

    @property
    def spaces(self) -> SpaceOptions:
        return SpaceOptions(self.spec_dtype_map, self.max_size, not self.match_obs_space_dtype)


def warn_of_inner_limit(source: Source, limit: int) -> None:
    if has_twin_time_limit(source.env):
        warn(
            f"{source.name}: Gym's TimeLimit lies over another of the same length, and so reports "
            "the time-out as a termination. Take the wrapper out, and pass max_episode_steps."
        )
    limits = source.time_limits()
    # A limit that is inside too is the registered one, which a wrapper may shorten on purpose.
    if limit not in limits and (inner := min(limits, default=limit)) < limit:
        warn(
            f"max_episode_steps: {limit} is above the limit of {inner} that is already inside the "
            f"env, so episodes still end after {inner} steps. tfa_bridge.load(id, "
            f"max_episode_steps={limit}) replaces a registered limit."
        )
