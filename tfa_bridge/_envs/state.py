"""The value that `get_state` gives, and the state of TF-Agents' own wrappers."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import wrapt

from .._sources import snapshots


class EnvState(wrapt.ObjectProxy):
    """Acts as the state that the env itself gave, and carries what the layers above it need."""

    def __init__(self, own: object, saved: dict[object, snapshots.Snapshot]) -> None:
        super().__init__(own)
        self._self_saved = saved

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        # Through a function: without wrapt's C extension, pickle cannot name a proxy's class.
        return _rebuild, (self.__wrapped__, self._self_saved)

    def __copy__(self) -> EnvState:
        return EnvState(copy.copy(self.__wrapped__), self._self_saved)

    def __deepcopy__(self, memo: dict[int, Any]) -> EnvState:
        return EnvState(copy.deepcopy(self.__wrapped__, memo), self._self_saved)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def _rebuild(own: object, saved: dict[object, snapshots.Snapshot]) -> EnvState:
    return EnvState(own, saved)


def open_state(state: Any) -> tuple[Any, dict[object, snapshots.Snapshot]]:
    """Splits a state into the env's own and what was saved with it, if anything was."""
    return (state.__wrapped__, state._self_saved) if type(state) is EnvState else (state, {})


class WrapperState:
    """`get_state` and `set_state` for `env_wrappers`. TF-Agents' own save nothing of theirs."""

    def __init__(self, added: Sequence[Any], inner: Sequence[Any]) -> None:
        """Both are outermost first: the wrappers to save, and the PyEnvironments under them."""
        self._added = added
        self._inner = inner[0]
        self._anchors = [self, *added, *inner]

    def get_state(self) -> EnvState:
        own, saved = open_state(self._inner.get_state())
        snapshot = snapshots.take(self._added, self._anchors)
        return EnvState(own, {**saved, len(self._anchors): snapshot})

    def set_state(self, state: Any) -> None:
        self._inner.set_state(state)
        if snapshot := open_state(state)[1].get(len(self._anchors)):
            snapshots.restore(snapshot, self._added, self._anchors)
