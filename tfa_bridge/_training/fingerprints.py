"""A short text for any value, which is the same for equal values in any process."""

import hashlib
import inspect
import io
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from .._episodes.opponents import Opponent
from .._sources.layers import envs_inside

_DIGEST, _LONGEST = "sha256:", 120  # a longer text ends in a digest
# What cloudpickle keeps of a function beside its behaviour, and the generator of a Gym space.
_NO_PART = {
    "__name__",
    "__qualname__",
    "__module__",
    "__doc__",
    "__annotations__",
    "_np_random",
    "_cloudpickle_submodules",
}
# Where Gymnasium's own classes record their arguments.
_RECORDED = ("_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs")


def fingerprint(value: object) -> str:
    """Describes a value by its contents, and never by its address or its place in a file.

    A class, and a function that can be imported, count by name. An env counts by its arguments.
    """
    return _Walk().text(value)


def is_readable(*texts: str) -> bool:
    """Tells whether fingerprints show their values whole, with no digest in the place of a part."""
    return not any(_DIGEST in text for text in texts)


def arguments_of(layer: object) -> Iterator[tuple[str, object, bool]]:
    """Yields each attribute that is named as a parameter, and whether that is None by default."""
    own = getattr(layer, "__dict__", {})
    for cls in type(layer).__mro__:
        if isinstance(init := vars(cls).get("__init__"), FunctionType):
            for name, parameter in inspect.signature(init).parameters.items():
                if (key := name if name in own else f"_{name}") in own and name != "render_mode":
                    yield name, own[key], parameter.default is None


def foreign_layers(env: object) -> list[Any]:
    """Lists an env's layers and lanes, but for the bridge's own, which any release may rename."""
    return [x for x in envs_inside(env) if not type(x).__module__.startswith("tfa_bridge.")]


class _Walk:
    def __init__(self) -> None:
        self._pickler = cloudpickle.Pickler(io.BytesIO())
        self._seen: dict[int, tuple[object, str]] = {}  # the value keeps its id in use

    def text(self, value: Any) -> str:
        if id(value) not in self._seen:
            text = type(value).__name__  # for a value that holds itself, or cannot be taken apart
            self._seen[id(value)] = value, text
            with suppress(Exception):
                text = self._describe(value)
            if len(text) > _LONGEST:
                text = f"{text[:60]}... {_digest(text.encode(errors='replace'))}"
            self._seen[id(value)] = value, text
        return self._seen[id(value)][1]

    def _describe(self, value: Any) -> str:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return repr(value)
        if isinstance(value, PurePath):
            return repr(str(value))
        if isinstance(value, (type, ModuleType)):
            return str(value.__name__)
        if type(value) is np.ndarray or isinstance(value, np.memmap):
            data = self.text(value.tolist()) if value.dtype.hasobject else _digest(value.tobytes())
            return f"array({value.dtype}, {value.shape}, {data})"
        if isinstance(value, Mapping):
            items = (f"{self.text(k)}: {self.text(value[k])}" for k in value if k not in _NO_PART)
            return f"{{{', '.join(sorted(items))}}}"
        if isinstance(value, Set):
            return f"{{{', '.join(sorted(map(self.text, value)))}}}"
        if isinstance(value, (list, tuple)):
            return f"[{self._joined(value)}]"
        if isinstance(value, CodeType):
            return self._joined([_digest(value.co_code), value.co_consts, value.co_names])
        if (is_run := hasattr(type(value), "_as_opponent")) or isinstance(value, Opponent):
            return str(value._name if is_run else value.name)
        if _is_env(value):
            return ", ".join(dict.fromkeys(map(self._layer, foreign_layers(value))))
        return self._reduced(value)

    def _layer(self, layer: object) -> str:
        given = {name: x for name, x, _ in arguments_of(layer) if not _is_env(x)}
        given |= {name: vars(layer)[name] for name in _RECORDED if name in vars(layer)}
        return f"{type(layer).__name__}({self.text(given)})"

    def _reduced(self, value: Any) -> str:
        """Describes what would be sent to a worker process in order to make the value there."""
        parts = self._pickler.reducer_override(value)
        if isinstance(value, FunctionType):
            if parts is NotImplemented:
                return f"{value.__module__.rpartition('.')[2]}.{value.__qualname__}"
            _, (code, *_), state, *_ = parts
            return f"function({self._joined([code, state])})"
        try:
            reduce = self._pickler.dispatch_table.get(type(value))
            parts = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # it holds an open resource, such as a socket
            parts = None, vars(value)
        if isinstance(parts, str):  # it is found by that name
            return parts
        contents = *parts[1:3], *(list(items or ()) for items in parts[3:5])
        return f"{type(value).__name__}({self._joined(contents)})"

    def _joined(self, values: Iterable[object]) -> str:
        return ", ".join(map(self.text, values))


def _is_env(value: object) -> bool:
    return hasattr(type(value), "reset") and hasattr(type(value), "step")


def _digest(data: bytes) -> str:
    return f"{_DIGEST}{hashlib.sha256(data).hexdigest()[:16]}"
