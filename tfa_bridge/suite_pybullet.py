"""Stands in for `tf_agents.environments.suite_pybullet`."""

from __future__ import annotations

import importlib
from typing import Any

from . import suite_gym
from ._compat.missing import cures_in_import_errors
from ._compat.suites import stand_in
from ._envs.base import BridgeEnvironment

__all__ = ["load"]


def _load(**arguments: Any) -> BridgeEnvironment:
    with cures_in_import_errors():
        importlib.import_module("pybullet_envs")
    return suite_gym.load(**arguments)


load = stand_in(__name__, suite_gym.load, _load)
load.__doc__ = "As `suite_gym.load`, with PyBullet's envs registered."
