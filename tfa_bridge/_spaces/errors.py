"""How a value that does not fit its space is reported."""

from __future__ import annotations

import operator
import reprlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from numbers import Integral
from typing import Any, Literal

import numpy as np

FaultKind = Literal["shape", "structure", "dtype", "bounds", "space"]

_MOST_SHOWN = 6
_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60
_short.maxlevel = 2


class BridgeWarning(UserWarning):
    """The class of every warning that the bridge gives.

    Example:
        >>> import warnings, tfa_bridge
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", tfa_bridge.BridgeWarning)
        ...     env = tfa_bridge.load("CartPole-v1")
    """


# Takes the warnings in place of the user, where they come from one share of a batch.
WARNING_SINK: ContextVar[Callable[[BridgeWarning], None] | None] = ContextVar("sink", default=None)


class SpaceError(ValueError):
    """A space that cannot be used, or a value that does not fit its space.

    Attributes:
        fault: "shape", "structure", "dtype", "bounds" or "space".
        path: The place, such as "observation/position".
        expected, found, fix: The parts of the message.
        lane: The lane of a batch, or None.
    """

    lane: int | None = None

    def __init__(
        self, fault: FaultKind, path: str, expected: str, found: str, fix: str = ""
    ) -> None:
        super().__init__(fault, path, expected, found, fix)
        self.fault, self.path, self.expected, self.found = fault, path, expected, found
        self.fix = fix

    @property
    def mismatch(self) -> str:
        return f"expected {self.expected}, found {self.found}"

    def in_lane(self, lane: int) -> SpaceError:
        """Gives the same error with a batch's lane in front of its path."""
        path = f"lane {lane}, {self.path}"
        error = SpaceError(self.fault, path, self.expected, self.found, self.fix)
        error.lane = lane
        return error

    def __str__(self) -> str:
        return f"{self.path or 'the space'}: {self.mismatch}. {self.fix}"


def warn(message: str) -> None:
    """Gives a BridgeWarning."""
    (WARNING_SINK.get() or give_warning)(BridgeWarning(message))


def give_warning(warning: BridgeWarning) -> None:
    """Hands a warning to Python's `warnings`."""
    warnings.warn(warning, stacklevel=4)


@contextmanager
def without_warnings() -> Iterator[None]:
    """Hides the bridge's warnings for the block, where the checker only tries something out."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", BridgeWarning)
        yield


def show(value: Any) -> str:
    """Names a value in a few words, however large it is."""
    if value is None:
        return "None"
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape} and dtype {value.dtype}"
    if isinstance(value, np.generic):
        return f"{type(value).__name__} {_short.repr(value.item())}"
    if isinstance(value, (tuple, list)):
        return f"a {type(value).__name__} of {len(value)}"
    if isinstance(value, (str, bytes, int, float, complex, dict, set)):
        return f"{type(value).__name__} {_short.repr(value)}"
    return f"an object of type {type(value).__name__}"


def show_some(items: Iterable[Any]) -> str:
    """Lists the first few items, and counts the rest."""
    shown = [_short.repr(item) for item in items]
    rest = f" and {len(shown) - _MOST_SHOWN} more" if len(shown) > _MOST_SHOWN else ""
    return ", ".join(shown[:_MOST_SHOWN]) + rest


def first_index(mask: Any) -> tuple[int, ...]:
    """Finds the index of the first true element."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(mask), np.shape(mask)))


def at_index(index: tuple[int, ...]) -> str:
    """Puts an index into words, or gives nothing for a scalar."""
    return f" at index {list(index)}" if index else ""


def first_of(array: np.ndarray, marked: Any) -> str:
    """Names the first marked element of an array, such as "nan at index [2]"."""
    index = first_index(marked)
    return f"{array[index]!s}{at_index(index)}"


def require_whole(
    place: str, value: object, least: int = 1, *, other: str = "", name: str = ""
) -> int:
    """Reads an argument as a whole number, and raises ValueError for any other value.

    `place` is the argument, or else the function whose argument `name` is. `other` names what else
    the caller would take.
    """
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        bound = f" from {least} up as {name}" if name else f", {least} or more{other}"
        raise ValueError(f"{place}: expected a whole number{bound}, found {show(value)}.")
    return int(value)


def whole_seed(seed: Any) -> int:
    """Reads a seed as an int, and refuses any other value."""
    with suppress(TypeError):
        if operator.index(seed) >= 0:
            return operator.index(seed)
    raise ValueError(f"seed: expected a whole number, 0 or more, found {show(seed)}.")
