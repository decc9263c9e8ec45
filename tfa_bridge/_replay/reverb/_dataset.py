"""What Reverb's two datasets share, which is all but what an element is."""

from typing import ClassVar, TypeVar

import tree

import tensorflow as tf

from .. import signatures
from ..datasets import Wrapped, read_table, without_lists
from ..reading import Request, Rows
from ._calls import require_positive
from .client import Client
from .replay_sample import ReplaySample, SampleInfo

_Self = TypeVar("_Self", bound="TableDataset")


class TableDataset(Wrapped):
    """A dataset of `ReplaySample` from one table. Lists in its structure become tuples.

    Args:
        server_address: As for `Client`.
        table: The table's name.
        dtypes: A nest with the dtype of each column.
        shapes: The same nest, with the `tf.TensorShape` of each.
        max_in_flight_samples_per_worker: The most items that are drawn from the table at a time.
        num_workers_per_iterator: Is checked as in Reverb, and has no effect.
        max_samples_per_stream: Is checked as in Reverb, and has no effect.
        rate_limiter_timeout_ms: The dataset ends when no item has come for so long. -1 is never.
        max_samples: The dataset ends after so many items. -1 is never.

    Raises:
        ValueError: The nests differ, or a number is out of its range.
    """

    _rows: ClassVar[Rows]

    def __init__(
        self,
        server_address: str | tf.Tensor,
        table: str | tf.Tensor,
        dtypes: object,
        shapes: object,
        max_in_flight_samples_per_worker: int,
        num_workers_per_iterator: int = -1,
        max_samples_per_stream: int = -1,
        rate_limiter_timeout_ms: int = -1,
        max_samples: int = -1,
    ) -> None:
        tree.assert_same_structure(dtypes, shapes, check_types=False)
        optional = {
            "num_workers_per_iterator": num_workers_per_iterator,
            "max_samples_per_stream": max_samples_per_stream,
            "max_samples": max_samples,
        }
        require_positive(
            max_in_flight_samples_per_worker=max_in_flight_samples_per_worker,
            **{name: int(value) for name, value in optional.items() if value != -1},
        )
        if rate_limiter_timeout_ms < -1:
            raise ValueError(
                f"rate_limiter_timeout_ms must be -1 or more, but it is {rate_limiter_timeout_ms}."
            )
        columns = tree.map_structure(tf.TensorSpec, without_lists(shapes), without_lists(dtypes))
        request = Request(
            signatures.expected_of(columns),
            self._rows,
            size=max_in_flight_samples_per_worker,
            in_flight=max_in_flight_samples_per_worker,
            timeout=None if rate_limiter_timeout_ms == -1 else rate_limiter_timeout_ms / 1000,
            max_samples=None if max_samples == -1 else int(max_samples),
        )
        info = SampleInfo._make(tf.TensorSpec([], dtype) for dtype in SampleInfo.tf_dtypes())
        spec = ReplaySample(info, columns)
        super().__init__(read_table(server_address, table, request, spec), spec)

    @classmethod
    def from_table_signature(
        cls: type[_Self],
        server_address: str,
        table: str,
        max_in_flight_samples_per_worker: int,
        num_workers_per_iterator: int = -1,
        max_samples_per_stream: int = -1,
        rate_limiter_timeout_ms: int = -1,
        get_signature_timeout_secs: int | None = None,
        max_samples: int = -1,
    ) -> _Self:
        """Returns a dataset with the dtypes and shapes of the table's signature.

        Raises:
            ValueError: The table does not exist, or has no signature.
            DeadlineExceededError: The server did not answer in `get_signature_timeout_secs`.
        """
        tables = Client(server_address).server_info(get_signature_timeout_secs)
        if table not in tables:
            raise ValueError(
                f"The server at {server_address} has no table {table!r}. It has {sorted(tables)}."
            )
        if not (signature := tables[table].signature):
            raise ValueError(
                f"The table {table!r} at {server_address} has no signature. Give it one, or give "
                f"{cls.__name__} the dtypes and shapes."
            )
        return cls(
            server_address,
            table,
            tree.map_structure(lambda spec: spec.dtype, signature),
            tree.map_structure(lambda spec: spec.shape, signature),
            max_in_flight_samples_per_worker,
            num_workers_per_iterator,
            max_samples_per_stream,
            rate_limiter_timeout_ms,
            max_samples,
        )
