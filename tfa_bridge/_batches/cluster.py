"""Lanes shared out among the actors of a Ray cluster. Importing this module imports Ray."""

from __future__ import annotations

import atexit
import logging
import pickle
import time
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._sources.layers import set_attribute
from . import RepeatedDeaths, ray_actors
from .inheritance import dumps
from .plan import EnvPlan
from .processes import ProcessLanes, cut_into_shares, exception_of
from .ray_actors import RayWorker, Session, WorkerLost, end_actors, unplaced
from .worker import Reply

_LEAST_WAIT, _USUAL_WAIT = 20.0, 60.0  # for room in the cluster
_MOST_DEATHS, _WITHIN_SECONDS = 3, 600  # of one worker
_BEGIN, _RESET = ("begin_turns", (None,)), ("reset", ())


class ClusterLanes(ProcessLanes):
    """Keeps every env in an actor. While `replaces_workers` is set, it outlives their deaths."""

    _workers: list[RayWorker]  # type: ignore[assignment]  # nothing else is ever put in
    _end_workers = staticmethod(end_actors)

    def __init__(
        self, plans: Sequence[EnvPlan], workers: int | None, cores: int, timeout: float | None
    ) -> None:
        """With no count of `workers`, there is one for each CPU: this machine has `cores`."""
        self._deaths: dict[range, list[float]] = {}
        self._fresh: dict[range, bool] = {}  # new workers, and whether each has begun its games
        self._lost: list[int] = []
        self._leave = weakref.finalize(self, Session(min(workers or cores, len(plans))).close)
        try:
            count = workers or (cores if Session.is_local else ray_actors.cpus() or 1)
            shares = cut_into_shares(len(plans), count)
            super().__init__(plans, shares, isolated=True, spins=False, timeout=timeout)
        except BaseException:
            self._leave()
            raise

    def _start_workers(self) -> None:
        atexit.register(self._end)  # after Ray's own handler, and so it runs first
        self._fresh.clear()
        self._workers.extend(map(RayWorker, self._packed))
        seconds = max(self._timeout or _USUAL_WAIT, _LEAST_WAIT)
        if missing := unplaced(self._workers, seconds):
            count = len(self._workers)
            for worker in self._workers:  # they have no env to close, and some will never answer
                worker.kill()
            raise RuntimeError(
                f"workers: in {seconds:g} s, the Ray cluster found room for {count - missing} of "
                f"{count}. Each takes one of its {ray_actors.cpus()} CPUs. Pass fewer workers, add "
                "nodes, or for a cluster that is still growing pass a larger step_timeout."
            )

    def _allocate(self) -> None:
        return None

    def close(self) -> None:
        try:
            super().close()
        finally:
            atexit.unregister(self._end)
            self._leave()

    def take_lost(self) -> np.ndarray | None:
        lost, self._lost = self._lost, []
        return np.isin(np.arange(self.size), lost) if lost else None

    def _send(self, worker: Any, command: str, message: bytes, timeout: float | None) -> None:
        """A new worker starts episodes where the others step."""
        if worker.envs in self._fresh:
            if command.endswith("_turns") and not self._fresh[worker.envs]:
                self._fresh[worker.envs], message = True, pickle.dumps(_BEGIN)
            elif command in ("step", "reset"):
                del self._fresh[worker.envs]
                self._lost += worker.lanes if command == "step" else []
                message = pickle.dumps(_RESET)
        worker.send(message, timeout)

    def _receive(self, worker: Any, command: str, message: bytes, timeout: float | None) -> Reply:
        is_lost = False
        while True:
            try:
                if is_lost:
                    self._replace(worker)
                    self._send(worker, command, message, timeout)
                reply: Reply = worker.receive()
                return reply
            except (WorkerLost, TimeoutError) as error:
                if not self.replaces_workers:
                    raise
                self._count_death(worker, error)
                is_lost = True

    def _count_death(self, worker: RayWorker, error: Exception) -> None:
        now = time.monotonic()
        deaths = [x for x in self._deaths.get(worker.envs, ()) if x > now - _WITHIN_SECONDS]
        self._deaths[worker.envs] = [*deaths, now]
        how = "has died" if isinstance(error, WorkerLost) else "hangs"
        if len(deaths) + 1 >= _MOST_DEATHS:
            raise RepeatedDeaths(
                f"{worker.name}: its worker was lost {_MOST_DEATHS} times within "
                f"{_WITHIN_SECONDS // 60} minutes, and now {how}. Look for the cause in the nodes, "
                "or in the env with `tfa-bridge check`. The same call on a folder resumes the run."
            ) from error
        logging.getLogger("tfa_bridge").warning(
            "%s: its worker %s. A new one takes its place, with new episodes.", worker.name, how
        )

    def _replace(self, worker: RayWorker) -> None:
        """Gives a worker a new actor, with envs that are set up as the old ones were."""
        # After a node's death there may be no free CPU, and sharing one is better than stopping.
        for takes_cpu in (True, False) if not Session.is_local else (False,):
            worker.kill()
            worker.start(takes_cpu=takes_cpu)
            if not unplaced([worker], _LEAST_WAIT / 2 if takes_cpu else _USUAL_WAIT):
                break
        envs = worker.envs
        attributes = (
            ("visit", (set_attribute, [(name, value) for value in values[envs.start : envs.stop]]))
            for name, values in self._attributes.items()
        )
        for order in (
            ("build", (self._setup, self._packed[envs], envs.start, False)),
            ("attach", (self.size, self.codecs.gives_discount, False)),
            ("change_options", (self._changes,)),
            *attributes,
            _RESET,  # so that its envs can answer any question before their next step
        ):
            worker.send(dumps(order), self._build_seconds)
            if failure := worker.receive().failure:
                raise exception_of(failure, worker)
        self._fresh[envs] = False
