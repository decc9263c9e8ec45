"""TF-Agents' Atari wrappers, as `suite_atari` needs them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import gin

from tf_agents.environments import atari_wrappers

from .._install.loading import missing
from .._install.versions import is_installed
from .._sources.layers import find_attribute
from .base import Layer

FrameStack4 = atari_wrappers.FrameStack4


def preprocessing() -> Callable[[Any], Any]:
    """Gives TF-Agents' Atari preprocessing. Without OpenCV, the error waits for a game."""
    if not is_installed("cv2"):
        return _needs_opencv
    with gin.unlock_config():
        from tf_agents.environments.atari_preprocessing import AtariPreprocessing
    return AtariPreprocessing  # type: ignore[no-any-return]


def _needs_opencv(env: object) -> NoReturn:
    raise missing("cv2")


class GameLimit(Layer, atari_wrappers.AtariTimeLimit):
    """AtariTimeLimit, which also works under wrappers that do not say when the game is over."""

    def __init__(self, env: Any, duration: int) -> None:
        super().__init__(env, duration)
        self._is_built = True

    @property
    def game_over(self) -> bool:
        env = self._env
        if self._num_steps >= self._duration:
            return True
        if not env.done or (time_step := env.current_time_step()) is None:
            return False
        # The preprocessing knows a lost life from the end, but not of a time-out above it.
        return bool(time_step.discount or find_attribute(env.gym, "game_over", True))
