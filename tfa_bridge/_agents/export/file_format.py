"""What the formats of one file share: convert in silence, refuse by name, and compare."""

from __future__ import annotations

import io
import logging
import os
import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import ClassVar

from ..tensor_ops import TensorOps
from .comparison import Runner, compare
from .server import Model, Server

_SILENCE = threading.RLock()  # two threads would put back each other's streams


class FileFormat(ABC):
    """A format that holds a policy in one file, for a runtime without TensorFlow.

    Making one imports its libraries.
    """

    name: ClassVar[str]
    ops: ClassVar[type[TensorOps]] = TensorOps

    @abstractmethod
    def convert(self, model: Model) -> bytes:
        """Returns the file's content."""

    @abstractmethod
    def load(self, content: bytes) -> Runner:
        """Returns the content as a function, which its own runtime runs."""

    @abstractmethod
    def cause(self, error: Exception) -> str:
        """Says in one line what the converter or the runtime lacks."""

    def export(self, server: Server) -> bytes:
        """Returns the file's content, once that has acted as the policy does."""
        model = server.trace()
        if model.unrepeatable:
            raise ValueError(
                f"export_policy: the policy draws random numbers or changes its variables, with "
                f"{', '.join(model.unrepeatable)}, so its {self.name} file could not be compared "
                "with it. Export GreedyPolicy(policy), which takes the most likely action, or "
                "export a SavedModel."
            )
        with self._refusing():
            content = self.convert(model)
            run = self.load(content)
        compare(server, self.name, self._refusing()(run))
        return content

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        with silence():
            try:
                yield
            except Exception as error:  # the converters and runtimes share no narrower class
                raise ValueError(
                    f"export_policy: {self.name} cannot hold this policy: {self.cause(error)}. "
                    "Build it without that, or export a SavedModel."
                ) from error


def first_line(error: Exception) -> str:
    """Returns the start of an error's message, which may go on for pages."""
    return (str(error).strip() or repr(error)).splitlines()[0][:400].rstrip(".")


@contextmanager
def silence() -> Iterator[None]:
    """Drops all that Python and C++ print in the block, as converters do at any log level."""
    with _SILENCE, ExitStack() as undo:
        nowhere = undo.enter_context(open(os.devnull, "wb"))
        with suppress(OSError):  # the process may have no standard error
            original = os.dup(2)
            undo.callback(os.close, original)
            undo.callback(os.dup2, original, 2)
            os.dup2(nowhere.fileno(), 2)
        undo.enter_context(redirect_stdout(io.StringIO()))
        undo.enter_context(redirect_stderr(io.StringIO()))
        undo.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        yield
