"""Checkpointers, which say where a server saves its tables and where it loads them from."""

from __future__ import annotations

import abc
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ...store import checkpoints
from ...store.table import Table
from .._left_out import left_out


class CheckpointerBase(abc.ABC):
    """The base of checkpointers. The embedded store uses `DefaultCheckpointer` and its kin."""

    @abc.abstractmethod
    def internal_checkpointer(self) -> DefaultCheckpointer:
        """Returns the checkpointer that does the work."""


class DefaultCheckpointer(CheckpointerBase):
    """Keeps a server's newest checkpoint in a folder, and loads it when a server starts.

    Args:
        path: The folder, on this machine's file system.
        group: Must be empty, as in Reverb's public builds.
        fallback_checkpoint_path: A path that `Client.checkpoint` returned. It is loaded if the
            folder has no checkpoint.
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

    def internal_checkpointer(self) -> DefaultCheckpointer:
        """Returns a copy whose paths stay right if the working directory changes."""
        fallback = self.fallback_checkpoint_path
        return DefaultCheckpointer(_local(self.path), self.group, fallback and _local(fallback))

    def save(self, tables: Sequence[Table]) -> str:
        """Writes a checkpoint, and returns its path."""
        if self.group:
            raise ValueError(f"A checkpointer's group must be empty, but it is {self.group!r}.")
        return checkpoints.save(Path(self.path), tables)

    def load(self) -> list[Table]:
        """Returns the tables of the checkpoint to start from, or none."""
        fallback = self.fallback_checkpoint_path
        return checkpoints.load_latest(Path(self.path), Path(fallback) if fallback else None)


class TempDirCheckpointer(DefaultCheckpointer):
    """Keeps checkpoints in a new temporary folder."""

    def __init__(self) -> None:
        super().__init__(tempfile.mkdtemp())


def _local(path: str | os.PathLike[str]) -> str:
    if "://" in os.fspath(path):
        raise left_out(f"A checkpoint at a URL ({path})", "a local folder")
    return os.path.abspath(path)
