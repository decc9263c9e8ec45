"""Pickling an env's parts so that what they share stays shared."""

from __future__ import annotations

import copyreg
import io
import pickle
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

# What pickling raises for a value that it cannot take.
ERRORS = (TypeError, AttributeError, ValueError, NotImplementedError, pickle.PickleError)
_ATOMS = frozenset({int, float, bool, str, bytes, type(None)})


class Shared:
    """Holds no state of an env's, so the env's copies and snapshots refer to the same one."""

    def __deepcopy__(self, memo: object) -> Shared:
        return self


class EnvPickler(cloudpickle.Pickler):
    """Keeps what a plain copy breaks: views of one array, local functions and weak references.

    The objects whose ids are the `anchors` stay references. Classes, modules and their functions
    are put into `kept`. A local function is copied with its variables, unless `shared` has a
    stand-in for it.
    """

    def __init__(
        self, anchors: Iterable[int] = (), shared: Mapping[int, object] | None = None
    ) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, protocol=4)
        self._anchors = {anchor: ~i for i, anchor in enumerate(anchors)}
        self._shared = shared or {}
        self._has_def = self._has_common_variable = False
        self._uses: Counter[int] = Counter()
        self._roots: list[np.ndarray] = []  # the arrays whose views it has met
        self.kept: list[object] = []
        self.seen: dict[int, object] = {}  # with the objects, so that no id is used twice

    def dumps(self, value: object) -> bytes:
        """Pickles a value, and gives all that this pickler has written."""
        with legacy_pickling():
            self.dump(value)
        # cloudpickle gives each function its own variables, and a lambda can assign to none.
        if self._has_def and self._has_common_variable:
            raise TypeError("two of its local functions share a variable")
        return self._file.getvalue()

    @property
    def has_common_memory(self) -> bool:
        """Whether it has met a view, and also its array or another view of that."""
        return any(self._uses[id(root)] > 1 for root in self._roots)

    def persistent_id(self, value: Any) -> int | None:
        kind = type(value)
        if kind in _ATOMS:
            return None
        if is_local_function(value) and id(value) not in self._shared:
            self._has_def |= value.__name__ != "<lambda>"
        elif issubclass(kind, (type, FunctionType, ModuleType, CodeType, Shared)):
            self.kept.append(self._shared.get(id(value), value))
            return len(self.kept) - 1
        elif kind is CellType and id(value) in self.seen:
            self._has_common_variable |= not _is_an_env(value.cell_contents)
        self.seen[id(value)] = value
        self._uses[id(value)] += 1
        return self._anchors.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is weakref.ref:
            return weakref.ref, (value(),)
        if kind in weakref.ProxyTypes:
            return weakref.proxy, (value.__repr__.__self__,)
        if kind is np.ndarray and (root := _root_of(value)) is not value and value.size:
            self._roots.append(root)
            offset = value.ctypes.data - root.ctypes.data
            return np.ndarray, (value.shape, value.dtype, root, offset, value.strides)
        if is_rebuilt(kind):
            raise TypeError(f"{kind.__name__} keeps its state in a simulator")
        return super().reducer_override(value)


def unpickler(data: bytes, kept: Callable[[int], object], anchors: Sequence[object] = ()) -> Any:
    """Opens what an `EnvPickler` wrote. `kept` gives the object at an index of its list."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> object:
            return kept(index) if index >= 0 else anchors[~index]

    return Unpickler(io.BytesIO(data))


def is_local_function(value: object) -> bool:
    """Tells whether this function was made by another, and so may have variables of its own."""
    return type(value) is FunctionType and "<locals>" in value.__qualname__


def _is_an_env(value: object) -> bool:
    return hasattr(type(value), "step")


def is_rebuilt(kind: type) -> bool:
    """Tells whether a copy is built anew from the constructor's arguments, as simulators are."""
    method = getattr(kind, "__getstate__", None)
    return getattr(method, "__qualname__", "") == "EzPickle.__getstate__"


def _root_of(array: np.ndarray) -> np.ndarray:
    """Finds the array whose memory a view shows."""
    root, base = array, array.base
    while base is not None:
        if type(base) is np.ndarray and base.flags.forc and not base.dtype.hasobject:
            root = base
        base = getattr(base, "base", None)
    return root


@contextmanager
def legacy_pickling() -> Iterator[object]:
    """Lets the generators of gym 0.22 to 0.25 be copied and pickled, which current NumPy cannot.

    `copyreg` has the entry for as long as the block runs, or the object that it gives is alive.
    """
    cls = getattr(sys.modules.get("gym.utils.seeding"), "RandomNumberGenerator", object)
    entry = _COPYREG_ENTRIES.get(cls)
    if cls.__module__.startswith("gym.") and cls not in copyreg.dispatch_table:
        entry = _COPYREG_ENTRIES[cls] = _CopyregEntry(cls)
    yield entry


class _CopyregEntry:
    def __init__(self, cls: type[Any]) -> None:
        copyreg.pickle(cls, lambda rng: (type(rng), (rng.bit_generator,)))
        weakref.finalize(self, copyreg.dispatch_table.pop, cls, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


_COPYREG_ENTRIES: weakref.WeakValueDictionary[type, _CopyregEntry] = weakref.WeakValueDictionary()
