"""`tfa-bridge doctor`: versions, known conflicts and their fixes. No TensorFlow."""

from __future__ import annotations

import platform
import subprocess
import sys
from collections.abc import Iterable
from importlib import metadata
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from .keras_switch import keras_problem
from .loading import INSTALL_HINTS
from .versions import installed_version, is_installed, release

_SHOWN = (
    *("tfa-bridge", "tf-agents", "tensorflow", "keras", "tf-keras", "tensorflow-probability"),
    *("numpy", "gymnasium", "gym", "pygame", "pygame-ce", "typing-extensions", "wrapt"),
    *("protobuf", "setuptools", "ipython", "dm-reverb"),
)
_IMPORT_SECONDS = 180


class Conflict(NamedTuple):
    """A known clash in the install, with its fix. A fatal one makes TF-Agents unusable."""

    is_fatal: bool
    text: str


def diagnose(notes: Iterable[str] = ()) -> tuple[str, bool]:
    """Returns the report, with `notes` after the versions, and whether TF-Agents can be used."""
    lines = [f"{'python':<24}{platform.python_version()}"]
    lines += [f"{name:<24}{installed_version(name) or 'not installed'}" for name in _SHOWN]
    conflicts = known_conflicts()
    if is_installed("tf_agents") and (failure := _import_failure()):
        fix = (
            "Apply the fixes above"
            if any(conflict.is_fatal for conflict in conflicts) or outside_bounds()
            else "Install tfa_bridge into a new virtualenv, as its README says"
        )
        conflicts.append(
            Conflict(True, f"TensorFlow or TF-Agents cannot be imported: {failure}. {fix}.")
        )
    usable = not any(conflict.is_fatal for conflict in conflicts)
    lines.append("")
    lines += [*notes, ""]
    lines += [f"{'problem' if fatal else 'note'}: {text}" for fatal, text in conflicts]
    lines.append("TF-Agents is ready to use." if usable else "TF-Agents is not ready to use.")
    return "\n".join(lines), usable


def known_conflicts() -> list[Conflict]:
    """Returns the conflicts that the installed versions show, without importing them."""
    tensorflow, keras = release("tensorflow"), keras_problem()
    probability = "0.23.0" if tensorflow < (2, 16) else "0.24.0"
    problems = {
        f"tf-agents is not installed. {INSTALL_HINTS['tf_agents']}": not is_installed("tf_agents"),
        "TensorFlow is not installed. Run `pip install .` in tfa_bridge's folder.": (
            not is_installed("tensorflow")
        ),
        str(keras): keras is not None,
        'This TensorFlow was built for NumPy 1. Run: pip install "numpy<2"': (
            (0,) < tensorflow < (2, 18) and release("numpy") >= (2,)
        ),
        "tensorflow-probability is too new for this TensorFlow. "
        f'Run: pip install "tensorflow-probability~={probability}"': (
            (0,) < tensorflow < (2, 18) and release("tensorflow-probability") >= (0, 25)
        ),
        "tf-agents imports distutils. Run: pip install setuptools": (
            sys.version_info >= (3, 12) and not installed_version("setuptools")
        ),
        "tf-agents pinned typing-extensions to 4.5.0, so a Jupyter kernel cannot start. "
        "Run: pip install --upgrade typing-extensions": (
            (0,) < release("typing-extensions") < (4, 6) and release("ipython") >= (8, 23)
        ),
    }
    outside = outside_bounds()
    found = ", ".join(f"{name} {installed_version(name)}" for name in outside)
    wanted = " ".join(f'"{name}{bounds}"' for name, bounds in outside.items())
    notes = {
        f"tfa_bridge was not tested with {found}, which is outside its bounds. "
        f"Run: pip install {wanted}": outside,
        "pygame and pygame-ce overwrite each other's files. If rendering fails, run: "
        "pip uninstall -y pygame pygame-ce && pip install pygame-ce": (
            installed_version("pygame") and installed_version("pygame-ce")
        ),
    }
    return [Conflict(text in problems, text) for text, holds in (problems | notes).items() if holds]


def outside_bounds() -> dict[str, SpecifierSet]:
    """Returns the bridge's bounds for each dependency whose installed version is outside them."""
    bounds: dict[str, SpecifierSet] = {}
    texts = metadata.requires("tfa-bridge") if installed_version("tfa-bridge") else None
    for each in map(Requirement, texts or ()):
        if each.marker is None or each.marker.evaluate({"extra": ""}):
            bounds[each.name] = each.specifier & bounds.get(each.name, "")
    return {
        name: allowed
        for name, allowed in bounds.items()
        if (version := installed_version(name)) and not allowed.contains(version, prereleases=True)
    }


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
