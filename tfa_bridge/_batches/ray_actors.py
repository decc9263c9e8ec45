"""Workers as Ray's actors, and the Ray session that they live in."""

from __future__ import annotations

import ipaddress
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any
from unittest import mock

try:
    import ray
except ImportError as error:
    raise ImportError(
        'cluster="ray" needs Ray. Install tfa_bridge with the extra "ray", here and on each node.'
    ) from error

from .._sources.layers import shadowed
from .pool import CLOSE, Worker, read_reply
from .worker import Reply, Server

# Ray's own switch for its laptop mode keeps each of its servers on the loopback interface.
_LOCAL = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


class Session:
    """Holds Ray for one batch. One that the bridge has started ends with its last batch."""

    _lock = threading.RLock()
    _holders = 0  # of a session of ours
    is_local = False  # we have started it, on this machine alone

    def __init__(self, workers: int) -> None:
        """A local Ray is started for so many workers, or it would warn of their number."""
        with self._lock:
            if not ray.is_initialized():
                Session._holders, Session.is_local = 0, not os.environ.get("RAY_ADDRESS")
                _start(Session.is_local, workers)
            elif not Session._holders:  # the program's own
                Session.is_local = self._holds = False
                return
            Session._holders, self._holds = Session._holders + 1, True

    def close(self) -> None:
        with self._lock:
            held, self._holds = self._holds, False
            Session._holders -= held
            if held and not Session._holders:
                ray.shutdown()


def _start(is_local: bool, cpus: int) -> None:
    """Starts Ray or connects to it, and puts back what that changes in the process."""
    with ExitStack() as undo:
        undo.enter_context(mock.patch.dict(os.environ, _LOCAL if is_local else {}))
        if threading.current_thread() is threading.main_thread():
            undo.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        if not is_local:
            ray.init(logging_level="warning")
            return
        undo.enter_context(shadowed(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False))
        ray.init("local", num_cpus=cpus, include_dashboard=False, logging_level="warning")
    if not ipaddress.ip_address(address := ray.util.get_node_ip_address()).is_loopback:
        ray.shutdown()
        raise RuntimeError(
            f"cluster: Ray would listen on {address}, where others could run code through it. "
            "Start it yourself with ray.init(), on a network that you trust."
        )


def cpus() -> int:
    """Counts the CPUs of the cluster's living nodes."""
    return int(ray.cluster_resources().get("CPU", 0))


@ray.remote
class _Lanes(Server):  # its name shows in Ray's messages
    def __init__(self, search_path: list[str], folder: str, variables: dict[str, str]) -> None:
        os.environ.update(variables)
        # A node that shares the script's files finds its modules, as a local worker does.
        sys.path += [entry for entry in search_path if entry not in sys.path]
        with suppress(OSError):
            os.chdir(folder)
        super().__init__(None)


class WorkerLost(RuntimeError):
    """A worker's actor or its node has died."""


class RayWorker(Worker):
    """An actor that steps a share of the envs. Ray ends it with the program that made it."""

    def __init__(self, envs: range) -> None:
        self.envs, self.lanes = envs, envs
        self.start(takes_cpu=not Session.is_local)

    def start(self, *, takes_cpu: bool) -> None:
        """Asks Ray for a new actor. On this machine alone, the system shares out the cores."""
        options = {"num_cpus": int(takes_cpu), "scheduling_strategy": "SPREAD"}
        variables = dict(os.environ) if Session.is_local else {}  # they may hold secrets
        self._actor = _Lanes.options(**options).remote(sys.path, os.getcwd(), variables)  # type: ignore[attr-defined]
        self._answer = self._actor.answer
        self.pending: Any = self._actor.__ray_ready__.remote()

    def send(self, message: bytes, timeout: float | None) -> None:
        if not ray.is_initialized():  # any call would start another, on every interface
            raise RuntimeError(f"{self.name}: Ray has been shut down. Call load_batch again.")
        self._timeout, self.pending = timeout, self._answer.remote(message)

    def receive(self) -> Reply:
        try:
            return read_reply(ray.get(self.pending, timeout=self._timeout))
        except ray.exceptions.GetTimeoutError:
            raise self._hangs(self._timeout) from None
        except ray.exceptions.RayError as error:
            raise WorkerLost(
                self._died("on the Ray cluster; the cause has Ray's account")
            ) from error

    def kill(self) -> None:
        if ray.is_initialized():
            ray.kill(self._actor)


def unplaced(workers: Sequence[RayWorker], seconds: float) -> int:
    """Counts the actors that have not started once none has for so many seconds."""
    waiting = [worker.pending for worker in workers]
    while waiting:
        ready, waiting = ray.wait(waiting, timeout=seconds)
        if not ready:
            break
        try:
            ray.get(ready)
        except ray.exceptions.RayError as error:
            raise WorkerLost(
                "cluster: a worker could not start. Each node needs this Python's version, and "
                f"tfa_bridge with the env's packages.\n{error}"
            ) from None
    return len(waiting)


def end_actors(workers: Sequence[RayWorker], seconds: float | None) -> list[Reply | None]:
    """Does for actors what `end_processes` does."""
    replies: list[Reply | None] = [None] * len(workers)
    deadline = seconds and time.monotonic() + seconds
    try:
        for worker in workers if ray.is_initialized() else ():
            worker.send(pickle.dumps(CLOSE), seconds)
        for index, worker in enumerate(workers if ray.is_initialized() else ()):
            with suppress(ray.exceptions.RayError):
                left = deadline and max(deadline - time.monotonic(), 0.01)
                replies[index] = read_reply(ray.get(worker.pending, timeout=left))
    finally:
        for worker in workers:
            worker.kill()
    return replies
