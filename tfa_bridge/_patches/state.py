"""Which rows are in force. A wanted row is applied as soon as the module it waits for is loaded."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import dropwhile

from .changes import Repair
from .imports import ImportWatcher, import_hook

_wanted: tuple[Repair, ...] = ()
_applied: dict[Repair, ExitStack] = {}  # in order, each with what undoes it
_awaited: set[str | None] = set()
_loading: set[str] = set()
_is_settling = False


def switch_to(rows: Sequence[Repair]) -> None:
    """Takes out every other row, and applies each of these now or after the import it waits for."""
    global _wanted
    _wanted = (_WATCHER, *rows) if rows else ()
    _awaited.update(row.after for row in rows)
    _settle()


def is_wanted(row: Repair) -> bool:
    """Whether a row is in force, or will be when its library is imported."""
    return row in _wanted


def _settle() -> None:
    global _is_settling
    if _is_settling:  # a row is importing a module. The loop below sees what that makes due.
        return
    _is_settling = True
    try:
        # A row may wrap what an earlier one set, so they come out in the reverse of their order.
        for row in reversed(list(dropwhile(is_wanted, _applied))):
            _applied.pop(row).close()
        while due := next(filter(_is_due, _wanted), None):
            _applied[due] = due.apply()
    finally:
        _is_settling = False


def _is_due(row: Repair) -> bool:
    name = row.after
    is_loaded = name is None or (sys.modules.get(name) is not None and name not in _loading)
    return row not in _applied and is_loaded and row.is_needed()


@contextmanager
def _settled_around(module: str) -> Iterator[None]:
    _loading.add(module)
    try:
        _settle()  # the choice of Keras must come before TF-Agents' first line
        yield
    finally:
        _loading.remove(module)
    _settle()


_WATCHER = Repair(
    "A library is imported after the bridge.",
    lambda: [import_hook(ImportWatcher(_awaited, _settled_around))],
    after=None,
)
