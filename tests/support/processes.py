"""Running Python in a new process, as a user's shell would."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

TESTS = Path(__file__).parents[1]


def clean_environment(*paths, **changes):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("TF_", "PYTEST_"))}
    python_path = os.pathsep.join(map(str, (*paths, TESTS.parent, TESTS)))
    return {**environment, "PYTHONPATH": python_path, **changes}


def run_python(*arguments, cwd=None, paths=(), **changes):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=clean_environment(*paths, **changes),
        capture_output=True,
        text=True,
        timeout=280,
    )


def run_code(code, **options):
    """Its output, after checking that it succeeded."""
    result = run_python("-c", textwrap.dedent(code), **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def is_running(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    status = Path(f"/proc/{pid}/stat")
    return not status.exists() or status.read_text().rpartition(")")[2].split()[0] != "Z"
