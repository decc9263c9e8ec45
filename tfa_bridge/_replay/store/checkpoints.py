"""A folder of checkpoints, which other servers and the user's own files may share."""

import contextlib
import io
import os
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import IO, TypeVar

from ... import _files
from ..status import Code, StatusError
from . import archive
from .table import Table

_FILE = "tables.zip"
_REVERBS_FILE = "tables.tfrecord"
_NUMBERED = re.compile(r"checkpoint-(\d+)")
_T = TypeVar("_T")


class WriteError(OSError, RuntimeError):
    """A checkpoint could not be written. Reverb's own error for that is a RuntimeError."""


class Checkpoints:
    """One server's checkpoints under `root`, which by default is a new temporary folder.

    A save removes only the checkpoint that it follows: the last that this server wrote, or the one
    that it started from. A server locks that file, so that no other takes it as its own.
    """

    def __init__(self, root: Path | None = None, fallback: Path | None = None) -> None:
        self._root = root
        self._fallback = fallback
        self._saving = threading.Lock()
        self._own: Path | None = None
        self._locked: IO[bytes] = io.BytesIO()

    def save(self, tables: Sequence[Table]) -> str:
        """Writes a new checkpoint, removes the one that it follows, and returns its path."""
        with self._saving:
            self._root = self._root or Path(tempfile.mkdtemp())
            path, earlier = _write(self._root, tables), self._own
            self._lock(path)
            self._own = path
            if earlier and earlier != path:
                _files.remove_folder(earlier, [_FILE])
        return str(path)

    def load(self, names: Collection[str]) -> list[Table]:
        """Returns the newest checkpoint with one of these tables, else the fallback, else none."""
        if found := _newest_first(self._root) if self._root else []:
            ours = (path for path in found if _read(path, archive.table_names) & set(names))
            path = next(ours, found[0])
            tables = _read(path, archive.read)
            self._own = path if _has_our_name(path) and self._lock(path) else None
            return tables
        if self._fallback and not _is_checkpoint(self._fallback):
            raise StatusError(
                Code.NOT_FOUND,
                f"fallback_checkpoint_path is {self._fallback}, which holds no checkpoint. Pass a "
                "path that Client.checkpoint returned, or None to start with empty tables.",
            )
        return _read(self._fallback, archive.read) if self._fallback else []

    def close(self) -> None:
        """Leaves the newest checkpoint to the next server that starts from it."""
        self._locked.close()

    def _lock(self, path: Path) -> bool:
        self.close()
        with contextlib.suppress(OSError):
            self._locked = io.FileIO(path / _FILE, "r+")  # on Windows, that alone keeps it there
            if sys.platform != "win32":
                import fcntl

                fcntl.flock(self._locked, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False


def _write(root: Path, tables: Sequence[Table]) -> Path:
    path = root / _name(max(_numbered(root).values(), default=0) + 1)
    try:
        with _files.write_folder(path, "the checkpoint") as draft, open(draft / _FILE, "wb") as out:
            archive.write(out, tables)
    except OSError as error:
        if os.path.exists(path):  # another server took the number meanwhile
            return _write(root, tables)
        raise WriteError(*error.args) from error.__cause__
    return path


def _name(number: int) -> str:
    return f"checkpoint-{number:08}"


def _has_our_name(path: Path) -> bool:
    return path.name == _name(int(path.name.rpartition("-")[2]))


def _numbered(root: Path) -> dict[Path, int]:
    matches = ((path, _NUMBERED.fullmatch(path.name)) for path in root.glob("checkpoint-*"))
    return {path: int(match[1]) for path, match in matches if match}


def _is_checkpoint(path: Path) -> bool:
    return (path / _FILE).exists() or (path / _REVERBS_FILE).exists()


def _newest_first(root: Path) -> list[Path]:
    """Lists the checkpoints, with those that have lost their file. A renamed copy comes last."""
    if _is_checkpoint(root) or root.is_file():
        raise StatusError(
            Code.FAILED_PRECONDITION,
            f"A checkpointer's path must be the folder that holds the checkpoints, but {root} is "
            "a checkpoint or a file. Pass one checkpoint as fallback_checkpoint_path.",
        )
    if reverbs := list(root.glob(f"*/{_REVERBS_FILE}")):
        return [reverbs[0].parent]
    numbers = _numbered(root)
    found = [
        path
        for path in numbers
        if _is_checkpoint(path) or (_has_our_name(path) and path.is_dir() and not os.listdir(path))
    ]
    return sorted(found, key=lambda path: (_has_our_name(path), numbers[path]), reverse=True)


def _read(path: Path, read: Callable[[IO[bytes]], _T]) -> _T:
    if (path / _REVERBS_FILE).exists():
        raise StatusError(
            Code.FAILED_PRECONDITION,
            f"The checkpoint {path} was written by real Reverb, and the embedded store cannot read "
            "it. Open it with dm-reverb on Python 3.11, or give the checkpointer another folder.",
        )
    try:
        with open(path / _FILE, "rb") as file:
            return read(file)
    except archive.OtherVersion as error:
        raise StatusError(
            Code.FAILED_PRECONDITION,
            f"The checkpoint {path} has the format '{error}', but this release reads "
            f"'{archive.FORMAT} {archive.VERSION}'. Upgrade tfa_bridge.",
        ) from None
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        raise StatusError(
            Code.DATA_LOSS,
            f"The checkpoint {path} is damaged: {path / _FILE} gave {type(error).__name__}: "
            f"{error}. Restore it from a copy, or move it away to start with empty tables.",
        ) from error
