"""Making `deepcopy` and `pickle` of an env exact, or refusing them."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from types import CellType
from typing import Any

from .layers import layers
from .pickling import ERRORS, EnvPickler, legacy_pickling, unpickler


class CopyGuard:
    """Stands first in a wrapper's state, so that a copy meets it before the env. It becomes None.

    The wrapper cannot have a `__deepcopy__` of its own: any wrapper around it that forwards
    attributes would find that method, and be left out of its copy.
    """

    def __init__(self, env: object) -> None:
        self._env = env
        with legacy_pickling() as entry:  # the copy keeps this alive while it is at work
            self._copyreg_entry = entry

    def __deepcopy__(self, memo: dict[int, Any]) -> None:
        """Copies the env, and notes each of its parts in `memo`, where `deepcopy` finds them."""
        if any(hasattr(type(layer), "__deepcopy__") for layer in layers(self._env)):
            return
        pickler = self._pickled(memo)
        parts = [part for part in pickler.seen.values() if type(part) is not CellType]
        reader = unpickler(pickler.dumps(parts), pickler.kept.__getitem__, list(memo.values()))
        reader.load()
        memo.update(zip(map(id, parts), reader.load(), strict=True))
        memo.setdefault(id(memo), []).append(parts)  # so that their ids are not used again

    def __reduce__(self) -> tuple[Any, ...]:
        if self._pickled(()).has_common_memory:
            raise self._refusal("pickle would part its arrays from their views")
        return type(None), ()

    def _pickled(self, anchors: Iterable[int]) -> EnvPickler:
        pickler = _GuardPickler(anchors)
        try:
            pickler.dumps(self._env)
        except ERRORS as error:
            raise self._refusal(error) from error
        return pickler

    def _refusal(self, cause: object) -> TypeError:
        return TypeError(
            f"copy: a copy of this env would not behave as the original does ({cause}). Make "
            "another env in the way that you made this one."
        )


def exact_copy(env: Any) -> Any:
    """Copies a Gym env with all that it refers to, or raises a TypeError."""
    return copy.deepcopy([CopyGuard(env), env])[1]


class _GuardPickler(EnvPickler):
    def reducer_override(self, value: Any) -> Any:
        return (type(None), ()) if type(value) is CopyGuard else super().reducer_override(value)
