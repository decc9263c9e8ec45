"""Any Gym or Gymnasium environment in TF-Agents. Importing this does not load TensorFlow."""

from __future__ import annotations

import importlib as _importlib
import typing as _typing

from ._front import (
    adapt,
    evaluate,
    export_policy,
    load,
    load_batch,
    spec_from_gym_space,
    to_gymnasium,
    to_tf_env,
    validate_py_environment,
    wrap_env,
)
from ._install.keras_switch import select_legacy_keras as _select_legacy_keras
from ._install.wrapt_switch import select_python_wrapt as _select_python_wrapt
from ._patching import patch, unpatch
from ._patching import repair_on_import as _repair_on_import

if _typing.TYPE_CHECKING:
    from . import suite_atari, suite_gym, suite_gymnasium, suite_mujoco, suite_pybullet
    from ._agents.adapted import AdaptedEnvironment
    from ._agents.networks import with_preprocessing
    from ._agents.observations import mask_splitter
    from ._agents.results import Evaluation
    from ._check.api import check_env
    from ._check.report import Finding, Report
    from ._envs.as_gymnasium import GymnasiumEnv
    from ._envs.base import BridgeEnvironment
    from ._envs.batch import BatchEnvironment
    from ._envs.single import GymWrapper, TimeLimit
    from ._envs.tf_env import BridgeTFEnvironment
    from ._sampling.arrays import sample_bounded_spec, sample_spec_nest
    from ._spaces.custom import register_space
    from ._spaces.errors import BridgeWarning, SpaceError
    from ._training.api import train
    from ._training.datasets import load_episodes
    from ._training.opening import load_run
    from ._training.run import Run

__version__ = "0.1.0"

__all__ = [
    "AdaptedEnvironment",
    "BatchEnvironment",
    "BridgeEnvironment",
    "BridgeTFEnvironment",
    "BridgeWarning",
    "Evaluation",
    "Finding",
    "GymWrapper",
    "GymnasiumEnv",
    "Report",
    "Run",
    "SpaceError",
    "TimeLimit",
    "adapt",
    "check_env",
    "evaluate",
    "export_policy",
    "load",
    "load_batch",
    "load_episodes",
    "load_run",
    "mask_splitter",
    "patch",
    "register_space",
    "sample_bounded_spec",
    "sample_spec_nest",
    "spec_from_gym_space",
    "suite_atari",
    "suite_gym",
    "suite_gymnasium",
    "suite_mujoco",
    "suite_pybullet",
    "to_gymnasium",
    "to_tf_env",
    "train",
    "unpatch",
    "validate_py_environment",
    "with_preprocessing",
    "wrap_env",
]

_HOMES = {
    "AdaptedEnvironment": "_agents.adapted",
    "BatchEnvironment": "_envs.batch",
    "BridgeEnvironment": "_envs.base",
    "BridgeTFEnvironment": "_envs.tf_env",
    "BridgeWarning": "_spaces.errors",
    "Evaluation": "_agents.results",
    "Finding": "_check.report",
    "GymWrapper": "_envs.single",
    "GymnasiumEnv": "_envs.as_gymnasium",
    "Report": "_check.report",
    "Run": "_training.run",
    "SpaceError": "_spaces.errors",
    "TimeLimit": "_envs.single",
    "check_env": "_check.api",
    "load_episodes": "_training.datasets",
    "load_run": "_training.opening",
    "mask_splitter": "_agents.observations",
    "register_space": "_spaces.custom",
    "sample_bounded_spec": "_sampling.arrays",
    "sample_spec_nest": "_sampling.arrays",
    "train": "_training.api",
    "with_preprocessing": "_agents.networks",
}

_select_legacy_keras()
_select_python_wrapt()
_repair_on_import()

if not _typing.TYPE_CHECKING:  # so that type checkers still catch a misspelt name

    def __getattr__(name: str) -> object:
        if name.startswith("suite_") and name in __all__:
            return _importlib.import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(
            _importlib.import_module(f"{__name__}.{_HOMES[name]}"), name
        )
        return value


def __dir__() -> list[str]:
    return sorted(__all__)
