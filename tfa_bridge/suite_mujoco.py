"""Stands in for `tf_agents.environments.suite_mujoco`, on today's `mujoco` package."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from . import suite_gym
from ._envs.base import BridgeEnvironment
from ._episodes.options import Wrappers
from ._install.versions import is_installed
from ._patches.suites import stand_in

__all__ = ["is_available", "load"]


def is_available() -> bool:
    """Returns whether MuJoCo is installed. It takes no arguments and raises nothing.

    Example:
        >>> from tfa_bridge import suite_mujoco
        >>> suite_mujoco.is_available() in (True, False)
        True
    """
    return is_installed("mujoco") or is_installed("mujoco_py")


def load(
    environment_name: str,
    discount: float = 1.0,
    max_episode_steps: int | None = None,
    gym_env_wrappers: Wrappers = (),
    env_wrappers: Wrappers = (),
    spec_dtype_map: Mapping[Any, Any] | None = None,
) -> BridgeEnvironment:
    """Loads an env as `suite_gym.load` does, with every Box in float32.

    Args:
        environment_name: The id, such as "HalfCheetah-v5".
        discount: The discount of every step but a termination.
        max_episode_steps: The time limit. None is the registered one, and 0 is none.
        gym_env_wrappers: Functions that wrap the Gym env, innermost first.
        env_wrappers: Functions that wrap the PyEnvironment, innermost first.
        spec_dtype_map: The dtype for each kind of space, in place of float32.

    Returns:
        A PyEnvironment.

    Raises:
        ValueError: The id is unknown or retired.

    Example:
        >>> from tfa_bridge import suite_mujoco
        >>> suite_mujoco.load("Pendulum-v1").observation_spec().dtype.name
        'float32'
    """
    dtypes = {Box: np.float32} if spec_dtype_map is None else spec_dtype_map
    return suite_gym.load(
        environment_name, discount, max_episode_steps, gym_env_wrappers, env_wrappers, dtypes
    )


load = stand_in(__name__, load)
