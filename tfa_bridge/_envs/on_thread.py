"""Keeping an env on one thread, for simulators and OpenGL contexts that are tied to theirs."""

from __future__ import annotations

import inspect
import threading
import weakref
from collections.abc import Callable
from functools import partial, wraps
from multiprocessing.pool import Pool, ThreadPool
from typing import Any

import gin

from tf_agents.trajectories.time_step import TimeStep

from .._patches.pools import open_pool
from .base import Layer, inner_env


class EnvThread:
    """The one thread on which an isolated env is made and called."""

    def __init__(self, isolation: bool | ThreadPool) -> None:
        if isinstance(isolation, Pool) and not isinstance(isolation, ThreadPool):
            raise TypeError(
                "isolation: expected True or a ThreadPool, found a pool of processes, which "
                "would step copies of the env. For processes, use load_batch(parallel=True)."
            )
        is_ours = not isinstance(isolation, ThreadPool)
        self._pool = isolation if isinstance(isolation, ThreadPool) else open_pool(1)
        self._is_open = True
        self._inside = threading.local()
        self._release = weakref.finalize(self, self._pool.close if is_ours else lambda: None)
        self._release.atexit = False  # an exit handler may yet close the env

    def run(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        call = partial(function, *arguments, **keywords)
        if not self._is_open or getattr(self._inside, "is_set", False):
            return call()
        result, error = self._pool.apply(self._serve, (call, gin.current_scope()))
        if error is not None:
            raise error
        return result

    def _serve(self, call: Callable[[], Any], scope: list[str]) -> tuple[Any, BaseException | None]:
        self._inside.is_set = True
        try:
            if not scope:
                return call(), None
            with gin.config_scope(scope):  # each thread has its own
                return call(), None
        except BaseException as error:  # a pool would hang at SystemExit
            return None, error

    def close(self) -> None:
        self._is_open = False
        self._release()


def _on_thread(name: str) -> Callable[..., Any]:
    def method(self: OnThread, *arguments: Any, **keywords: Any) -> Any:
        return self._thread.run(getattr(self._env, name), *arguments, **keywords)

    return method


class OnThread(Layer):
    """Runs all of an env's methods, and reads its attributes, on the env's thread."""

    def __init__(self, env: Any, thread: EnvThread) -> None:
        super().__init__(env)
        self._thread = thread
        self._is_closed = False
        self._is_built = True

    _reset = _on_thread("reset")
    _step = _on_thread("step")
    seed = _on_thread("seed")
    render = _on_thread("render")
    get_info = _on_thread("get_info")
    get_state = _on_thread("get_state")
    set_state = _on_thread("set_state")
    observation_spec = _on_thread("observation_spec")
    action_spec = _on_thread("action_spec")

    @property
    def _current_time_step(self) -> TimeStep | None:
        return getattr(self._env, "_current_time_step", None)

    @_current_time_step.setter
    def _current_time_step(self, value: TimeStep | None) -> None:
        """Ignores the value, since the inner env keeps its own."""

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            try:
                self._thread.run(self._env.close)
            finally:
                self._thread.close()

    def _set_inside(self, name: str, value: object) -> None:
        self._thread.run(super()._set_inside, name, value)

    def __getattr__(self, name: str) -> Any:
        env = inner_env(self, "_env", name)
        value = self._thread.run(getattr, env, name)
        return wraps(value)(partial(self._thread.run, value)) if inspect.ismethod(value) else value
