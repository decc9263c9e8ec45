"""The options that shape an env, as one value that can travel to a worker process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

from .._sources.registry import step_limit
from .._spaces.describe import MaxSize, SpaceOptions

InfoKeys: TypeAlias = "str | Sequence[str] | Mapping[str, Any]"


@dataclass(frozen=True)
class EnvOptions:
    """The arguments of `wrap_env` that shape an env, each under its own name."""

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
    def info_spaces(self) -> dict[str, Any]:
        """Gives `info_keys` as a dict from each key to its space, or to None."""
        keys = [self.info_keys] if isinstance(self.info_keys, str) else self.info_keys or ()
        return dict(keys) if isinstance(keys, Mapping) else dict.fromkeys(keys)

    @property
    def spaces(self) -> SpaceOptions:
        """Gives the options that decide how spaces are described."""
        return SpaceOptions(self.spec_dtype_map, self.max_size, not self.match_obs_space_dtype)
