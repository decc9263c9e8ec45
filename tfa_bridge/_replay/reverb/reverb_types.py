"""The types that Reverb's API speaks of."""

from __future__ import annotations

import dataclasses
from typing import TypeAlias

from .. import signatures
from ..info import TableState
from ._left_out import left_out
from .item_selectors import Fifo, Heap, Lifo, Prioritized, Uniform

SelectorType: TypeAlias = Fifo | Heap | Lifo | Prioritized | Uniform
SpecNest: TypeAlias = object  # a nest of tf.TensorSpec


@dataclasses.dataclass
class TableInfo(TableState):
    """A table's settings and counters, as `Client.server_info` and `Table.info` give them."""

    signature: SpecNest | None  # type: ignore[assignment]  # as a nest, and not serialised

    @classmethod
    def from_state(cls, state: TableState) -> TableInfo:
        """Returns what a backend told, with the signature as a nest of specs."""
        signature = signatures.decode(state.signature) if state.signature else None
        return dataclasses.replace(cls(**vars(state)), signature=signature)

    @classmethod
    def from_serialized_proto(cls, proto_string: bytes) -> TableInfo:
        """Is left out, and raises an error that says so."""
        raise left_out("reverb.reverb_types.TableInfo.from_serialized_proto", "Client.server_info")
