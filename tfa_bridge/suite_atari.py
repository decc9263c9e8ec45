"""Stands in for `tf_agents.environments.suite_atari`, on today's ale-py."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from . import suite_gym
from ._envs.atari import FrameStack4, GameLimit, preprocessing
from ._envs.base import BridgeEnvironment
from ._episodes.options import Wrappers
from ._episodes.time_limit import NO_LIMIT
from ._patches.suites import stand_in
from ._sources.registry import GYM_FIRST, find_recipe

__all__ = ["DEFAULT_ATARI_GYM_WRAPPERS", "DEFAULT_ATARI_GYM_WRAPPERS_WITH_STACKING", "game", "load"]

DEFAULT_ATARI_GYM_WRAPPERS = (preprocessing(),)
DEFAULT_ATARI_GYM_WRAPPERS_WITH_STACKING = (*DEFAULT_ATARI_GYM_WRAPPERS, FrameStack4)
_CHOICES = {
    "obs_type": ("image", "ram"),
    "mode": ("", "NoFrameskip", "Deterministic"),
    "version": ("v0", "v4"),
}


def game(
    name: str = "Pong", obs_type: str = "image", mode: str = "NoFrameskip", version: str = "v0"
) -> str:
    """Returns the id of an Atari game.

    Args:
        name: The game, such as "Breakout".
        obs_type: "image" or "ram".
        mode: "", "NoFrameskip" or "Deterministic".
        version: "v0", which has sticky actions, or "v4".

    Returns:
        An id for `load`.

    Raises:
        ValueError: An argument is none of its choices.

    Example:
        >>> from tfa_bridge import suite_atari
        >>> suite_atari.game("Breakout", version="v4")
        'BreakoutNoFrameskip-v4'
    """
    for (argument, choices), value in zip(_CHOICES.items(), (obs_type, mode, version), strict=True):
        if value not in choices:
            raise ValueError(f"{argument}: expected one of {choices}, found {value!r}.")
    return f"{name}{'-ram' if obs_type == 'ram' else ''}{mode}-{version}"


def load(
    environment_name: str,
    discount: float = 1.0,
    max_episode_steps: int | None = None,
    gym_env_wrappers: Wrappers = DEFAULT_ATARI_GYM_WRAPPERS,
    env_wrappers: Wrappers = (),
    spec_dtype_map: Mapping[Any, Any] | None = None,
) -> BridgeEnvironment:
    """Loads an Atari game with TF-Agents' preprocessing.

    It is reset when the game is over or at `max_episode_steps`, and not when a life is lost.

    Args:
        environment_name: The game's id; see `game`.
        discount: The discount of every step but a termination.
        max_episode_steps: The time limit. None is the registered one, and 0 is none.
        gym_env_wrappers: Functions that wrap the Gym env, innermost first.
        env_wrappers: Functions that wrap the PyEnvironment, innermost first.
        spec_dtype_map: The dtype for each kind of space. None makes every Box uint8.

    Returns:
        A PyEnvironment.

    Raises:
        ValueError: The id is unknown or retired.
        ModuleNotFoundError: OpenCV, which the preprocessing needs, is missing.

    Example:
        >>> from tfa_bridge import suite_atari
        >>> suite_atari.load("PongNoFrameskip-v4").observation_spec().shape
        (84, 84, 1)
    """
    recipe = find_recipe(
        environment_name, None, max_episode_steps, libraries=GYM_FIRST, keep_registered_limit=True
    )
    # The inner limit lets the Gym wrappers hear of a time-out. This one restarts the game, and so
    # is needed even with no limit, as ale-py now registers its games.
    restarter = partial(GameLimit, duration=recipe.limit or NO_LIMIT)
    return suite_gym.wrap_env(
        recipe(),
        discount=discount,
        max_episode_steps=recipe.limit,
        gym_env_wrappers=gym_env_wrappers,
        env_wrappers=[restarter, *env_wrappers],
        spec_dtype_map={Box: np.uint8} if spec_dtype_map is None else spec_dtype_map,
        auto_reset=False,
    )


game = stand_in(__name__, game)
load = stand_in(__name__, load)
