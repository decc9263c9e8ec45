"""Copying envs, and saving their attributes so that they can be put back exactly."""

from __future__ import annotations

import copy
import copyreg
import inspect
import io
import pickle
import sys
import traceback
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from .layers import inherits, innermost, layers


@dataclass(frozen=True)
class Snapshot:
    """The pickled attributes of some envs and wrappers."""

    data: bytes
    kept: tuple[object, ...]  # classes, functions and modules, which are not copied

    def __deepcopy__(self, memo: object) -> Snapshot:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # Wrappers keep lambdas, which only cloudpickle can send.
        return _load_snapshot, (self.data, cloudpickle.dumps(self.kept))


def _load_snapshot(data: bytes, kept: bytes) -> Snapshot:
    return Snapshot(data, pickle.loads(kept))


def try_deepcopy(value: Any) -> Any:
    """Copies a value that the env may later write into, or gives it as it is if that fails."""
    try:
        with legacy_pickling():
            return copy.deepcopy(value)
    except (TypeError, copy.Error):
        return value


def state_owner(env: object) -> Any:
    """Finds the layer whose own `get_state` stands for the env's state, or gives None."""
    having = [layer for layer in layers(env) if callable(getattr(layer, "get_state", None))]
    own = [layer for layer in having if inspect.getattr_static(layer, "get_state", None)]
    return next(iter(own + having[::-1]), None)


def layers_to_save(env: object) -> list[Any]:
    """Lists the layers to snapshot: all, or the wrappers around one with its own `get_state`."""
    stack, owner = layers(env), state_owner(env)
    depth = next((i for i, layer in enumerate(stack) if layer is owner), len(stack))
    inner = stack[depth + 1 :]
    wrappers = [
        x for x in inner if any(inherits(x, lib, "Wrapper") for lib in ("gym", "gymnasium"))
    ]
    return stack[:depth] + wrappers


def take(saved: Sequence[Any], anchors: Sequence[object], extra: object = None) -> Snapshot:
    """Copies the attributes of `saved`, and `extra`. A reference to an anchor stays a reference."""
    culprit = None
    try:
        for culprit in saved:
            if copy_forgets_state(culprit):
                raise TypeError("it keeps its state in a simulator")
        culprit = None
        value = [_attributes(layer) for layer in saved], extra
        first = _Pickler(anchors, set())
        snapshot = first.snapshot(value)
        if first.has_functions:  # only now is it known which of their variables are the env's
            snapshot = _Pickler(anchors, set(first.seen)).snapshot(value)
        return snapshot
    except (TypeError, AttributeError, ValueError, pickle.PickleError, RecursionError) as error:
        name = type(culprit or next(filter(_cannot_pickle, saved), anchors[-1])).__name__
        raise NotImplementedError(
            f"get_state: cannot copy {name} ({error}). Give {name} the methods get_state() and "
            "set_state(state)."
        ) from error


