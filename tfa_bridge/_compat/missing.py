"""Errors that name the fix, for the packages that TF-Agents' programs import and may not find."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

HAS_REVERB_BUILD = sys.version_info < (3, 12)
NO_REVERB = (
    "Reverb has no build past Python 3.11. Use TF-Agents' TFUniformReplayBuffer, or "
    "PyUniformReplayBuffer with tf_agents.train, or run the program on Python 3.11."
)
CURES = {
    "reverb": "On Linux, run: pip install dm-reverb==0.14.0" if HAS_REVERB_BUILD else NO_REVERB,
    "pybullet_envs": 'Run: pip install pybullet "setuptools<81"',
    "pkg_resources": 'It has left setuptools. Run: pip install "setuptools<81"',
    "ale_py": "Run: pip install ale-py",
    "cv2": "Run: pip install opencv-python-headless",
}


def missing(module: str) -> ModuleNotFoundError:
    return ModuleNotFoundError(f"No module named {module!r}. {CURES[module]}", name=module)


class _LastFinder:
    """Raises for a module that no other finder has."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> None:
        # `importlib.util.find_spec` only asks whether a module exists, and must get its None.
        caller = sys._getframe(1).f_back if name in CURES else None
        if caller and caller.f_code.co_name == "_find_and_load_unlocked":
            later = sys.meta_path[sys.meta_path.index(self) + 1 :]
            if not any(f.find_spec(name, path) for f in later if hasattr(f, "find_spec")):
                raise missing(name)


@contextmanager
def cures_in_import_errors() -> Iterator[None]:
    sys.meta_path.append(finder := _LastFinder())
    try:
        yield
    finally:
        if finder in (sys.meta_path or ()):  # None while Python exits
            sys.meta_path.remove(finder)
