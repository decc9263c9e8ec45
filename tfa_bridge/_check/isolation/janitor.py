"""Clears up after a command that was killed outright. It runs as a script, and imports little.

Its input is a pipe from the command, which closes when the command dies.
"""

import contextlib
import os
import shutil
import signal
import sys

if __name__ == "__main__":
    for process in sys.stdin.read().split():
        with contextlib.suppress(OSError, AttributeError):
            os.killpg(int(process), signal.SIGKILL)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
