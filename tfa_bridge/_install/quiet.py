"""Keeping Gym's and TF-Agents' noise out of a program's output. No TensorFlow."""

from __future__ import annotations

import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from .._gym_notice import without_gym_notice

_FALSE_ALARMS = (
    "back_prop=False is deprecated",
    "ReplayBuffer.get_next (from tf_agents",
    "is not a valid tf.function parameter name",
)


@contextmanager
def quiet_imports() -> Iterator[None]:
    """Drops Gym's notice, and the warnings about TF-Agents' files, within the block."""
    with (
        without_gym_notice(),
        without_syntax_warnings(r"(.*[\\/])?tf_agents[\\/.]"),
        without_logs(is_about_an_old_name, "tensorflow"),
    ):
        yield


def without_false_alarms() -> Iterator[AbstractContextManager[None]]:
    """Gives the filters for what TensorFlow says of TF-Agents' code, on which no user can act."""
    # AutoGraph compiles each function again. A user's own was warned of at its first compiling.
    yield without_syntax_warnings(".*__autograph_generated")
    for logger in ("absl", "tensorflow"):
        yield without_logs(_is_false_alarm, logger)


def _is_false_alarm(message: str) -> bool:
    return any(text in message for text in _FALSE_ALARMS) or is_about_an_old_name(message)


def is_about_an_old_name(message: str) -> bool:
    """Whether TensorFlow says, as on Windows, that a library uses a name of TensorFlow 1."""
    libraries = "tf_agents|tf_keras|tensorflow_probability"
    return bool(re.match(rf"From .*[\\/]({libraries})[\\/].*: The name tf\.", message))


@contextmanager
def without_logs(is_noise: Callable[[str], bool], logger: str) -> Iterator[None]:
    """Drops those of a logger's messages for which `is_noise` holds."""

    def is_news(record: logging.LogRecord) -> bool:
        with suppress(TypeError, ValueError):  # a faulty format is the handler's to report
            return not is_noise(record.getMessage())
        return True

    logging.getLogger(logger).addFilter(is_news)
    try:
        yield
    finally:
        logging.getLogger(logger).removeFilter(is_news)


@contextmanager
def without_syntax_warnings(module: str) -> Iterator[None]:
    """Ignores those of some files. Unlike `catch_warnings`, it keeps filters added meanwhile."""
    entry = "ignore", None, SyntaxWarning, re.compile(module), 0
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        current: Any = warnings.filters  # `catch_warnings` may have made a copy
        for each in (filters, current):
            each[:] = [other for other in each if other is not entry]
