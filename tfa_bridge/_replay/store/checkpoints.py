"""A folder of checkpoints, each of which is whole or absent however the program ends."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..status import Code, StatusError
from . import archive
from .table import Table

_FILE = "tables.zip"
_NAME = re.compile(r"checkpoint-(\d+)")
_UNFINISHED = ".unfinished-checkpoint-"
_REVERBS_FILE = "tables.tfrecord"


def save(root: Path, tables: Sequence[Table]) -> str:
    """Writes a new checkpoint under `root`, removes the earlier ones, and returns its path."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        earlier = _checkpoints(root)
        path = root / f"checkpoint-{max(earlier, default=0) + 1:08}"
        for left_by_a_kill in root.glob(f"{_UNFINISHED}*"):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=_UNFINISHED, dir=root) as scratch:
            draft = Path(scratch, path.name)
            draft.mkdir()
            with open(draft / _FILE, "wb") as file:
                archive.write(file, tables)
                file.flush()
                os.fsync(file.fileno())
            _sync(draft)
            draft.rename(path)
            _sync(root)
            for old in earlier.values():  # moved first, so that none is ever half removed
                with contextlib.suppress(OSError):
                    old.rename(Path(scratch, old.name))
    except OSError as error:
        message = f"Could not write a checkpoint under {root}: {error}"
        raise StatusError(Code.FAILED_PRECONDITION, message) from error
    return str(path)


def load_latest(root: Path, fallback: Path | None) -> list[Table]:
    """Returns the tables of the newest checkpoint under `root`, else of `fallback`, else none."""
    for reverbs in root.glob(f"*/{_REVERBS_FILE}"):
        _refuse_reverbs(reverbs.parent)
    if found := _checkpoints(root):
        return _load(found[max(found)])
    if fallback and any((fallback / name).exists() for name in (_FILE, _REVERBS_FILE)):
        return _load(fallback)
    return []


def _checkpoints(root: Path) -> dict[int, Path]:
    matches = ((_NAME.fullmatch(path.name), path) for path in root.glob("checkpoint-*"))
    return {int(match[1]): path for match, path in matches if match}


def _load(path: Path) -> list[Table]:
    if (path / _REVERBS_FILE).exists():
        _refuse_reverbs(path)
    try:
        with open(path / _FILE, "rb") as file:
            return archive.read(file)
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
            f"The checkpoint {path} is damaged ({type(error).__name__}: {error}). Restore it from "
            "a copy, or move it away to start with empty tables.",
        ) from error


def _refuse_reverbs(path: Path) -> None:
    raise StatusError(
        Code.FAILED_PRECONDITION,
        f"The checkpoint {path} was written by real Reverb, and the embedded store cannot read it. "
        "Open it with dm-reverb on Python 3.11, or give the checkpointer another folder.",
    )


def _sync(folder: Path) -> None:
    """Makes the folder's entries last through a power cut, on systems that can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
