"""What the loop asks of a hook."""

from dataclasses import dataclass
from typing import Protocol

from ..run import Run, RunCallback


class Hook(Protocol):
    """Is called when the steps pass a multiple of one of `every`, and at the run's end."""

    @property
    def every(self) -> tuple[int, ...]:
        """The intervals, in steps. One of 0 never comes."""

    def call(self, run: Run) -> object:
        """Does the hook's work. Returning False stops the run."""


@dataclass(frozen=True, eq=False)
class Callback:
    """The user's function."""

    every: tuple[int, ...]
    call: RunCallback
