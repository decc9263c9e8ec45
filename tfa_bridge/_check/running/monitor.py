"""How a check is watched from outside. `isolation` has the implementations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from .rollouts import Trace


class Hang(BaseException):
    """Not an Exception, so that an env's own `except Exception` does not swallow it."""

    call = ""
    seconds = 0.0


class Monitor(Protocol):
    def call(
        self, name: str, seconds: float | None, run: Callable[[], Any], trace: Trace | None = None
    ) -> Any:
        """Runs one call into the user's code, and raises Hang if it takes over `seconds`."""

    def send(self, kind: str, value: object) -> None:
        """Passes on a "template", a "finding" or the "progress" as soon as it is known."""
