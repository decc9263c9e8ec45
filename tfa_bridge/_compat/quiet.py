"""Keeping Gym's and TF-Agents' noise out of imports and out of Python's exit. No TensorFlow."""

from __future__ import annotations

import re
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import dummy, pool, util
from types import SimpleNamespace
from typing import Any

from .._gym_notice import without_gym_notice
from .changes import Change


@contextmanager
def quiet_imports() -> Iterator[None]:
    """Drops Gym's notice, and the SyntaxWarnings of TF-Agents' files, within the block."""
    with without_gym_notice(), without_syntax_warnings(r"(.*[\\/])?tf_agents[\\/.]"):
        yield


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
