"""Checkpointers, which say where a server saves its tables and where it loads them from."""

import abc
import os
import tempfile
from pathlib import Path

from ...store.checkpoints import Checkpoints
from .._left_out import left_out


class CheckpointerBase(abc.ABC):
    """The base of checkpointers. The embedded store uses `DefaultCheckpointer` and its kin."""

    @abc.abstractmethod
    def internal_checkpointer(self) -> Checkpoints:
        """Returns what saves and loads for one server."""


class DefaultCheckpointer(CheckpointerBase):
    """Keeps a server's newest checkpoint in a folder, and loads it when a server starts.

    Args:
        path: The folder, on this machine's file system.
        group: Must be empty, as in Reverb's public builds.
        fallback_checkpoint_path: A path that `Client.checkpoint` returned. It is loaded if the
            folder has no checkpoint, and must then hold one.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        group: str = "",
        fallback_checkpoint_path: str | os.PathLike[str] | None = None,
    ) -> None:
        self.path = path
        self.group = group
        self.fallback_checkpoint_path = fallback_checkpoint_path

    def internal_checkpointer(self) -> Checkpoints:
        """Returns what saves and loads for one server.

        Raises:
            ValueError: `group` is not empty.
        """
        if self.group:
            raise ValueError(f"A checkpointer's group must be empty, but it is {self.group!r}.")
        fallback = self.fallback_checkpoint_path
        return Checkpoints(_local(self.path), _local(fallback) if fallback else None)


class TempDirCheckpointer(DefaultCheckpointer):
    """Keeps checkpoints in a new temporary folder."""

    def __init__(self) -> None:
        super().__init__(tempfile.mkdtemp())


def _local(path: str | os.PathLike[str]) -> Path:
    """Returns a path that stays right if the working directory changes."""
    name = os.fsdecode(path).removeprefix("file://")
    if "://" in name:
        raise left_out(f"A checkpoint at a URL ({name})", "a local folder")
    return Path(os.path.abspath(name))
