"""Stands in for `tf_agents.environments.suite_pybullet`."""

from __future__ import annotations

import importlib
from typing import Any

from . import suite_gym
from ._envs.base import BridgeEnvironment
from ._install.loading import INSTALL_HINTS, missing
from ._patches.suites import stand_in

__all__ = ["load"]


def _load(**arguments: Any) -> BridgeEnvironment:
    try:
        importlib.import_module("pybullet_envs")
    except ModuleNotFoundError as error:
        raise missing(error.name) if error.name in INSTALL_HINTS else error from None
    return suite_gym.load(**arguments)


load = stand_in(__name__, suite_gym.load, _load)
load.__doc__ = """Registers PyBullet's envs, and loads one as `suite_gym.load` does.

Args:
    environment_name: The id, such as "HopperBulletEnv-v0". The other arguments are those of
        `tfa_bridge.load`.

Returns:
    A PyEnvironment.

Raises:
    ValueError: The id is unknown or retired.
    ModuleNotFoundError: PyBullet is missing.

Example:
    >>> from tfa_bridge import suite_pybullet
    >>> env = suite_pybullet.load("HopperBulletEnv-v0")  # doctest: +SKIP
"""
