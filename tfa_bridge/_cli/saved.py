"""What the commands on a saved run share: their arguments, loading it, and reporting a fault."""

from __future__ import annotations

import argparse
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from .._episodes.options import OF_THE_MACHINE, BatchOptions
from .._install.native_logs import detach_python_stderr, filtered_native_logs
from .._sources.tracebacks import is_library, users_frame
from .flags import add_flags, flagged, read_flags

if TYPE_CHECKING:
    from .._training.run import Run

_FLAGS = {key: each for key, each in flagged(BatchOptions).items() if key not in OF_THE_MACHINE}


def parser_for(command: str, description: str, epilog: str) -> argparse.ArgumentParser:
    """Declares the folder, and how its run is loaded."""
    parser = argparse.ArgumentParser(
        f"tfa-bridge {command}", description=description, epilog=epilog, allow_abbrev=False
    )
    parser.add_argument("folder", help="The run's folder.")
    parser.add_argument(
        "--env",
        metavar="TARGET",
        help="An id, module:Name or file.py:Name, for a run whose env is no registered id.",
    )
    parser.add_argument(
        "--best", action="store_true", help="Takes the best weights, not the latest."
    )
    add_flags(parser, _FLAGS)
    return parser


@contextmanager
def loaded(arguments: argparse.Namespace) -> Iterator[Run]:
    """Loads the run. In the block, what an env prints goes to stderr, and so spoils no report."""
    options = read_flags(arguments, _FLAGS)
    if arguments.env and "" not in sys.path:  # so that module:Name finds a local module
        sys.path.insert(0, "")
    detach_python_stderr()
    with filtered_native_logs(), redirect_stdout(sys.stderr):
        from .. import load_run

        yield load_run(arguments.folder, arguments.env, best=arguments.best, **options)


def report_fault(command: str, error: Exception) -> None:
    """Prints an error, with a traceback if it is the env's own."""
    frame = users_frame(cause := error.__cause__ or error)
    is_ours = isinstance(error, (TypeError, ValueError, RuntimeError, OSError, ImportError))
    if error.__cause__ or not is_ours or (frame and not is_library(frame.filename)):
        traceback.print_exception(cause)
    print(f"tfa-bridge {command}: {error}", file=sys.stderr)
