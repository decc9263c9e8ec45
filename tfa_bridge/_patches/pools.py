"""Thread pools that close as Python exits. No TensorFlow."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from multiprocessing import dummy, pool, util
from types import SimpleNamespace

from .changes import Change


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