def restore(snapshot: Snapshot, saved: Sequence[Any], anchors: Sequence[object]) -> Any:
    """Puts a snapshot back in place, so that references stay good, and gives its `extra`."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> object:
            return snapshot.kept[index] if index >= 0 else anchors[~index]

    attributes, extra = [], None
    with suppress(IndexError):
        attributes, extra = Unpickler(io.BytesIO(snapshot.data)).load()
    if len(attributes) != len(saved):
        raise ValueError("set_state: this state comes from an env with other wrappers.")
    for layer, values in zip(saved, attributes, strict=True):
        for key in _attributes(layer).keys() - values.keys():
            del vars(layer)[key]
        vars(layer).update(values)
    return extra


def _cannot_pickle(layer: Any) -> bool:
    with suppress(Exception):
        _Pickler(layers(layer), set()).snapshot(_attributes(layer))
        return False
    return True


def _attributes(layer: Any) -> dict[str, Any]:
    """Gives a layer's attributes, without pygame's windows and clocks, which cannot be copied."""
    if any(vars(cls).get("__slots__") for cls in type(layer).__mro__):
        raise TypeError("it keeps its state in __slots__")
    return {key: value for key, value in vars(layer).items() if not _is_for_display(type(value))}


def _is_for_display(kind: type) -> bool:
    # pygame 2.1's Clock claims to be a builtin.
    return f"{kind.__module__}.{kind.__name__}".startswith(("pygame", "builtins.Clock"))


class _Pickler(pickle.Pickler):
    """Keeps what a plain copy breaks: views of one array, closures and weak references."""

    def __init__(self, anchors: Sequence[object], own: set[int]) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, protocol=4)
        self._anchors = {id(anchor): ~i for i, anchor in enumerate(anchors)}
        self._own = own | self._anchors.keys()
        self._running = _code_in_running_functions()
        self._kept: list[object] = []
        self.seen: dict[int, object] = {}  # with the objects, so that no id is used twice
        self.has_functions = False

    def snapshot(self, value: object) -> Snapshot:
        with legacy_pickling():
            self.dump(value)
        return Snapshot(self._file.getvalue(), tuple(self._kept))

    def persistent_id(self, value: Any) -> int | None:
        kind = type(value)
        if kind in (int, float, bool, str, bytes, type(None)):
            return None
        if kind is FunctionType and (value.__closure__ or value.__defaults__):
            self.has_functions = True
            cells = value.__closure__ or ()
            if value.__code__ not in self._running and "<locals>" in value.__qualname__:
                self._own.update(map(id, cells))  # nothing else can reach its variables
            held = [*cells, *map(_contents, cells), *(value.__defaults__ or ())]
            if any(id(item) in self._own for item in held):
                return None
        is_foreign_cell = kind is CellType and not {id(value), id(_contents(value))} & self._own
        if is_foreign_cell or issubclass(kind, (type, FunctionType, ModuleType, CodeType, _Kept)):
            self._kept.append(value.value if kind is _Kept else value)
            return len(self._kept) - 1
        self.seen[id(value)] = value
        return self._anchors.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType:
            empty = tuple(CellType() for _ in value.__closure__ or ())
            model = _Kept(_function_like(value, empty, None))
            return _function_like, (model, value.__closure__, value.__defaults__)
        if kind is CellType:
            return CellType, (), (_contents(value),), None, None, _fill
        if kind is MethodType:
            return _method, (value.__func__, value.__self__)
        if kind is weakref.ref:
            return weakref.ref, (value(),)
        if kind in weakref.ProxyTypes:
            return weakref.proxy, (value.__repr__.__self__,)
        if kind is np.ndarray and (root := _root(value)) is not value and value.size:
            offset = value.ctypes.data - root.ctypes.data
            return np.ndarray, (value.shape, value.dtype, root, offset, value.strides)
        if inherits(value, "gymnasium", "EzPickle") and copy_forgets_state(value):
            raise TypeError(f"its {kind.__name__} keeps its state in a simulator")
        return NotImplemented


@dataclass
class _Kept:
    """Marks a value that the snapshot refers to, and does not copy."""

    value: object


def _code_in_running_functions() -> set[CodeType]:
    """Finds the closures that are defined by a function that is still running.

    They share their variables with that function, so `set_state` must not rewind those.
    """
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    waiting, found = [frame.f_code for frame in frames if frame.f_code.co_cellvars], set()
    while waiting:
        inner = [part for part in waiting.pop().co_consts if isinstance(part, CodeType)]
        found.update(inner)
        waiting += inner
    return found


def _root(array: np.ndarray) -> np.ndarray:
    """The array whose memory a view shows."""
    root, base = array, array.base
    while base is not None:
        if type(base) is np.ndarray and base.flags.forc and not base.dtype.hasobject:
            root = base
        base = getattr(base, "base", None)
    return root


def _contents(cell: CellType) -> object:
    with suppress(ValueError):
        return cell.cell_contents
    return None


def _method(function: FunctionType, owner: object) -> MethodType:
    return MethodType(function, owner)


def _fill(cell: CellType, state: tuple[object]) -> None:
    cell.cell_contents = state[0]


def _function_like(model: FunctionType, cells: Any, defaults: Any) -> FunctionType:
    function = FunctionType(model.__code__, model.__globals__, model.__name__, defaults, cells)
    function.__kwdefaults__ = model.__kwdefaults__
    return function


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


def copy_forgets_state(env: Any) -> bool:
    """Tells whether a copy is built anew from the constructor's arguments, as simulators are."""
    base = innermost(env)
    uses_ez_pickle = any(inherits(base, library, "EzPickle") for library in ("gym", "gymnasium"))
    return uses_ez_pickle and type(base).__getstate__.__qualname__.startswith("EzPickle.")
