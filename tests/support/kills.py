"""What a kill would leave of a folder, at every moment of a write, with no process to kill."""

import functools
import os
import shutil
import sys
import threading
from contextlib import contextmanager

_CHANGES = {"os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.truncate", "os.chmod"}
_watching = threading.local()


@contextmanager
def copies_at_each_change(folder):
    """Gives a list that gains a copy of the folder before each change that this thread makes.

    A change is a rename, a removal, a new folder, or a file that Python opens for writing. The last
    copy is of the end. The copies are made beside the folder.
    """
    _add_hook()
    copies = []

    def copy():
        _watching.copy = None
        place = folder.with_name(f"{folder.name}-killed-{len(copies)}")
        copies.append(shutil.copytree(folder, place, symlinks=True))
        _watching.copy = copy

    _watching.copy = copy
    try:
        yield copies
        copy()
    finally:
        _watching.copy = None


@functools.cache  # an audit hook cannot be removed
def _add_hook():
    def hook(event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (is_write or event in _CHANGES) and getattr(_watching, "copy", None):
            _watching.copy()

    sys.addaudithook(hook)
