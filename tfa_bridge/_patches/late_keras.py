"""Keras 2 for a TensorFlow that was imported with Keras 3, and a guard against mixing the two.

TF-Agents' networks take their base class from `tf.keras` when TF-Agents is imported. So the switch
works only if it is in force at that import. Importing this does not load TensorFlow.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import wraps
from types import ModuleType
from typing import Any

from .._install.keras_switch import (
    HARM,
    RESTART,
    VARIABLE,
    is_from_keras_3,
    legacy_is_asked_for,
    tensorflow_has_keras_3,
    tf_agents_has_keras_3,
)
from .._install.versions import installed_version
from .changes import Change, replaced

# The names under which TensorFlow's modules offer a part of Keras, and where that part is.
_PARTS = {
    "keras": "",
    "initializers": ".initializers",
    "losses": ".losses",
    "metrics": ".metrics",
    "optimizers": ".optimizers",
    "layers": ".__internal__.legacy.layers",
    "rnn_cell": ".__internal__.legacy.rnn_cell",
}


def is_needed() -> bool:
    """Whether TF-Agents is in use with Keras 3, against nobody's wish, and in time to switch."""
    if "tf_agents" not in sys.modules or not tensorflow_has_keras_3() or _is_refused():
        return False
    return bool(installed_version("tf-keras")) and not tf_agents_has_keras_3()


def lasting_problem() -> str | None:
    """Returns why the imported TF-Agents is bound to Keras 3, and the fix, if it is."""
    if not tf_agents_has_keras_3():
        return None
    first = "" if installed_version("tf-keras") else " Run: pip install tf-keras."
    first += f" Unset {VARIABLE}." if _is_refused() else ""
    return f"TF-Agents was imported with Keras 3. {HARM}{first} {RESTART}"


def _is_refused() -> bool:
    return VARIABLE in os.environ and not legacy_is_asked_for()


def keras_2() -> Iterator[Change]:
    """Makes `tf.keras` and its aliases Keras 2."""
    # Keras 2 imports these. Made later, they would keep Keras 2 when the row is undone.
    for version in ("v1", "v2"):
        importlib.import_module(f"tensorflow.compat.{version}")
    undo = ExitStack()
    yield undo
    if VARIABLE not in os.environ:
        os.environ[VARIABLE] = "1"  # for child processes
        undo.callback(os.environ.pop, VARIABLE, None)
    undo.callback(sys.modules.update, _forget_submodules())
    undo.callback(_forget_submodules)
    for name, module in list(sys.modules.items()):
        if name == "tensorflow" or name.startswith(("tensorflow._api", "tensorflow.compat")):
            for attribute, value in _keras_2_attributes(module).items():
                yield replaced(module, attribute, value)


def _forget_submodules() -> dict[str, ModuleType]:
    """Takes out and returns what statements such as `import tensorflow.keras` have loaded."""
    folder = _folder("keras"), _folder("tf_keras")
    return {
        name: sys.modules.pop(name)
        for name, module in list(sys.modules.items())
        if name.startswith("tensorflow.") and _file(module).startswith(folder)
    }


def _keras_2_attributes(module: ModuleType) -> dict[str, object]:
    """Returns the attributes of one of TensorFlow's modules, as they would be with Keras 2."""
    own, new, old = vars(module), _folder("keras"), _folder("tf_keras")
    version = "v1" if module.__name__.endswith((".v1", ".v1.nn")) else "v2"
    attributes: dict[str, object] = {
        name: importlib.import_module(f"tf_keras.api._{version}.keras{part}")
        for name, part in _PARTS.items()
        if type(own.get(name)).__name__ == "KerasLazyLoader" or _file(own.get(name)).startswith(new)
    }
    if any(path.startswith(new) for path in own.get("__path__", ())):
        attributes["__path__"] = [path.replace(new, old, 1) for path in own["__path__"]]
    if "_tf_uses_legacy_keras" in own:
        attributes["_tf_uses_legacy_keras"] = True
    return attributes


def _folder(package: str) -> str:
    return os.path.join(importlib.import_module(package).__path__[0], "")


def _file(module: object) -> str:
    """Returns a module's file, without waking a lazy one."""
    return (vars(module).get("__file__") or "") if issubclass(type(module), ModuleType) else ""


def layer_guards() -> Iterator[Change]:
    """Refuses a network that would not learn: one of Keras 3, or with a Keras 3 layer."""
    import tensorflow as tf
    from tf_agents.networks.network import Network

    def is_new_layer(value: object) -> bool:
        return is_from_keras_3(type(value)) and isinstance(value, sys.modules["keras"].Layer)

    def construct(cls: type, /, *arguments: Any, **keywords: Any) -> Any:
        if problem := lasting_problem():
            raise RuntimeError(f"{cls.__name__}: {problem}")
        try:
            return type.__call__(cls, *arguments, **keywords)
        except TypeError as error:
            if "keras layer" in str(error).lower():
                for layer in filter(is_new_layer, tf.nest.flatten((arguments, keywords))):
                    raise TypeError(_mixed(cls.__name__, layer.name)) from error
            raise

    @tf.autograph.experimental.do_not_convert
    def refuse_untrained(network: Any) -> None:
        with suppress(ValueError):  # an attribute that is no nest
            for layer in network._flatten(predicate=is_new_layer):
                if layer.trainable_weights:
                    raise TypeError(_mixed(network.name, layer.name))

    stock = Network.create_variables

    @wraps(stock)
    def create_variables(self: Any, *arguments: Any, **keywords: Any) -> Any:
        spec = stock(self, *arguments, **keywords)
        if "keras" in sys.modules:
            refuse_untrained(self)
        return spec

    yield replaced(type(Network), "__call__", construct)
    yield replaced(Network, "create_variables", create_variables)


def _mixed(network: str, layer: str) -> str:
    return (
        f"{network}: the layer {layer!r} is from Keras 3, and TF-Agents trains only Keras 2 "
        "layers. Write `from tensorflow.keras.layers import ...` for `from keras.layers import "
        "...`, and `from tensorflow import keras` for `import keras`. If TensorFlow was imported "
        "before tfa_bridge, import and make the layers after importing TF-Agents."
    )
