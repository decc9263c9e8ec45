"""Keeping Gym's and TF-Agents' noise out of imports. No TensorFlow."""

from __future__ import annotations

import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .._gym_notice import without_gym_notice


@contextmanager
def quiet_imports() -> Iterator[None]:
    """Drops Gym's notice, and the warnings about TF-Agents' files, within the block."""
    with (
        without_gym_notice(),
        without_syntax_warnings(r"(.*[\\/])?tf_agents[\\/.]"),
        without_logs(is_about_an_old_name, "tensorflow"),
    ):
        yield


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
