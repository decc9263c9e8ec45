"""Importing TF-Agents, with the cure in hand when that fails."""

from __future__ import annotations

import importlib
import sys
import warnings

import gin

from .keras_switch import keras_problem
from .versions import is_installed


def install_command() -> str:
    if sys.version_info >= (3, 12):
        return "pip install --no-deps tf-agents==0.19.0"  # one of its pins cannot be built here
    return 'pip install tf-agents==0.19.0 "tensorflow~=2.15.0"'


def require_tf_agents_installed() -> None:
    if not is_installed("tf_agents"):
        raise ImportError(f"tf-agents is not installed. Run: {install_command()}", name="tf_agents")


def require_tf_agents() -> None:
    if sys.modules.get("tf_agents") is not None:
        return
    require_tf_agents_installed()
    problem = None if "tensorflow" in sys.modules else keras_problem()
    try:
        # It registers with gin, which a finalized config would refuse.
        with gin.unlock_config():
            importlib.import_module("tf_agents")
    except Exception as error:
        cure = problem or "Run `tfa-bridge doctor` for the cause and the cure."
        raise ImportError(f"TF-Agents cannot be imported ({error}). {cure}") from error
    if problem:
        warnings.warn(problem, UserWarning, stacklevel=2)
