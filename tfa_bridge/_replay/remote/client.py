"""The `Backend` of a real Reverb server."""

import dataclasses
import functools
import os
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from .. import info
from ..backend import Backend, InsertStream, SampleStream
from . import messages
from .channel import Channel
from .inserts import RemoteInserts
from .samples import RemoteSamples

_SELECTOR_KINDS = "fifo", "lifo", "uniform", "prioritized", "heap"


def connect(address: str) -> Backend:
    """Returns the backend for the server at `address`, without waiting for it."""
    return _backend(address, os.getpid())


@functools.cache
def _backend(address: str, process: int) -> Backend:
    """One for each process, since a forked one cannot use its parent's connection."""
    return RemoteBackend(Channel(address))


class RemoteBackend:
    """A real server's tables. Every call but `checkpoint` waits for a server that is down."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def insert_stream(self) -> InsertStream:
        """Opens a stream for one writer, without waiting."""
        return RemoteInserts(self._channel)

    def sample_stream(
        self, table: str, *, max_samples: int | None, in_flight: int, timeout: float | None
    ) -> SampleStream:
        """Opens a stream for one reader, without waiting."""
        return RemoteSamples(self._channel, table, max_samples, in_flight, timeout)

    def mutate_priorities(
        self,
        table: str,
        keys: npt.NDArray[np.uint64],
        priorities: npt.NDArray[np.float64],
        deletes: Sequence[int],
    ) -> None:
        """Gives new priorities to `keys`, and deletes items."""
        pairs = zip(keys.tolist(), priorities.tolist(), strict=True)
        updates = [messages.Priority(key=key, priority=priority) for key, priority in pairs]
        request = messages.MutateRequest(table=table, updates=updates, deletes=map(int, deletes))
        self._channel.call("MutatePriorities", request, messages.Empty)

    def reset(self, table: str) -> None:
        """Empties a table, and resets its rate limiter."""
        request = messages.ResetRequest(table=table)
        self._channel.call("Reset", request, messages.Empty)

    def server_info(self, timeout: float | None) -> list[info.TableState]:
        """Describes every table."""
        response = self._channel.call(
            "ServerInfo", messages.Empty(), messages.ServerInfoResponse, timeout
        )
        return [_table_state(table) for table in response.tables]

    def checkpoint(self) -> str:
        """Has the server save every table, and returns the path on the server's machine."""
        request, response = messages.Empty(), messages.CheckpointResponse
        return self._channel.call("Checkpoint", request, response, retry=False).path


def _table_state(table: messages.Table) -> info.TableState:
    limiter = table.limiter
    times = {
        f.name: getattr(table.worker_time, f.name) for f in dataclasses.fields(info.WorkerTime)
    }
    return info.TableState(
        name=table.name,
        sampler_options=_selector_options(table.sampler),
        remover_options=_selector_options(table.remover),
        max_size=table.max_size,
        max_times_sampled=table.max_times_sampled,
        rate_limiter_info=info.LimiterInfo(
            samples_per_insert=limiter.samples_per_insert,
            min_diff=limiter.min_diff,
            max_diff=limiter.max_diff,
            min_size_to_sample=limiter.min_size_to_sample,
            insert_stats=info.CallStats(limiter.inserts.completed),
            sample_stats=info.CallStats(limiter.samples.completed),
        ),
        signature=table.signature if table.HasField("signature") else None,
        current_size=table.current_size,
        num_episodes=table.num_episodes,
        num_deleted_episodes=table.num_deleted_episodes,
        num_unique_samples=table.num_unique_samples,
        table_worker_time=info.WorkerTime(**times),
    )


def _selector_options(selector: messages.Selector) -> info.SelectorOptions:
    return info.SelectorOptions(
        kind=next(filter(selector.HasField, _SELECTOR_KINDS), "unknown"),
        is_deterministic=selector.is_deterministic,
        prioritized=info.PrioritizedOptions(selector.prioritized.exponent),
        heap=info.HeapOptions(selector.heap.is_min),
    )
