"""What is installed, read without importing it."""

from __future__ import annotations

import importlib.util
import re
from contextlib import suppress
from functools import cache
from importlib import metadata

# The other distributions that provide the same package.
_OTHER_NAMES = {
    "tensorflow": (
        *("tensorflow-cpu", "tensorflow-macos", "tensorflow-intel", "tensorflow-aarch64"),
        *("tf-nightly", "tf-nightly-cpu", "tf-nightly-macos", "tf-nightly-intel"),
    ),
    "keras": ("keras-nightly",),
    "tf-keras": ("tf-keras-nightly",),
    "tf-agents": ("tf-agents-nightly",),
    "tensorflow-probability": ("tfp-nightly",),
}


@cache
def installed_version(distribution: str) -> str | None:
    """Returns the version of a distribution or of its nightly or CPU twin, or None."""
    for name in (distribution, *_OTHER_NAMES.get(distribution, ())):
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(name)
    return None


def release(distribution: str) -> tuple[int, ...]:
    """Returns the major and minor version, or () if it is not installed."""
    return tuple(map(int, re.findall(r"\d+", installed_version(distribution) or "")[:2]))


def is_installed(module: str) -> bool:
    """Whether a module can be found."""
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):
        return False
