"""Dropping what AutoGraph and TensorFlow say about TF-Agents' own code, and no user's."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import nullcontext
from functools import wraps
from typing import Any

from .._install.quiet import is_about_an_old_name, without_logs, without_syntax_warnings
from .changes import Change, replaced

_FALSE_ALARMS = (
    "back_prop=False is deprecated",
    "ReplayBuffer.get_next (from tf_agents",
    "is not a valid tf.function parameter name",
)
_MESSENGERS = ("logging", "absl", "tensorflow")


def changes() -> Iterator[Change]:
    """Drops AutoGraph's SyntaxWarnings and TensorFlow's complaints, where TF-Agents causes them."""
    from tensorflow.python.autograph.pyct.transpiler import PyToPy

    stock = PyToPy.transform_function

    @wraps(stock)
    def transform_function(self: Any, function: Any, *rest: Any, **named: Any) -> Any:
        is_stock = str(getattr(function, "__module__", "")).startswith("tf_agents.")
        with without_syntax_warnings(".*__autograph_generated") if is_stock else nullcontext():
            return stock(self, function, *rest, **named)

    yield replaced(PyToPy, "transform_function", transform_function)
    for logger in ("absl", "tensorflow"):
        yield without_logs(_is_false_alarm, logger)


def _is_false_alarm(message: str) -> bool:
    if not any(text in message for text in _FALSE_ALARMS):
        return is_about_an_old_name(message)
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    packages = (name.partition(".")[0] for name in callers)
    others = (name for name in packages if name not in (*_MESSENGERS, "tfa_bridge"))
    return next(others, None) == "tf_agents"
