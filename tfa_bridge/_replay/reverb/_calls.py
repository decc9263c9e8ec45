"""What the client and its writers share: Reverb's error types, waiting, and checking items."""

import contextlib
import math
import operator
from collections.abc import Iterator

from .. import signatures, waiting
from ..backend import Backend, InsertStream, Samples
from ..signatures import Expected
from ..status import Code, StatusError, missing_table

_ERRORS: dict[Code, type[Exception]] = {
    Code.INVALID_ARGUMENT: ValueError,
    Code.RESOURCE_EXHAUSTED: IndexError,
    Code.UNIMPLEMENTED: NotImplementedError,
}


def python_error(error: StatusError) -> Exception:
    """Returns the error that Reverb's Python client would raise."""
    return _ERRORS.get(error.code, RuntimeError)(error.message)


@contextlib.contextmanager
def python_errors() -> Iterator[None]:
    """Turns a backend's errors into those of Reverb's Python client."""
    try:
        yield
    except StatusError as error:
        raise python_error(error) from error.__cause__


def flush(stream: InsertStream, pending: int = 0, timeout: float | None = None) -> bool:
    """Waits until at most `pending` items are unconfirmed. Returns False on a time-out."""
    return any(stream.flush(pending, seconds) for seconds in waiting.slices(timeout))


def sample_items(backend: Backend, table: str, count: int) -> Iterator[Samples]:
    """Yields `count` samples of one item each, waiting for each as long as it takes."""
    stream = backend.sample_stream(table, max_samples=max(count, 1), in_flight=1, timeout=None)
    try:
        for _ in range(count):
            yield next(runs[0] for wait in waiting.slices() if (runs := stream.take(1, wait)))
    finally:
        stream.close()


def require_positive(**arguments: int) -> None:
    """Raises ValueError for an argument that is under 1, and TypeError for a fraction."""
    for name, value in arguments.items():
        if operator.index(value) < 1:
            raise ValueError(f"{name} must be a positive integer, but it is {value}.")


def require_chunk(length: int | None, most: int, name: str) -> None:
    """Checks a chunk's length as Reverb does, though the bridge has no use for it."""
    if length is not None and not 1 <= operator.index(length) <= most:
        raise ValueError(f"A chunk's length must be from 1 to {name} ({most}), but it is {length}.")


def as_text(name: object) -> str:
    """Returns a table's name or a server's address as a plain string. Reverb takes bytes too."""
    if not isinstance(name, str | bytes | bytearray):
        raise TypeError(f"A table's name or a server's address must be a string, not {name!r}.")
    return (name.encode() if isinstance(name, str) else name).decode()


def as_number(value: float) -> float:
    """Returns a number as a float. Unlike `float`, it refuses a string, as Reverb does."""
    return math.ldexp(value, 0)


def as_priority(priority: float) -> float:
    """Returns an item's priority as a float, which must not be NaN."""
    if math.isnan(priority):
        raise StatusError(Code.INVALID_ARGUMENT, "An item's priority must not be NaN.")
    return float(priority)


class Signatures:
    """The signatures of a server's tables, as they were when this was built."""

    def __init__(self, backend: Backend) -> None:
        self._encoded = {state.name: state.signature for state in backend.server_info(None)}

    def encoded(self, table: str) -> bytes | None:
        """Returns a table's serialised signature, if it has one. The table must exist."""
        if table not in self._encoded:
            raise missing_table(table, self._encoded, Code.INVALID_ARGUMENT)
        return self._encoded[table]

    def columns(self, table: str) -> tuple[Expected, ...] | None:
        """Returns what a table's signature asks of each column, if it has one."""
        encoded = self.encoded(table)
        return signatures.columns_of(encoded) if encoded else None
