"""Stands in for `tf_agents.environments.suite_gym`.

`load` looks in legacy Gym first, so old scripts keep their envs, and gin bindings written for the
stock `suite_gym.load` and `suite_gym.wrap_env` apply here too.
"""

from __future__ import annotations

import functools as _functools

from . import _envs, _front  # noqa: F401  # _envs loads TF-Agents, whose gin names must exist
from ._patches.suites import stand_in as _stand_in
from ._sources.registry import GYM_FIRST as _GYM_FIRST

__all__ = ["load", "wrap_env"]

wrap_env = _stand_in(__name__, _front.wrap_env)
load = _stand_in(__name__, _front.load, _functools.partial(_front.load_with, wrap_env, _GYM_FIRST))
load.__doc__ = """Loads an env by its id, from legacy Gym's registry or else from Gymnasium's.

Args:
    environment_name: The id, such as "CartPole-v0". The other arguments are those of
        `tfa_bridge.load`.

Returns:
    A PyEnvironment.

Raises:
    ValueError: The id is unknown or retired.
    SpaceError: One of the env's spaces has no spec.

Example:
    >>> from tfa_bridge import suite_gym
    >>> bool(suite_gym.load("CartPole-v0").reset().is_first())
    True
"""
