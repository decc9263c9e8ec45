"""Reverb's older writer, whose items are runs of whole steps."""

from __future__ import annotations

import collections
import itertools
import operator
import weakref
from collections.abc import Sequence
from types import TracebackType

import tree

from .. import signatures
from ..backend import Backend
from ..status import Code, StatusError
from ..steps import Form, Item, Step, window_of
from ..values import as_array, layout_for, new_episode
from . import _calls
from ._calls import python_errors


class StepWriter:
    """Writes items of whole steps. It raises a backend's errors, for its callers to translate."""

    def __init__(self, backend: Backend, max_length: int, max_in_flight: int) -> None:
        self._signatures = _calls.Signatures(backend)
        self.stream = backend.insert_stream()
        self._steps: collections.deque[Step] = collections.deque(maxlen=max_length)
        self._max_in_flight = max_in_flight
        self._episode = new_episode()
        self._count = 0
        self._accepted: set[tuple[str, Form]] = set()

    def append(self, leaves: Sequence[object]) -> None:
        """Copies one step."""
        arrays = [as_array(leaf) for leaf in leaves]
        layout = layout_for(arrays)
        self._steps.append(Step(layout, layout.pack(arrays), self._episode, self._count))
        self._count += 1

    def create_item(self, table: str, length: int, priority: float) -> None:
        """Sends an item of the last `length` steps."""
        table, length = _calls.as_text(table), operator.index(length)
        if length > len(self._steps):
            raise StatusError(
                Code.INVALID_ARGUMENT,
                f"num_timesteps is {length}, but the writer holds {len(self._steps)} steps, and "
                f"max_sequence_length is {self._steps.maxlen}.",
            )
        steps = list(itertools.islice(reversed(self._steps), length))[::-1]
        specs = dict.fromkeys(step.layout.specs for step in steps)
        if not any(specs):
            raise StatusError(Code.INTERNAL, "An item's steps must hold at least one array.")
        if len(specs) > 1:
            found = [[signatures.describe(*spec) for spec in each] for each in specs]
            message = f"An item's steps must hold arrays of the same kinds, but they hold {found}."
            raise StatusError(Code.INVALID_ARGUMENT, message)
        item = Item(table, _calls.as_priority(priority), steps, window_of(steps[0].layout, length))
        if (table, item.form) not in self._accepted:
            self._check(table, item.form)
            self._accepted.add((table, item.form))
        _calls.flush(self.stream, self._max_in_flight - 1)
        self.stream.insert(item)

    def _check(self, table: str, form: Form) -> None:
        """A signature may describe one step or the whole item."""
        if columns := self._signatures.columns(table):
            found = list(form.layouts[0].specs)
            for index, (column, whole) in enumerate(zip(columns, form.specs, strict=False)):
                if column.allows(*whole):
                    found[index] = whole
            signatures.check(columns, found, f"the signature of the table {table!r}", "The step")


class Writer:
    """Writes items that are the last few steps appended. `Client.writer` makes one.

    Example:
        >>> from tfa_bridge._replay import reverb
        >>> server = reverb.Server([reverb.Table.queue("pairs", max_size=10)])
        >>> with server.localhost_client().writer(max_sequence_length=2) as writer:
        ...     writer.append(1)
        ...     writer.append(2)
        ...     writer.create_item("pairs", num_timesteps=2, priority=1.0)
        >>> next(server.localhost_client().sample("pairs", emit_timesteps=False)).data
        [array([1, 2])]
    """

    def __init__(self, internal_writer: StepWriter) -> None:
        self._writer = internal_writer
        self._close_stream = weakref.finalize(self, internal_writer.stream.close)

    def __enter__(self) -> Writer:
        if not self._close_stream.alive:
            raise ValueError("This Writer is closed. Get a new one from Client.writer.")
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close(kind is None or issubclass(kind, Exception))  # no long wait after Ctrl-C

    def __repr__(self) -> str:
        return f"Writer(closed={not self._close_stream.alive})"

    def append(self, data: object) -> None:
        """Copies a nest of values as the next step. No table has it until an item refers to it."""
        self._open().append(tree.flatten(data))

    def append_sequence(self, sequence: object) -> None:
        """Appends a step for each row of a nest of arrays, which must have as many rows each."""
        arrays = [as_array(leaf) for leaf in tree.flatten(sequence)]
        lengths = {array.shape[:1] for array in arrays}
        if len(lengths) != 1 or () in lengths:
            raise ValueError(
                "append_sequence needs arrays with one first dimension, but their shapes are "
                f"{[array.shape for array in arrays]}."
            )
        for row in zip(*arrays, strict=True):
            self._open().append(row)

    def create_item(self, table: str, num_timesteps: int, priority: float) -> None:
        """Sends an item of the last `num_timesteps` steps.

        Raises:
            ValueError: The writer does not hold so many, the table does not exist, or the steps
                do not match its signature.
        """
        if num_timesteps < 1:
            raise ValueError(f"num_timesteps must be 1 or more, not {num_timesteps}.")
        with python_errors():
            self._open().create_item(table, num_timesteps, priority)

    def flush(self) -> None:
        """Waits until every item is in its table."""
        with python_errors():
            _calls.flush(self._open().stream)

    def close(self, retry_on_unavailable: bool = True) -> None:
        """Flushes and closes. Without `retry_on_unavailable`, it does not wait for a table."""
        if not self._close_stream.alive:
            raise ValueError("close() has already been called on this Writer.")
        try:
            if retry_on_unavailable:
                self.flush()
        finally:
            self._close_stream()

    def _open(self) -> StepWriter:
        if not self._close_stream.alive:
            raise RuntimeError("This Writer is closed. Get a new one from Client.writer.")
        return self._writer
