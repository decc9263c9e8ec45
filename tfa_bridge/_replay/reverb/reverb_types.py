"""The types that Reverb's API speaks of."""

from __future__ import annotations

import dataclasses
from typing import TypeAlias

from .. import signatures
from ..info import LimiterInfo, SelectorOptions, TableState, WorkerTime
from ._left_out import left_out
from .item_selectors import Fifo, Heap, Lifo, Prioritized, Uniform

SelectorType: TypeAlias = Fifo | Heap | Lifo | Prioritized | Uniform
SpecNest: TypeAlias = object  # a nest of tf.TensorSpec


@dataclasses.dataclass
class TableInfo:
    """A table's settings and counters, as `Client.server_info` and `Table.info` give them."""

    name: str
    sampler_options: SelectorOptions
    remover_options: SelectorOptions
    max_size: int
    max_times_sampled: int
    rate_limiter_info: LimiterInfo
    signature: SpecNest | None
    current_size: int
    num_episodes: int
    num_deleted_episodes: int
    num_unique_samples: int
    table_worker_time: WorkerTime

    @classmethod
    def from_state(cls, state: TableState) -> TableInfo:
        """Returns what a backend told, with the signature as a nest of specs."""
        signature = signatures.decode(state.signature) if state.signature else None
        return dataclasses.replace(cls(**vars(state)), signature=signature)

    @classmethod
    def from_serialized_proto(cls, proto_string: bytes) -> TableInfo:
        """Is left out, and raises an error that says so."""
        raise left_out("reverb.reverb_types.TableInfo.from_serialized_proto", "Client.server_info")
