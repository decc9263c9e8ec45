"""A process that has real Reverb, for the tests of any Python.

REVERB_PYTHON names its interpreter. By default that is this one, if it has Reverb.
"""

import functools
import importlib
import importlib.metadata
import os
import pickle
import socket
import subprocess
import sys
from contextlib import contextmanager

from .processes import clean_environment


def reverb_python():
    """The interpreter that has real Reverb. Without one, the test is skipped."""
    if not os.environ.get("REVERB_PYTHON") and not any(
        importlib.metadata.distributions(name="dm-reverb")
    ):
        import pytest

        pytest.skip("REVERB_PYTHON does not name a Python with real Reverb")
    return os.environ.get("REVERB_PYTHON") or sys.executable


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def real_reverb():
    """Gives a function that calls `function(reverb, *arguments)` there, and returns the result."""
    command = [reverb_python(), "-m", __name__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=clean_environment(), **pipes) as process:
        try:
            yield functools.partial(_call, process)
        finally:
            process.kill()


def _call(process, function, *arguments):
    pickle.dump((function, arguments), process.stdin)
    process.stdin.flush()
    error, result = pickle.load(process.stdout)
    assert error is None, error
    return result


def _serve():
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    reverb = importlib.import_module("reverb")
    while sys.stdin.buffer.peek():
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            answer = None, function(reverb, *arguments)
        except Exception as error:
            answer = repr(error), None
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
