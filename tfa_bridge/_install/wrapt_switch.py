"""TensorFlow 2.15 and a newer typing-extensions get along only without wrapt's C extension.

typing-extensions 4.6 began to read an object's `__dict__` in `isinstance` against a Protocol.
On TensorFlow's `_DictWrapper`, a wrapt proxy, the C extension raises a TypeError at that.
"""

from __future__ import annotations

import os
import sys

from .versions import release

VARIABLE = "WRAPT_DISABLE_EXTENSIONS"


def versions_clash() -> bool:
    """Whether TensorFlow 2.15 is installed beside typing-extensions 4.6 or later."""
    return (0,) < release("tensorflow") < (2, 16) and release("typing-extensions") >= (4, 6)


def is_too_late() -> bool:
    """Whether the versions clash and wrapt's C extension is already loaded."""
    return "wrapt._wrappers" in sys.modules and versions_clash()


def select_python_wrapt() -> None:
    """Switches wrapt's C extension off where the versions clash. A repair serves if it is late."""
    if versions_clash() and not os.environ.get(VARIABLE):
        os.environ[VARIABLE] = "1"  # even when it is too late here, it serves child processes
