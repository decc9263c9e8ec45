"""The one error that a backend raises. Reverb's API turns it into Reverb's error types."""

import enum
from collections.abc import Iterable

REAL_SERVER = (
    "To share tables between processes, run the server's program with real Reverb: "
    "`pip install dm-reverb` on Linux with Python 3.11, and no `--replay embedded`. "
    "Its clients can stay on any Python."
)


class Code(enum.IntEnum):
    """The kinds of failure, with gRPC's names and numbers."""

    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class StatusError(Exception):
    """A call to a backend failed."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


def missing_table(name: str, names: Iterable[str], code: Code = Code.NOT_FOUND) -> StatusError:
    """Returns the error for a table that a server does not have."""
    listed = ", ".join(map(repr, names))
    return StatusError(code, f"There is no table {name!r}. The server has {listed}.")
