"""The `suite_gymnasium` of TF-Agents' master branch, which no release has."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from . import _envs, _front  # noqa: F401  # _envs imports TF-Agents, or says how to get it
from ._compat.suites import stand_in
from ._envs.base import BridgeEnvironment
from ._front import Wrappers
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
    """As `tfa_bridge.load`, but `render_kwargs` go to the env's constructor, as `gym_kwargs` do."""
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
    """As `tfa_bridge.wrap_env`, with MultiDiscrete in int64 and MultiBinary in int8."""
    return _front.wrap_env(**locals(), spec_dtype_map=_STOCK_DTYPES)


load = stand_in(__name__, load)
wrap_env = stand_in(__name__, wrap_env)
