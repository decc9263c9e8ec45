"""Each life of a game as an episode."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._sources.layers import find_attribute, innermost
from .calls import Resets, Step, as_flag, five_values


class Lives:
    """Ends an episode when a life is lost. The reset that follows goes on with the same game."""

    def __init__(self, resets: Resets, limit: int) -> None:
        self._resets = resets
        self._limit = limit  # counts the steps of a whole game
        self._steps = 0
        self._lives = 0
        self._paused: tuple[Any, Any] | None = None

    @property
    def progress(self) -> tuple[Any, ...]:
        return self._steps, self._lives, self._paused

    @progress.setter
    def progress(self, value: tuple[Any, ...]) -> None:
        self._steps, self._lives, self._paused = value

    def reset(self) -> tuple[Any, Any]:
        paused, self._paused = self._paused, None
        if paused is not None and self._resets.next_seed is None:
            return paused
        observation, info = self._resets.reset()
        self._steps, self._lives = 0, self._count(info)
        return observation, info

    def step(self, action: Any) -> Step:
        result = five_values(self._resets.env.step(action))
        observation, reward, terminated, truncated, info = result
        self._steps += 1
        game_over = as_flag(terminated, "terminated")
        truncated = as_flag(truncated, "truncated") or 0 < self._limit <= self._steps
        before, self._lives = self._lives, self._count(info)
        # Some games show zero lives for a few frames before they end: that is one loss, not two.
        lost_life = 0 < self._lives < before
        self._paused = (observation, info) if lost_life and not (game_over or truncated) else None
        return observation, reward, game_over or lost_life, truncated, info

    def _count(self, info: Any) -> int:
        if isinstance(info, Mapping) and "lives" in info:
            return int(info["lives"])
        emulator = find_attribute(self._resets.env, "ale", None)
        if emulator is None:
            raise ValueError(
                "terminal_on_life_loss: expected info['lives'] or an Atari emulator, found neither "
                f"in {type(innermost(self._resets.env)).__name__}. Put 'lives' into the info of "
                "reset and step."
            )
        return int(emulator.lives())
