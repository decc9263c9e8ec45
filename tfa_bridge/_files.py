"""Writing files and folders so that a kill or a full disk never loses the earlier one.

Each write is prepared in a hidden scratch folder on the same disk, and then renamed into place. The
writer holds a lock in that folder, so a later one can tell that it was killed, and tidy up.
"""

import fnmatch
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import filelock

SCRATCH_PREFIX = ".tfa-bridge-unfinished-"
_LOCK = "lock"
# In a scratch folder: what is being written, and what it replaces. `_LEAVING` is renamed to `_LEFT`
# once it is complete, which is the moment from which the new entries count.
_NEW, _LEAVING, _LEFT = "new", "leaving", "left"


def write_file(path: Path, data: bytes, what: str) -> None:
    """Makes or replaces a file in one step. A link, and the file's permissions, stay.

    Raises:
        OSError: The write failed. The message has `what`, such as "the report", and the path.
    """
    with _naming(what, path):
        if _cannot_be_replaced(path):
            path.write_bytes(data)
            return
        target = path.resolve()
        with _scratch(target.parent) as scratch:
            draft = scratch / _NEW
            draft.write_bytes(data)
            _sync(draft)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)


@contextmanager
def write_folder(path: Path, what: str, replacing: Collection[str] = ()) -> Iterator[Path]:
    """Gives an empty draft to fill, which becomes the folder `path` if the block ends well.

    A new folder appears whole, in one step. In a folder that exists, the entries that `replacing`
    names leave, the draft's arrive, and all others stay. That takes a rename for each entry, so a
    reader must first call `recover(path)`. Old and new entries are never there together.

    Raises:
        OSError: The write failed, or the block raised an OSError. The message has `what`, such as
            "the checkpoint", and the path.
    """
    with _naming(what, path):
        target = path.resolve()
        is_new = not target.exists()
        with _scratch(target.parent if is_new else target) as scratch:
            draft = scratch / _NEW
            draft.mkdir()
            yield draft
            for written in (*draft.rglob("*"), draft):
                _sync(written)
            if is_new:
                draft.rename(target)
            else:
                _take_out(target, replacing, scratch)


def remove_folder(path: Path, entries: Collection[str]) -> None:
    """Removes a folder in one step, if each thing in it matches one of the patterns in `entries`.

    A link stays, as does a folder that holds anything else, or that cannot be removed.
    """
    with suppress(OSError):
        names = set(os.listdir(path))
        ours = {name for pattern in entries for name in fnmatch.filter(names, pattern)}
        if names == ours and not path.is_symlink():
            with _scratch(path.parent) as scratch:
                path.rename(scratch / _NEW)


def recover(folder: Path) -> None:
    """Finishes or undoes each write in a folder whose process was killed, and removes its draft."""
    for scratch in folder.glob(f"{SCRATCH_PREFIX}*"):
        with suppress(OSError):  # the lock is held (filelock.Timeout), or the folder is not ours
            # One with no more than a lock may have a writer that is about to take it.
            if not scratch.is_symlink() and set(os.listdir(scratch)) - {_LOCK}:
                with filelock.FileLock(scratch / _LOCK, blocking=False):
                    _settle(scratch)
                shutil.rmtree(scratch)


def settled(entry: Path) -> Path:
    """Finds the entry of a folder that `recover` would leave at this path, and moves nothing."""
    waiting = (_waiting(x) / entry.name for x in entry.parent.glob(f"{SCRATCH_PREFIX}*"))
    return entry if entry.exists() else next(filter(Path.exists, waiting), entry)


def _waiting(scratch: Path) -> Path:
    return scratch / (_NEW if (scratch / _LEFT).exists() else _LEAVING)


@contextmanager
def _naming(what: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Could not write {what} {path}: {error.strerror or error}"
        raise OSError(*([error.errno] if error.errno else []), message) from error


def _cannot_be_replaced(path: Path) -> bool:
    """Tells a pipe, /dev/stdout and a file that is mounted into a container from a plain file."""
    is_stream = path.parent in (Path("/dev"), Path("/dev/fd"))
    return path.exists() and (is_stream or not path.is_file() or os.path.ismount(path))


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    recover(folder)
    scratch = folder / f"{SCRATCH_PREFIX}{uuid4().hex}"
    scratch.mkdir(parents=True)
    try:
        with filelock.FileLock(scratch / _LOCK):
            yield scratch
            _settle(scratch)
    finally:
        _settle(scratch)  # if this fails, the scratch folder stays, since it holds the only copy
        shutil.rmtree(scratch, ignore_errors=True)


def _take_out(folder: Path, replacing: Collection[str], scratch: Path) -> None:
    """Moves the old entries into the scratch folder. `_settle` then brings in the new ones."""
    for name in set(os.listdir(scratch / _NEW)).difference(replacing):
        if os.path.lexists(folder / name):
            raise OSError(f"it already holds {name!r}")
    (scratch / _LEAVING).mkdir()
    for entry in reversed(_in_order(folder)):
        if entry.name in replacing:
            entry.rename(scratch / _LEAVING / entry.name)
    (scratch / _LEAVING).rename(scratch / _LEFT)


def _settle(scratch: Path) -> None:
    """Brings in the new entries if all the old ones have left, and else puts those back."""
    source = _waiting(scratch)
    if source.is_dir() and not source.is_symlink():
        for entry in _in_order(source):
            if not os.path.lexists(scratch.parent / entry.name):
                entry.rename(scratch.parent / entry.name)
    _sync(scratch.parent)


def _in_order(folder: Path) -> list[Path]:
    """Lists folders before files, each by name, so that a SavedModel's graph arrives last."""
    return sorted(folder.iterdir(), key=lambda entry: (entry.is_file(), entry.name))


def _sync(path: Path) -> None:
    """Makes a file's bytes or a folder's entries last through a power cut."""
    is_folder = path.is_dir()
    with suppress(*([OSError] if is_folder else [])):  # not every system can sync a folder
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
