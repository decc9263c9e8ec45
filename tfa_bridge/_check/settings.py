"""The arguments of one check."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from .._install.loading import require_tf_agents_installed
from .._spaces.describe import MaxSize

IMPORT_SECONDS = 180.0  # the least that an import may take
_START_SECONDS = 15.0


@dataclass(frozen=True)
class Settings:
    """Each field but the last is the argument of `check_env` that has its name."""

    seed: int = 0
    tf: bool = True
    steps: int = 20_000
    step_timeout: float | None = 30.0
    max_seconds: float | None = 45.0
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    max_size: MaxSize = None
    ignore: frozenset[str] = frozenset()  # each is CODE or CODE:PATH
    fail_on: frozenset[str] = frozenset()
    replay: Sequence[tuple[int, Sequence[Any]]] | None = None
    draws_frames: bool = False  # only a notebook can show them

    def allowance(self, at_least: float) -> float | None:
        """The seconds after which a call that is known to be slow counts as hung."""
        return None if self.step_timeout is None else max(self.step_timeout, at_least)

    @property
    def replay_seconds(self) -> float | None:
        """How long a reproducer may take in a process of its own, with its imports."""
        return None if self.step_timeout is None else self.step_timeout + _START_SECONDS

    def __post_init__(self) -> None:
        for name, least in (("seed", 0), ("steps", 1)):
            value = getattr(self, name)
            if not isinstance(value, Integral) or int(value) < least:
                expected = f"a whole number, {least} or more"
                raise ValueError(f"{name}: expected {expected}, found {value!r}.")
            object.__setattr__(self, name, int(value))
        for name in ("step_timeout", "max_seconds"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and float(value) > 0):
                raise ValueError(f"{name}: expected a number of seconds above 0, found {value!r}.")
        if self.tf:
            require_tf_agents_installed()
