"""Stands in for `tf_agents.environments.suite_mujoco`, on today's `mujoco` package."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from . import suite_gym
from ._compat.suites import stand_in
from ._compat.versions import is_installed
from ._envs.base import BridgeEnvironment
from ._front import Wrappers

__all__ = ["is_available", "load"]


def is_available() -> bool:
    """Whether MuJoCo is installed."""
    return is_installed("mujoco") or is_installed("mujoco_py")


def load(
    environment_name: str,
    discount: float = 1.0,
    max_episode_steps: int | None = None,
    gym_env_wrappers: Wrappers = (),
    env_wrappers: Wrappers = (),
    spec_dtype_map: Mapping[Any, Any] | None = None,
) -> BridgeEnvironment:
    """As `suite_gym.load`, with every Box in float32 unless `spec_dtype_map` is given."""
    dtypes = {Box: np.float32} if spec_dtype_map is None else spec_dtype_map
    return suite_gym.load(
        environment_name, discount, max_episode_steps, gym_env_wrappers, env_wrappers, dtypes
    )


load = stand_in(__name__, load)
