"""Putting `gym_env_wrappers` around an env."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


def apply_gym_wrappers(env: Any, wrappers: Sequence[Callable[[Any], Any]]) -> Any:
    for wrapper in wrappers:
        env = wrapper(env)
    return env
