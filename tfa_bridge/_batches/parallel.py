"""Lanes in worker processes, on Gymnasium's AsyncVectorEnv."""

from __future__ import annotations

import multiprocessing
import multiprocessing.util
import os
import pickle
import select
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from gymnasium.vector import AsyncVectorEnv
from gymnasium.vector.async_vector_env import AsyncState

from .._episodes.codecs import replace_ignored
from .._episodes.outcomes import TRUNCATED
from .._sources.child_processes import STACK_SIGNAL, describe_exit
from .._sources.copying import allow_legacy_pickling
from .._sources.infos import merge_infos
from .._sources.registry import Recipe
from .._sources.rendering import stack_frames
from .._spaces import nest
from .._spaces.custom import CONVERSIONS
from .._spaces.errors import warn
from .._spaces.leaf import Leaf
from .base import Batch, Lanes
from .plan import LanePlan, require_same_spaces
from .worker import Failure, Worker

_BUILD_SECONDS = 120.0
_CLOSE_SECONDS = 5.0


class ParallelLanes(Lanes):
    gym = None

    def __init__(self, plan: LanePlan, size: int, timeout: float | None) -> None:
        self.size = size
        self._timeout = timeout
        self._warned_of: set[str] = set()
        self._plan = plan
        self._seeds: list[int] | None = None
        self._ended = np.zeros(size, bool)
        self._is_closed = False
        self.reset_options = plan.options.reset_options
        self._open_workers()

    def _open_workers(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="tfa_bridge_"))
        # Made in two steps, so that a start that fails half way can still be cleaned up.
        self._pool: Any = AsyncVectorEnv.__new__(AsyncVectorEnv)
        self._end = multiprocessing.util.Finalize(
            self, _end_workers, (self._pool, self._folder), exitpriority=10
        )
        try:
            self._start(self._plan)
        except BaseException:
            self._end()
            raise

    def _start(self, plan: LanePlan) -> None:
        allow_legacy_pickling()
        try:
            cloudpickle.dumps(plan)
            conversions = [(e[0].__module__, cloudpickle.dumps(e)) for e in CONVERSIONS.items()]
        except Exception as error:
            raise TypeError(
                f"load_batch: the factory and its options cannot be sent to a worker ({error}). "
                "Open files, locks and connections inside the factory, or pass parallel=False."
            ) from error
        # Spawned, since a fork would copy TensorFlow's locks without its threads.
        with _main_module_hidden():
            self._pool.__init__([Worker] * self.size, False, False, "spawn")
        self._polls = [select.poll() for _ in range(self.size)] if hasattr(select, "poll") else []
        for poll, pipe in zip(self._polls, self._pool.parent_pipes, strict=False):
            poll.register(pipe, select.POLLIN)
        timeout = None if self._timeout is None else max(self._timeout, _BUILD_SECONDS)
        self._ask("prepare", [str(self._folder / str(i)) for i in range(self.size)], timeout)
        may_share = self.size > 1 and not isinstance(plan.factory, (type, Recipe))
        orders = [(plan, conversions, may_share and lane == 0) for lane in range(self.size)]
        built = self._ask("build", orders, timeout)
        if isinstance(built[0], ValueError):
            raise built[0]
        self.codecs = built[0]
        self._leaves = nest.leaves(self.codecs.observation_structure)
        for lane, codecs in enumerate(built):
            require_same_spaces(self.codecs, codecs, lane)

    def reset(self) -> Any:
        if not (self._is_closed or self._end.still_active()):
            self._open_workers()
            self.set_reset_options(self.reset_options)
            self.seed(self._seeds)
        observations = self._ask_all("start")
        self._ended[:], self._seeds = False, None
        return nest.stack(self.codecs.observation_structure, observations)

    def decode(self, actions: Any) -> list[Any]:
        if self._ended.any():
            actions = replace_ignored(self.codecs.actions.structure, actions, self._ended)
        return list(self.codecs.actions.decode_each(actions, self.size))

    def step(self, decoded: list[Any]) -> Batch:
        outcomes, rewards, rows = zip(*self._ask("advance", decoded, self._timeout), strict=True)
        self._ended = np.array(outcomes) >= TRUNCATED
        arrays = map(_join_rows, self._leaves, zip(*rows, strict=True))
        observations = nest.pack(self.codecs.observation_structure, arrays)
        return np.array(outcomes), self.codecs.rewards.stack(rewards), observations

    def seed(self, seeds: list[int] | None) -> None:
        self._seeds = seeds
        if self._is_closed or self._end.still_active():
            self._ask("seed", [None] * self.size if seeds is None else seeds, self._timeout)

    def set_reset_options(self, options: Any) -> None:
        self._ask_all("options", options)
        self.reset_options = options

    def get_info(self) -> Any:
        return merge_infos(self._ask_all("info"))

    def render(self, mode: str) -> Any:
        return stack_frames(self._ask_all("render", mode))

    def close(self) -> None:
        self._is_closed = True
        if self._end.still_active():
            try:
                with suppress(TimeoutError):
                    self._ask("close", [None] * self.size, _CLOSE_SECONDS)
            finally:
                self._end()

    def __reduce__(self) -> Any:
        raise TypeError("A parallel batch cannot be copied or pickled. Call load_batch again.")

    def _ask_all(self, command: str, argument: Any = None) -> list[Any]:
        return self._ask(command, [argument] * self.size, self._timeout)

    def _ask(self, command: str, arguments: Sequence[Any], timeout: float | None) -> list[Any]:
        if not self._end.still_active():
            raise RuntimeError(
                "This batch's workers have ended, by close() or an earlier error. "
                "Call load_batch again."
            )
        dumps = pickle.dumps if type(arguments[0]) is int else cloudpickle.dumps
        messages = tuple([dumps((command, argument)) for argument in arguments])
        try:
            try:
                self._pool.step_async(messages)
                replies = self._wait(timeout)
            except (multiprocessing.TimeoutError, EOFError, OSError) as error:
                raise self._diagnose(error, timeout) from None
            return [self._open(lane, pickle.loads(reply)) for lane, reply in enumerate(replies)]
        except BaseException:
            self._end()
            raise

    def _wait(self, timeout: float | None) -> Any:
        if timeout is None or not self._polls:
            return self._pool.step_wait(timeout)[0]
        # As `step_wait(timeout)` does, but without building a selector for each pipe each time.
        deadline = time.monotonic() + timeout
        for poll in self._polls:
            if not poll.poll(max(deadline - time.monotonic(), 0) * 1000):
                raise multiprocessing.TimeoutError
        return self._pool.step_wait()[0]

    def _open(self, lane: int, reply: Any) -> Any:
        if isinstance(reply, Failure):
            if reply.error is not None:
                raise reply.error.in_lane(lane)
            raise RuntimeError(f"lane {lane}: the env raised in its worker.\n{reply.traceback}")
        value, messages = reply
        for message in messages:
            place = message.partition(":")[0]
            if place not in self._warned_of:
                self._warned_of.add(place)
                warn(message)
        return value

    def _diagnose(self, error: Exception, timeout: float | None) -> Exception:
        timed_out = isinstance(error, multiprocessing.TimeoutError)
        processes = self._pool.processes
        deadline = time.monotonic() + (0 if timed_out else 2)
        while all(p.is_alive() for p in processes) and time.monotonic() < deadline:
            time.sleep(0.01)
        for lane, process in enumerate(processes):
            if not process.is_alive():
                return RuntimeError(
                    f"lane {lane}: its worker died ({describe_exit(process.exitcode)}). Run the "
                    f"env through `tfa-bridge check` to find the cause.{self._stack(lane)}"
                )
        silent = [lane for lane, pipe in enumerate(self._pool.parent_pipes) if not pipe.poll()]
        if not timed_out or not silent:
            return RuntimeError(f"load_batch: lost contact with the workers ({error!r}).")
        if STACK_SIGNAL is not None:
            os.kill(processes[silent[0]].pid, STACK_SIGNAL)
            time.sleep(0.2)
        return TimeoutError(
            f"lane {silent[0]}: the env hangs, with no answer in {timeout:g} s. If it is only "
            f"slow, pass a larger step_timeout.{self._stack(silent[0])}"
        )

    def _stack(self, lane: int) -> str:
        path = self._folder / str(lane)
        text = path.read_text(errors="replace").strip() if path.exists() else ""
        return f"\n{text}" if text else ""


def _join_rows(leaf: Leaf, rows: Sequence[Any]) -> np.ndarray:
    if leaf.dtype.hasobject:
        return np.array(rows)
    return np.frombuffer(bytearray().join(rows), leaf.dtype).reshape(len(rows), *leaf.shape)


def _end_workers(pool: Any, folder: Path) -> None:
    started = [process for process in getattr(pool, "processes", ()) if process.pid is not None]
    for process in started:
        process.kill()  # an env may ignore a gentler signal
    for process in started:
        process.join()
    if hasattr(pool, "_state"):
        pool._state = AsyncState.DEFAULT  # or close() waits for answers from the dead
        pool.close(terminate=True)
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Keeps spawned workers from running the user's script, and its TensorFlow import, again.

    cloudpickle sends what the script defines by value, so the workers do not need it.
    """
    main = vars(sys.modules["__main__"])
    hidden: dict[str, Any] = {
        name: main.pop(name) for name in ("__file__", "__spec__") if name in main
    }
    main["__spec__"] = None
    try:
        yield
    finally:
        main.update(hidden)
