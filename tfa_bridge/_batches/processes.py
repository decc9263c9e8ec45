"""Lanes shared out among processes."""

from __future__ import annotations

import multiprocessing.util
import os
import pickle
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from .._episodes.opponents import Move, Turn
from .._processes import require_descriptors
from .._sources.registry import Recipe
from .._sources.rendering import stack_frames
from .._sources.results import TRUNCATED, merge_infos
from .._spaces.arrays import ArrayCodec, DiscreteCodec
from .._spaces.errors import WARNING_SINK, BridgeWarning, give_warning, warn
from . import Batch, Lanes, Visitor
from .inheritance import ScriptSetup, dumps, move_globals_on, pack_share
from .plan import EnvPlan, require_same_spaces
from .pool import ProcessWorker, Worker, end_processes
from .serial import SerialLanes, unequal_agents
from .shared import StepArrays, allocate
from .worker import Failure, Layout, Reply, Share

_BUILD_SECONDS = 120.0
_CLOSE_SECONDS = 5.0  # at least
_ABORT_SECONDS = 2.0

Arguments = Callable[[range], Sequence[Any]]  # of a command, for the share that has those envs


class WorkerTraceback(Exception):
    """Stands as the cause of an exception from a worker, to show where it was raised."""


class ProcessLanes(Lanes):
    """Shares envs out among workers. Unless `isolated`, the caller steps the first share."""

    gym = None
    _end_workers: Callable[[Any, float | None], list[Reply | None]] = staticmethod(end_processes)

    def __init__(
        self,
        plans: Sequence[EnvPlan],
        shares: Sequence[range],
        *,
        isolated: bool,
        spins: bool,
        timeout: float | None,
    ) -> None:
        self.env_count, self.options = len(plans), plans[0].options
        self._plans, self._shares, self._spins, self._timeout = plans, shares, spins, timeout
        self._build_seconds = timeout and max(timeout, _BUILD_SECONDS)
        self._own = None if isolated else Share()
        self._setup = ScriptSetup()
        self._packed = {envs: pack_share(plans, envs) for envs in shares[not isolated :]}
        self._workers: list[Worker] = []
        self._is_closed = False
        self._lock = threading.RLock()
        self._warned: set[str] = set()
        # What new workers must be told, should the present ones end.
        self._seeds: list[int] | None = None
        self._changes: dict[str, Any] = {}
        self._attributes: dict[str, Sequence[Any]] = {}
        try:
            self._start()
        except BaseException:
            self._close_own()
            raise

    def _start(self) -> None:
        timeout = self._build_seconds
        self._close_own()
        try:
            layouts, errors = self._build(timeout)
            # A setting that the workers lacked may be the cause of an error too.
            if self._setup.learn_changes(self._ask_workers("report", lambda _: (), timeout)[0]):
                self._end()
                layouts, errors = self._build(timeout)
            if errors:
                raise errors[0]
            self._lay_out(layouts)
            self._share_memory(timeout)
        except BaseException:
            self._abort()
            raise

    def _build(self, timeout: float | None) -> tuple[list[Layout], list[BaseException]]:
        """Starts new workers, and makes the envs that are lacking."""
        seconds = self._timeout and max(self._timeout, _CLOSE_SECONDS)
        self._workers = []
        self._end = multiprocessing.util.Finalize(
            self, self._end_workers, (self._workers, seconds), exitpriority=10
        )
        self._start_workers()
        may_share = not isinstance(self._plans[0].factory, (type, Recipe))
        is_one_each = self.env_count == len(self._shares)

        def arguments(envs: range) -> Sequence[Any]:
            is_tested = may_share and is_one_each and envs == self._shares[-1]
            return self._setup, self._packed[envs], envs.start, is_tested

        def build_own(own: Share) -> Layout:
            lanes = getattr(own, "lanes", None) or SerialLanes(self._plans[: self._shares[0].stop])
            return own.open(lanes, 0)

        return self._ask_workers("build", arguments, timeout, build_own)

    def _start_workers(self) -> None:
        fix = "Pass a smaller workers=N, each of which steps several envs"
        require_descriptors(len(self._packed), fix)
        self._workers.extend(ProcessWorker(envs, spins=self._spins) for envs in self._packed)

    def _abort(self) -> None:
        """Ends the workers without waiting long, since one may be stuck."""
        if self._end.still_active():
            self._end.cancel()
            self._end_workers(self._workers, _ABORT_SECONDS)

    def _lay_out(self, layouts: list[Layout]) -> None:
        self.codecs, self._width, self.has_idle_lanes = layouts[0]
        for envs, (codecs, width, has_idle_lanes) in zip(self._shares, layouts, strict=True):
            if (width, has_idle_lanes) != layouts[0][1:]:
                raise unequal_agents(envs.start * self._width, self._width, width)
            require_same_spaces(self.codecs, codecs, envs.start * width)
            self.codecs.absorb(codecs)
        self.size = self.env_count * self._width
        self._ended = np.zeros(self.size, bool)
        for worker in self._workers:
            worker.lanes = range(worker.envs.start * self._width, worker.envs.stop * self._width)
        actions = self.codecs.actions
        self._stacks_actions = isinstance(actions, ArrayCodec) and bool(actions.leaf.shape)
        self._has_plain_actions = self._stacks_actions or isinstance(actions, DiscreteCodec)

    def _allocate(self) -> int | None:
        return allocate(self.codecs, self.size)

    def _share_memory(self, timeout: float | None) -> None:
        descriptor = self._allocate()
        try:
            self._arrays = StepArrays(self.codecs, self.size, descriptor)
            order = "attach", (self.size, self.codecs.gives_discount, descriptor is not None)
            for worker in self._workers:
                worker.send(pickle.dumps(order), timeout)
                if descriptor is not None and isinstance(worker, ProcessWorker):
                    socket.send_fds(worker.channel.socket, [b"."], [descriptor])
            for worker in self._workers:
                if failure := worker.receive().failure:
                    raise exception_of(failure, worker)
        finally:
            if descriptor is not None:
                os.close(descriptor)
        if self._own is not None:
            self._own.arrays = self._arrays

    def _start_if_ended(self) -> None:
        if not (self._is_closed or self._end.still_active()):
            self._start()
            self.change_options(self._changes)
            for name, values in self._attributes.items():
                super().set_attr(name, values)
            self.seed(self._seeds)

    def reset(self) -> Batch:
        self._start_if_ended()
        batch, self._seeds = self._move("reset", lambda _: ()), None
        return batch

    def decode(self, actions: Any) -> Any:
        codec = self.codecs.actions
        # One array pickles many times faster than its rows.
        decode = codec.decode_batch if self._stacks_actions else codec.decode_each
        return self.codecs.decode_lanes(decode, actions, self._ended)

    def step(self, decoded: Any) -> Batch:
        width = self._width
        return self._move("step", lambda envs: (decoded[envs.start * width : envs.stop * width],))

    def begin_turns(self, decoded: Any) -> list[Turn | None]:
        if decoded is None:
            self._start_if_ended()
            return self._gather("begin_turns", lambda _: (None,))
        return self._gather("begin_turns", lambda envs: (decoded[envs.start : envs.stop],))

    def answer_turns(self, moves: Sequence[Move | None]) -> list[Turn | None]:
        return self._gather("answer_turns", lambda envs: (moves[envs.start : envs.stop],))

    def _move(self, command: str, arguments: Arguments) -> Batch:
        batches = self._ask(command, arguments, self._timeout)
        if not self._arrays.is_shared:
            for envs, rows in zip(self._shares, batches, strict=True):
                self._arrays.write(envs.start * self._width, rows)
        batch = self._arrays.read()
        self._ended = batch[0] >= TRUNCATED
        return batch

    def seed(self, seeds: list[int] | None) -> None:
        self._seeds = seeds
        if self._is_closed or self._end.still_active():
            self._ask(
                "seed", lambda envs: (seeds and seeds[envs.start : envs.stop],), self._timeout
            )

    def change_options(self, changes: Mapping[str, Any]) -> None:
        self._ask("change_options", lambda _: (changes,), self._timeout)
        self.options, self._changes = replace(self.options, **changes), {**self._changes, **changes}

    def get_info(self) -> Any:
        return merge_infos(self._gather("lane_infos", lambda _: ()))

    def render(self, mode: str) -> Any:
        return stack_frames(self._gather("frames", lambda _: (mode,)))

    def visit(self, visitor: Visitor, arguments: Sequence[Any]) -> list[Any]:
        return self._gather("visit", lambda envs: (visitor, arguments[envs.start : envs.stop]))

    def set_attr(self, name: str, values: Sequence[object]) -> None:
        super().set_attr(name, values)
        self._attributes[name] = values

    def _gather(self, command: str, arguments: Arguments) -> list[Any]:
        return [item for share in self._ask(command, arguments, self._timeout) for item in share]

    def close(self) -> None:
        was_closed, self._is_closed = self._is_closed, True
        try:
            replies = self._end() or []
        finally:
            if not was_closed:
                self._close_own()
        if any(reply and reply.value for reply in replies):
            move_globals_on()
        for worker, reply in zip(self._workers, replies, strict=False):
            if reply is None:
                warn(
                    f"{worker.name}: its worker did not finish closing, and was killed, so the "
                    "env's output may be cut short. If it is only slow, pass a larger step_timeout."
                )
            elif reply.failure is not None:
                raise exception_of(reply.failure, worker)

    def _close_own(self) -> None:
        if (lanes := getattr(self._own, "lanes", None)) is not None:
            self._own = Share()
            lanes.close()

    def __reduce__(self) -> Any:
        raise TypeError("A batch with workers cannot be copied or pickled. Call load_batch again.")

    def _ask(self, command: str, arguments: Arguments, timeout: float | None) -> list[Any]:
        """Gives each share's answer. An exception in an env leaves the workers in step with us."""
        with self._lock:
            values, errors = self._ask_workers(
                command,
                arguments,
                timeout,
                lambda own: own.run(command, arguments(self._shares[0])),
            )
        if errors:
            raise errors[0]
        return values

    def _ask_workers(
        self,
        command: str,
        arguments: Arguments,
        timeout: float | None,
        meanwhile: Callable[[Share], Any] | None = None,
    ) -> tuple[list[Any], list[BaseException]]:
        """Gives the answers and the errors, those of `meanwhile` on the own share first."""
        if not self._end.still_active():
            fix = (
                "by close(). Call load_batch again"
                if self._is_closed
                else "after an error. Call reset()"
            )
            raise RuntimeError(f"This batch's workers have ended, {fix}.")
        dump = pickle.dumps if command == "step" and self._has_plain_actions else dumps
        try:
            messages = [dump((command, arguments(worker.envs))) for worker in self._workers]
        except (TypeError, pickle.PicklingError) as error:
            raise TypeError(
                f"A value for the envs cannot be sent to a worker ({error}). Give the env a method "
                "that makes it, and use call()."
            ) from error
        values: list[Any] = []
        errors: list[BaseException] = []
        try:
            for worker, message in (pairs := [*zip(self._workers, messages, strict=True)]):
                self._send(worker, command, message, timeout)
            if self._own is not None and meanwhile is not None:
                self._run_own(meanwhile, self._own, values, errors)
            replies = [self._receive(worker, command, x, timeout) for worker, x in pairs]
        except Exception:  # a worker has died or hangs. After Ctrl-C they all go on.
            self._abort()
            raise
        for worker, (value, failure, warnings) in zip(self._workers, replies, strict=True):
            values.append(value)
            if failure is not None:
                errors.append(exception_of(failure, worker))
            for warning in warnings:
                self._warn_once(warning)
        return values, errors

    def _send(self, worker: Worker, command: str, message: bytes, timeout: float | None) -> None:
        worker.send(message, timeout)

    def _receive(
        self, worker: Worker, command: str, message: bytes, timeout: float | None
    ) -> Reply:
        return worker.receive()

    def _run_own(
        self,
        run: Callable[[Share], Any],
        own: Share,
        values: list[Any],
        errors: list[BaseException],
    ) -> None:
        token = WARNING_SINK.set(self._warn_once)
        try:
            values.append(run(own))
        except Exception as error:
            errors.append(error)
        finally:
            WARNING_SINK.reset(token)

    def _warn_once(self, warning: BridgeWarning) -> None:
        if str(warning) not in self._warned:
            self._warned.add(str(warning))
            give_warning(warning)


def cut_into_shares(envs: int, most: int) -> list[range]:
    """Gives each process its envs. The first has the fewest, since a caller has more to do."""
    count = min(most, envs)
    return [range(*pair) for pair in pairwise(envs * i // count for i in range(count + 1))]


def exception_of(failure: Failure, worker: Worker) -> BaseException:
    """Gives a worker's exception, with the traceback from there as its cause."""
    error = None
    with suppress(Exception):
        error = failure.error and pickle.loads(failure.error)
    if isinstance(error, BaseException):
        error.__cause__ = WorkerTraceback(f"in {worker.name}\n{failure.traceback}")
        return error
    return RuntimeError(f"{worker.name}: the env raised in its worker.\n{failure.traceback}")
