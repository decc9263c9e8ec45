"""Importing legacy Gym without its advice to leave it, which a user of TF-Agents cannot follow."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def without_gym_notice() -> Iterator[None]:
    """Keeps Gym from printing that it is unmaintained. A notice of a faulty release still shows."""
    notices: dict[str, str] = {}
    with suppress(ImportError):
        notices = importlib.import_module("gym_notices.notices").notices
    general = {v: text for v, text in notices.items() if text.startswith("Gym has been unmaint")}
    notices.update(dict.fromkeys(general, ""))
    try:
        yield
    finally:
        notices.update(general)
