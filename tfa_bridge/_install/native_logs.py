"""Keeping TensorFlow's C++ chatter out of a command's output. It runs as a script too.

TensorFlow writes to the standard error's descriptor, and logs some harmless lines as errors. A
log level high enough to hide those would hide real warnings, so they are dropped by their text.
A process does that, since it still passes on the last words of a program that crashes.
"""

from __future__ import annotations

import ctypes
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

LEVEL = "TF_CPP_MIN_LOG_LEVEL"

_HARMLESS = re.compile(
    rb"All log messages before absl::InitializeLog"
    rb"|Unable to register cu\w+ factory: Attempting to register"
    rb"|computation placer already registered"
    rb"|TF-TRT Warning: Could not find TensorRT"
    rb"|failed call to cuInit: .*UNKNOWN ERROR \(303\)"  # the machine has no NVIDIA driver
    rb"|oneDNN supports \w+ only on platforms with"
    rb"|SetPriority unimplemented for this stream"
    rb"|^I0000 |^[\d-]+ [\d:.]+: I |^To enable the following instructions"  # they only inform
)
_ITS_TRACE = re.compile(rb"(=== Source Location Trace: ===|\S+\.cc:\d+)?\s*$")
_EXIT_SECONDS = 0.5
_HOLDING = threading.RLock()


@contextmanager
def filtered_native_logs() -> Iterator[None]:
    """Drops harmless C++ lines within the block, and later ones that only inform.

    With the log level set to 0, or once TensorFlow is loaded, it does nothing.
    """
    is_loaded = hasattr(sys.modules.get("tensorflow"), "__version__")
    if is_loaded or sys.stderr is None or os.environ.setdefault(LEVEL, "1") == "0":
        yield
        return
    command = [sys.executable, "-I", "-S", __file__]
    # In a session of its own, so that Ctrl-C does not end it before the command's last words.
    sieve = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    )
    assert sieve.stdin is not None
    original = os.dup(2)
    with sieve.stdin:
        os.dup2(sieve.stdin.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
        with suppress(subprocess.TimeoutExpired):  # a child of ours may still hold the pipe
            sieve.wait(_EXIT_SECONDS)


@contextmanager
def held_native_logs() -> Iterator[None]:
    """Holds the standard error back for a short block, and passes on all but the harmless lines.

    It needs no process, and changes no log level. With that set to 0, it does nothing.
    """
    if sys.__stderr__ is None or os.environ.get(LEVEL) == "0":
        yield
        return
    with _HOLDING, tempfile.TemporaryFile() as held, open(os.dup(2), "wb") as original:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)
            held.seek(0)
            sift(held, original)


def detach_python_stderr() -> None:
    """Gives `sys.stderr` its own descriptor, so that a progress bar still finds the terminal."""
    if sys.stderr is not None and sys.stderr is sys.__stderr__:
        encoding = getattr(sys.stderr, "encoding", None)
        sys.stderr = os.fdopen(os.dup(2), "w", 1, encoding, "backslashreplace", closefd=False)


def fail_to_find_gpus_now() -> None:
    """Has TensorFlow log now that there is no NVIDIA driver, which it does only once."""
    if sys.platform == "linux":
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:
            with suppress(KeyError, AttributeError):
                sys.modules["tensorflow.python.pywrap_tfe"].TF_ListPhysicalDevices()


def sift(source: IO[bytes], target: IO[bytes]) -> None:
    """Copies every line but the harmless ones."""
    is_dropping = False
    for line in source:
        is_dropping = bool(_HARMLESS.search(line) or (is_dropping and _ITS_TRACE.match(line)))
        if not is_dropping:
            target.write(line)
            target.flush()


if __name__ == "__main__":
    with suppress(OSError, KeyboardInterrupt):
        sift(sys.stdin.buffer, sys.stderr.buffer)
