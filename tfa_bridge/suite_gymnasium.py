"""The `suite_gymnasium` of TF-Agents' master branch, which no release has."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from . import _envs, _front  # noqa: F401  # _envs imports TF-Agents, or says how to get it
from ._envs.base import BridgeEnvironment
from ._episodes.options import Wrappers
from ._patches.suites import stand_in
from ._sources.registry import GYMNASIUM_FIRST

from tf_agents.environments import PyEnvironment, wrappers  # isort: skip

__all__ = ["TimeLimitWrapperType", "load", "wrap_env"]

TimeLimitWrapperType = Callable[[PyEnvironment, int], PyEnvironment]
_STOCK_DTYPES = {spaces.MultiDiscrete: np.int64, spaces.MultiBinary: np.int8}


def load(
    environment_name: str,
    discount: float = 1.0,
    max_episode_steps: int | None = None,
    gym_env_wrappers: Wrappers = (),
    env_wrappers: Wrappers = (),
    gym_kwargs: Mapping[str, Any] | None = None,
    render_kwargs: Mapping[str, Any] | None = None,
) -> BridgeEnvironment:
    """Loads an env by its id, from Gymnasium's registry or else from legacy Gym's.

    Args:
        environment_name: The id, such as "CartPole-v1".
        discount: The discount of every step but a termination.
        max_episode_steps: The time limit. None is the registered one, and 0 is none.
        gym_env_wrappers: Functions that wrap the Gym env, innermost first.
        env_wrappers: Functions that wrap the PyEnvironment, innermost first.
        gym_kwargs: Arguments for the env's constructor.
        render_kwargs: More arguments for the constructor, such as `render_mode`.

    Returns:
        A PyEnvironment, with the dtypes of this suite's `wrap_env`.

    Raises:
        ValueError: The id is unknown or retired.
        SpaceError: One of the env's spaces has no spec.

    Example:
        >>> from tfa_bridge import suite_gymnasium
        >>> suite_gymnasium.load("CartPole-v1").observation_spec().shape
        (4,)
    """
    return _front.load_with(
        wrap_env,
        GYMNASIUM_FIRST,
        environment_name,
        max_episode_steps,
        {**(gym_kwargs or {}), **(render_kwargs or {})},
        discount=discount,
        gym_env_wrappers=gym_env_wrappers,
        env_wrappers=env_wrappers,
    )


def wrap_env(
    gym_env: Any,
    discount: float = 1.0,
    max_episode_steps: int | None = None,
    gym_env_wrappers: Wrappers = (),
    time_limit_wrapper: TimeLimitWrapperType = wrappers.TimeLimit,
    env_wrappers: Wrappers = (),
    auto_reset: bool = True,
) -> BridgeEnvironment:
    """Wraps a Gym env, with MultiDiscrete spaces in int64 and MultiBinary ones in int8.

    Args:
        gym_env: A Gymnasium or Gym env.
        discount: The discount of every step but a termination.
        max_episode_steps: The time limit. None or 0 adds none.
        gym_env_wrappers: Functions that wrap the Gym env, innermost first.
        time_limit_wrapper: What applies the time limit.
        env_wrappers: Functions that wrap the PyEnvironment, innermost first.
        auto_reset: Whether the step after an episode's last one resets the env.

    Returns:
        A PyEnvironment.

    Raises:
        SpaceError: One of the env's spaces has no spec.

    Example:
        >>> import gymnasium
        >>> from tfa_bridge import suite_gymnasium
        >>> suite_gymnasium.wrap_env(gymnasium.make("CartPole-v1")).action_spec().shape
        ()
    """
    return _front.wrap_env(
        gym_env,
        discount=discount,
        max_episode_steps=max_episode_steps,
        gym_env_wrappers=gym_env_wrappers,
        time_limit_wrapper=time_limit_wrapper,
        env_wrappers=env_wrappers,
        spec_dtype_map=_STOCK_DTYPES,
        auto_reset=auto_reset,
    )


load = stand_in(__name__, load)
wrap_env = stand_in(__name__, wrap_env)
