"""Importing TF-Agents and its optional packages, with errors that say how to install them."""

from __future__ import annotations

import importlib
import sys
import warnings

import gin

from .keras_switch import keras_problem
from .quiet import quiet_imports
from .versions import is_installed

INSTALL_HINTS = {
    "tf_agents": "Run: pip install --no-deps tf-agents==0.19.0"  # one of its pins cannot be built
    if sys.version_info >= (3, 12)
    else 'Run: pip install tf-agents==0.19.0 "tensorflow~=2.15.0"',
    "reverb": "Reverb has no build past Python 3.11, and none but for Linux. Start the program "
    "with `tfa-bridge run`, or call tfa_bridge.patch(suites=True) first, and `import reverb` gives "
    "an embedded store. TF-Agents' TFUniformReplayBuffer needs neither.",
    "pybullet_envs": 'Run: pip install pybullet "setuptools<81"',
    "pkg_resources": 'It has left setuptools. Run: pip install "setuptools<81"',
    "ale_py": "Run: pip install ale-py",
    "cv2": "Run: pip install opencv-python-headless",
}


def missing(module: str) -> ModuleNotFoundError:
    """Returns the error for a module of `INSTALL_HINTS` that is not installed."""
    return ModuleNotFoundError(f"No module named {module!r}. {INSTALL_HINTS[module]}", name=module)


def require_tf_agents_installed() -> None:
    """Raises an ImportError with the install command if TF-Agents is missing."""
    if not is_installed("tf_agents"):
        text = f"tf-agents is not installed. {INSTALL_HINTS['tf_agents']}"
        raise ImportError(text, name="tf_agents")


def require_tf_agents() -> None:
    """Imports TF-Agents, or raises an ImportError that says what to do."""
    if sys.modules.get("tf_agents") is not None:
        return
    require_tf_agents_installed()
    problem = None if "tensorflow" in sys.modules else keras_problem()
    try:
        # It registers with gin, which a finalized config would refuse.
        with gin.unlock_config(), quiet_imports():
            importlib.import_module("tf_agents")
    except Exception as error:
        fix = problem or "Run `tfa-bridge doctor` for the cause and the fix."
        raise ImportError(f"TF-Agents cannot be imported ({error}). {fix}") from error
    if problem:
        warnings.warn(problem, UserWarning, stacklevel=2)
