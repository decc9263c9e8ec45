"""Dropping what TF-Agents makes Python and TensorFlow say about TF-Agents' own code.

The same message about a user's code still shows. Importing this does not load TensorFlow.
"""

from __future__ import annotations

import logging
import re
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import wraps
from multiprocessing import dummy, pool, util
from types import SimpleNamespace
from typing import Any

from .._gym_notice import without_gym_notice
from .changes import Change, replaced

_FALSE_ALARMS = (
    "back_prop=False is deprecated",
    "ReplayBuffer.get_next (from tf_agents",
    "is not a valid tf.function parameter name",
)
_MESSENGERS = ("logging", "absl", "tensorflow")


@contextmanager
def quiet_imports() -> Iterator[None]:
    """Drops Gym's notice, and the SyntaxWarnings of TF-Agents' files, within the block."""
    with without_gym_notice(), _without_syntax_warnings(r"(.*[\\/])?tf_agents[\\/.]"):
        yield


@contextmanager
def _without_syntax_warnings(module: str) -> Iterator[None]:
    """Unlike `warnings.catch_warnings`, this keeps the filters that the block itself adds."""
    entry = "ignore", None, SyntaxWarning, re.compile(module), 0
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        for each in (filters, warnings.filters):  # `catch_warnings` may have made a copy
            each[:] = [other for other in each if other is not entry]


@contextmanager
def without_logs(is_noise: Callable[[str], bool]) -> Iterator[None]:
    """Drops those of TensorFlow's and absl's log messages for which `is_noise` holds."""
    import tensorflow as tf

    def is_news(record: logging.LogRecord) -> bool:
        return not is_noise(record.getMessage())

    with ExitStack() as undo:
        for logger in (logging.getLogger("absl"), tf.get_logger()):
            logger.addFilter(is_news)
            undo.callback(logger.removeFilter, is_news)
        yield


def false_alarms() -> Iterator[Change]:
    """Drops AutoGraph's SyntaxWarnings and TensorFlow's complaints, where TF-Agents causes them."""
    from tensorflow.python.autograph.pyct.transpiler import PyToPy

    stock = PyToPy.transform_function

    @wraps(stock)
    def transform_function(self: Any, function: Any, *rest: Any, **named: Any) -> Any:
        is_stock = str(getattr(function, "__module__", "")).startswith("tf_agents.")
        with _without_syntax_warnings(".*__autograph_generated") if is_stock else nullcontext():
            return stock(self, function, *rest, **named)

    yield replaced(PyToPy, "transform_function", transform_function)
    yield without_logs(_is_false_alarm)


def _is_false_alarm(message: str) -> bool:
    if not any(text in message for text in _FALSE_ALARMS):
        return False
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    packages = (name.partition(".")[0] for name in callers)
    others = (name for name in packages if name not in (*_MESSENGERS, "tfa_bridge"))
    return next(others, None) == "tf_agents"


def closed_pools() -> Iterator[Change]:
    """Closes at exit the thread pools that TF-Agents opens, before Python takes itself apart."""

    for module, name, stock, maker in (
        ("batched_py_environment", "mp_threads", dummy, "Pool"),
        ("tf_py_environment", "pool", pool, "ThreadPool"),
    ):
        yield f"environments.{module}", name, SimpleNamespace(**{**vars(stock), maker: open_pool})


def open_pool(size: int | None = None) -> pool.ThreadPool:
    """Returns a thread pool that is closed at exit, after the program's own exit handlers."""
    threads = pool.ThreadPool(size)
    # Just before multiprocessing ends the pool's threads, which it does at priority 15.
    util.Finalize(threads, _close, (weakref.ref(threads),), exitpriority=16)
    return threads


def _close(reference: weakref.ref[pool.ThreadPool]) -> None:
    if (threads := reference()) is not None:
        threads.close()
