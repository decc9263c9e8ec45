"""Keeping Gym's and TF-Agents' noise out of imports and out of Python's exit. No TensorFlow."""

from __future__ import annotations

import logging
import re
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import dummy, pool, util
from types import SimpleNamespace
from typing import Any

from .._gym_notice import without_gym_notice
from .changes import Change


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
