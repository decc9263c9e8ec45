"""TF-Agents needs Keras 2, which must be chosen before TensorFlow loads."""

from __future__ import annotations

import os
import sys
import warnings

from .versions import installed_version, release

VARIABLE = "TF_USE_LEGACY_KERAS"
HARM = "Under Keras 3, DQN and SAC crash, and REINFORCE runs without learning."
RESTART = (
    "Restart the kernel (in Colab: Runtime > Restart session), and run this before any other "
    "import: import tfa_bridge"
)


def keras_3_is_default() -> bool:
    """Whether the installed Keras is 3 or later."""
    return release("keras") >= (3,)


def legacy_is_asked_for() -> bool:
    """Whether the environment variable asks TensorFlow for Keras 2."""
    return os.environ.get(VARIABLE) in ("1", "true", "True")


def is_from_keras_3(cls: type) -> bool:
    """Whether a class belongs to Keras 3, or is derived from one that does."""
    return (
        any(base.__module__.startswith("keras.") for base in cls.__mro__) and keras_3_is_default()
    )


def tensorflow_has_keras_3() -> bool:
    """Whether TensorFlow has been imported, and `tf.keras` is Keras 3."""
    tensorflow = sys.modules.get("tensorflow")
    is_legacy = getattr(tensorflow, "_tf_uses_legacy_keras", legacy_is_asked_for())
    return tensorflow is not None and keras_3_is_default() and not is_legacy


def tf_agents_has_keras_3() -> bool:
    """Whether TF-Agents has been imported, and its networks are Keras 3 layers for good."""
    return is_from_keras_3(getattr(sys.modules.get("tf_agents.networks"), "Network", object))


def select_legacy_keras() -> None:
    """Asks for Keras 2 where Keras 3 is the default, and warns if it is too late."""
    if tf_agents_has_keras_3():
        text = f"TF-Agents was imported before tfa_bridge, with Keras 3. {HARM} {RESTART}"
        warnings.warn(text, UserWarning, stacklevel=3)
    # A TensorFlow that has Keras 3 already is switched by a repair, when TF-Agents is imported.
    elif keras_3_is_default() and installed_version("tf-keras") and not tensorflow_has_keras_3():
        os.environ.setdefault(VARIABLE, "1")


def drop_harmful_request() -> None:
    """Unsets the variable where it breaks TensorFlow, since the tutorials always set it."""
    if not keras_3_is_default() and not installed_version("tf-keras"):
        os.environ.pop(VARIABLE, None)


def keras_problem() -> str | None:
    """Returns why TensorFlow, if imported now, would get the wrong Keras, and the fix."""
    if not installed_version("tf-keras"):
        if keras_3_is_default():
            return (
                f"Keras 3 is the default and tf-keras is missing. {HARM} Run: pip install tf-keras"
            )
        if legacy_is_asked_for():
            return (
                f"{VARIABLE} is set, which breaks TensorFlow 2.15: it has Keras 2 already. "
                f"Run: unset {VARIABLE}"
            )
    elif keras_3_is_default() and not legacy_is_asked_for():
        return f"{VARIABLE} is not 1, so TensorFlow uses Keras 3. {HARM} Run: export {VARIABLE}=1"
    return None
