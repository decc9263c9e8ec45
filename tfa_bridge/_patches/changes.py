"""A row of the tables of repairs and speed-ups, and the undoable changes that it is made of."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

import gin

Replacement: TypeAlias = tuple[str, str, object]  # module, attribute, replacement
Change: TypeAlias = Replacement | AbstractContextManager[object]

_ABSENT = object()


@dataclass(frozen=True, eq=False)
class Repair:
    """One fault or slowness of another library, and the changes that remove it.

    A change is (module in `package`, attribute name that may be dotted, replacement), or a context
    manager that holds while the repair is applied.
    """

    fault: str
    changes: Callable[[], Iterable[Change]]
    is_needed: Callable[[], bool] = lambda: True
    package: str = "tf_agents"
    option: str = "repairs"  # the field of `_patching.Options` that switches it on
    after: str | None = "tf_agents"  # the module whose import it waits for

    def apply(self) -> ExitStack:
        """Makes all of the changes or none, and returns what undoes them."""
        # A module that is imported here may register with gin.
        with ExitStack() as undo, gin.unlock_config():
            for change in self.changes():
                if isinstance(change, tuple):
                    *path, name = change[1].split(".")
                    module = importlib.import_module(f"{self.package}.{change[0]}")
                    change = replaced(reduce(getattr, path, module), name, change[2])
                undo.enter_context(change)
            return undo.pop_all()


def changes_in(dotted_name: str, package: str = __package__) -> Callable[[], Iterable[Change]]:
    """Returns a row's `changes`: a function of `package`, imported only when it is needed."""
    module, _, name = dotted_name.rpartition(".")
    return lambda: getattr(importlib.import_module(f"{package}.{module}"), name)()


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Sets an attribute for the block. One that was inherited is inherited again afterwards."""
    original = (
        vars(owner).get(name, _ABSENT) if hasattr(owner, "__dict__") else getattr(owner, name)
    )
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name) if original is _ABSENT else setattr(owner, name, original)
