"""The Python client of a server, which is embedded or real."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

import numpy as np
import tree

from .. import addresses, signatures
from ..backend import Backend, Samples
from ..status import Code, StatusError
from . import _calls
from ._calls import as_text, python_errors, require_positive
from ._left_out import left_out
from ._writer import StepWriter, Writer
from .errors import DeadlineExceededError
from .replay_sample import ReplaySample, SampleInfo
from .reverb_types import TableInfo
from .trajectory_writer import TrajectoryWriter

__all__ = ["Client", "Writer"]


class Client:
    """Reads and writes a server's tables. Threads may share one.

    Args:
        server_address: `host:port`. If it is not the address of a `Server` of this process, the
            client speaks gRPC to a real Reverb server there.

    Example:
        >>> from tfa_bridge._replay import reverb
        >>> server = reverb.Server([reverb.Table.queue("jobs", max_size=10)])
        >>> client = reverb.Client(f"localhost:{server.port}")
        >>> client.insert({"reward": 1.5}, priorities={"jobs": 1.0})
        >>> client.server_info()["jobs"].current_size
        1
    """

    def __init__(self, server_address: str) -> None:
        self._server_address = as_text(server_address)

    def __reduce__(self) -> tuple[type[Client], tuple[str]]:
        return type(self), (self._server_address,)

    def __repr__(self) -> str:
        return f"Client, server_address={self._server_address}"

    @property
    def server_address(self) -> str:
        """The address that the client was given."""
        return self._server_address

    @property
    def _backend(self) -> Backend:
        # Looked up on each call, since the server may start, or start again, after its client.
        return addresses.connect(self._server_address)

    def insert(self, data: object, priorities: Mapping[str, float]) -> None:
        """Writes a nest of values as an item of one step, and waits until the tables have it.

        Args:
            data: The values, which are stored once for all the tables.
            priorities: The item's priority in each table that is to have it.

        Raises:
            ValueError: No table is named, one does not exist, or its signature does not match.
        """
        if not priorities:
            raise ValueError("priorities must name at least one table.")
        with self.writer(max_sequence_length=1) as writer:
            writer.append(data)
            for table, priority in priorities.items():
                writer.create_item(table, 1, priority)

    def writer(
        self,
        max_sequence_length: int,
        delta_encoded: bool = False,
        chunk_length: int | None = None,
        max_in_flight_items: int | None = 25,
    ) -> Writer:
        """Returns a writer whose items are runs of whole steps.

        Args:
            max_sequence_length: The most steps that an item may have.
            delta_encoded: Has no effect, since steps are not compressed together.
            chunk_length: Is checked as in Reverb, and has no effect.
            max_in_flight_items: `create_item` waits while so many items are unconfirmed.

        Raises:
            ValueError: A number is under 1, or `chunk_length` is over `max_sequence_length`.
        """
        require_positive(max_sequence_length=max_sequence_length)
        _calls.require_chunk(chunk_length, max_sequence_length, "max_sequence_length")
        in_flight = 1_000_000 if max_in_flight_items is None else max_in_flight_items
        require_positive(max_in_flight_items=in_flight)
        with python_errors():
            return Writer(StepWriter(self._backend, operator.index(max_sequence_length), in_flight))

    def trajectory_writer(
        self, num_keep_alive_refs: int, *, validate_items: bool = True
    ) -> TrajectoryWriter:
        """Returns a writer whose items are any choice of columns and recent steps.

        Args:
            num_keep_alive_refs: How many of each column's latest values an item may refer to.
            validate_items: Whether `create_item` checks the table's name and signature.

        Raises:
            ValueError: `num_keep_alive_refs` is under 1.
        """
        require_positive(num_keep_alive_refs=num_keep_alive_refs)
        with python_errors():
            backend = self._backend
            known = _calls.Signatures(backend) if validate_items else None
            keep = operator.index(num_keep_alive_refs)
            return TrajectoryWriter(backend.insert_stream(), keep, known)

    def structured_writer(self, configs: Sequence[object]) -> NoReturn:
        """Is left out, and raises an error that says so."""
        raise left_out("Client.structured_writer", "Client.trajectory_writer")

    def sample(
        self,
        table: str,
        num_samples: int = 1,
        *,
        emit_timesteps: bool = True,
        unpack_as_table_signature: bool = False,
    ) -> Iterator[list[ReplaySample] | ReplaySample]:
        """Yields sampled items, waiting for each as long as the rate limiter demands.

        Args:
            table: The table's name.
            num_samples: How many items to yield.
            emit_timesteps: Whether an item is a list with a `ReplaySample` for each step, or one
                `ReplaySample` of whole columns.
            unpack_as_table_signature: Whether the data has the structure of the table's
                signature, or is a flat list.

        Raises:
            ValueError: `emit_timesteps` is true, and an item's columns differ in length.
            RuntimeError: The table does not exist.
        """
        table = as_text(table)
        if num_samples != -1:
            require_positive(num_samples=num_samples)
        with python_errors():
            backend = self._backend
            encoded = unpack_as_table_signature and _calls.Signatures(backend).encoded(table)
        structure = signatures.decode(encoded) if encoded else None

        def unpack(leaves: Sequence[object]) -> object:
            return tree.unflatten_as(structure, leaves) if structure else leaves

        for run in _translated(_calls.sample_items(backend, table, num_samples)):
            info = SampleInfo._make(field.item() for field in run.info())
            columns = [column[0, ...] for column in run.columns]
            if not emit_timesteps:
                yield ReplaySample(info, unpack(columns))
                continue
            if len(lengths := {len(column) for column in columns}) > 1:
                raise ValueError(
                    f"An item whose columns have the lengths {sorted(lengths)} cannot be split "
                    "into timesteps. Use emit_timesteps=False."
                )
            steps = ([column[step, ...] for column in columns] for step in range(lengths.pop()))
            yield [ReplaySample(info, unpack(leaves)) for leaves in steps]

    def mutate_priorities(
        self,
        table: str,
        updates: Mapping[int, float] | None = None,
        deletes: Sequence[int] | None = None,
    ) -> None:
        """Changes priorities and deletes items, by their keys. Unknown keys are ignored.

        Raises:
            ValueError: The table's selector cannot use a priority, such as a negative one.
            RuntimeError: The table does not exist.
        """
        updates = {} if updates is None else updates
        priorities = np.array([_calls.as_number(priority) for priority in updates.values()])
        keys = np.array(_keys(list(updates)), np.uint64)
        with python_errors():
            doomed = [] if deletes is None else _keys(deletes)
            self._backend.mutate_priorities(as_text(table), keys, priorities, doomed)

    def reset(self, table: str) -> None:
        """Empties a table, and resets its rate limiter."""
        with python_errors():
            self._backend.reset(as_text(table))

    def server_info(self, timeout: float | None = None) -> dict[str, TableInfo]:
        """Returns each table's settings and counters, by its name.

        Raises:
            DeadlineExceededError: The server did not answer in `timeout` seconds.
        """
        try:
            states = self._backend.server_info(timeout if timeout and timeout > 0 else None)
        except StatusError as error:
            if error.code == Code.DEADLINE_EXCEEDED and timeout:
                message = f"The server at {self._server_address} did not answer in {timeout} s."
                raise DeadlineExceededError(f"{message} {error.message}") from None
            raise _calls.python_error(error) from None
        return {state.name: TableInfo.from_state(state) for state in states}

    def checkpoint(self) -> str:
        """Saves the server's tables with its checkpointer, and returns the checkpoint's path.

        Raises:
            OSError: The embedded store could not write it. The error is a RuntimeError too.
        """
        with python_errors():
            return self._backend.checkpoint()


def _translated(runs: Iterator[Samples]) -> Iterator[Samples]:
    with python_errors():
        yield from runs


def _keys(keys: Sequence[int]) -> list[int]:
    numbers = [operator.index(key) for key in keys]
    for key in numbers:
        if not 0 <= key < 2**64:
            raise TypeError(f"A key is a uint64 from a sample's info, but one is {key}.")
    return numbers
