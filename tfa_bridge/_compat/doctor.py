"""`tfa-bridge doctor`: versions, known conflicts and their cures. No TensorFlow."""

from __future__ import annotations

import platform
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

from .keras_switch import installed_version, keras_problem
from .loading import install_command, is_installed

_SHOWN = (
    *("tfa-bridge", "tf-agents", "tensorflow", "keras", "tf-keras", "tensorflow-probability"),
    *("numpy", "gymnasium", "gym", "pygame", "pygame-ce", "typing-extensions", "ipython"),
)
_IMPORT_SECONDS = 180


class Conflict(NamedTuple):
    is_fatal: bool
    text: str


def diagnose() -> tuple[str, bool]:
    """The report, and whether TF-Agents can be used."""
    lines = [f"{'python':<24}{platform.python_version()}"]
    lines += [f"{name:<24}{installed_version(name) or 'not installed'}" for name in _SHOWN]
    conflicts = list(known_conflicts())
    if is_installed("tf_agents") and (failure := _import_failure()):
        cure = (
            "Apply the cures above"
            if any(conflict.is_fatal for conflict in conflicts)
            else "Install tfa_bridge into a new virtualenv, as its README says"
        )
        conflicts.append(
            Conflict(True, f"TensorFlow or TF-Agents cannot be imported: {failure}. {cure}.")
        )
    usable = not any(conflict.is_fatal for conflict in conflicts)
    lines.append("")
    lines += [f"{'problem' if fatal else 'note'}: {text}" for fatal, text in conflicts]
    lines.append("TF-Agents is ready to use." if usable else "TF-Agents is not ready to use.")
    return "\n".join(lines), usable


def _release(name: str) -> tuple[int, ...]:
    parts = (installed_version(name) or "").split(".")[:2]
    return tuple(int(part) for part in parts if part.isdigit())


def known_conflicts() -> Iterator[Conflict]:
    if not is_installed("tf_agents"):
        yield Conflict(True, f"tf-agents is not installed. Run: {install_command()}")
    if not is_installed("tensorflow"):
        yield Conflict(
            True, "TensorFlow is not installed. Run `pip install .` in tfa_bridge's folder."
        )
    if problem := keras_problem():
        yield Conflict(True, problem)
    tensorflow, numpy = _release("tensorflow"), _release("numpy")
    if (0,) < tensorflow < (2, 18) and numpy >= (2,):
        yield Conflict(True, 'This TensorFlow was built for NumPy 1. Run: pip install "numpy<2"')
    if tensorflow >= (2, 18) and (0,) < _release("tensorflow-probability") < (0, 25):
        yield Conflict(
            True,
            "tensorflow-probability is too old for this TensorFlow. "
            'Run: pip install "tensorflow-probability>=0.25"',
        )
    if sys.version_info >= (3, 12) and not installed_version("setuptools"):
        yield Conflict(True, "tf-agents imports distutils. Run: pip install setuptools")
    if (0,) < _release("typing-extensions") < (4, 6) and _release("ipython") >= (8, 23):
        yield Conflict(
            True,
            "tf-agents pinned typing-extensions to 4.5.0, so a Jupyter kernel cannot start. "
            "Run: pip install --upgrade typing-extensions",
        )
    if installed_version("pygame") and installed_version("pygame-ce"):
        yield Conflict(
            False,
            "pygame and pygame-ce overwrite each other's files. If rendering fails, run: "
            "pip uninstall -y pygame pygame-ce && pip install pygame-ce",
        )
    if numpy >= (2,):
        yield Conflict(
            False,
            "NumPy 2 breaks TF-Agents' networks on uint8 images, and 2.4 breaks PPO and REINFORCE "
            "on discrete actions. Call tfa_bridge.patch() before you build an agent.",
        )


def _import_failure() -> str | None:
    """Imports in a child process, since a broken TensorFlow can take the interpreter with it."""
    command = [sys.executable, "-c", "import tensorflow as tf, tf_agents; tf.keras.layers.Dense"]
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_IMPORT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"no answer in {_IMPORT_SECONDS} s"
    if result.returncode <= 0:
        return f"Python died with signal {-result.returncode}" if result.returncode else None
    return (result.stderr.strip().splitlines() or ["no message"])[-1].rstrip(".")
