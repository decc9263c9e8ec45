"""The stack of a child of the checker, and how that child ended."""

import faulthandler
import os
import signal
from contextlib import suppress

STACK_SIGNAL = getattr(signal, "SIGUSR1", None)


def dump_stacks_to(place: int | os.PathLike[str]) -> None:
    """Makes this process write its stack there on a fatal error, and on `STACK_SIGNAL`."""
    descriptor = place if isinstance(place, int) else os.open(place, os.O_WRONLY | os.O_CREAT)
    faulthandler.enable(descriptor, all_threads=False)
    if STACK_SIGNAL is not None:
        faulthandler.register(STACK_SIGNAL, descriptor, all_threads=False)


def describe_exit(code: int | None) -> str:
    """Puts a process's exit code into words."""
    if code is not None and code < 0:
        with suppress(ValueError):
            return f"signal {signal.Signals(-code).name}"
    return f"exit code {code}"
