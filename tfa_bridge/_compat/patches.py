"""Applying the table of repairs, and taking it out again."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import reduce
from typing import Any

import gin

from .loading import require_tf_agents
from .repairs import CATEGORICAL_PROJECTION, NORMALIZER, REPAIRS, Repair

_ABSENT = object()
_applied: dict[Repair, ExitStack] = {}  # in order, each with what undoes it


def patch(*, suites: bool = False, truncation: bool = False) -> AbstractContextManager[None]:
    """Puts correct samplers into TF-Agents, and mends what newer libraries broke in it and in Gym.

    It takes effect at once and may be repeated. As a `with` block, it restores on exit the state
    that it found.

    Args:
        suites: Also makes TF-Agents' `suite_gym`, `suite_atari`, `suite_mujoco` and
            `suite_pybullet` call the bridge's, and adds `suite_gymnasium`.
        truncation: Also makes PPO, REINFORCE and n-step DQN and C51 bootstrap at a time-out.
    """
    chosen = {None, *(option for option, is_on in locals().items() if is_on)}
    require_tf_agents()
    restore = _Restore(set(_applied))
    with ExitStack() as on_failure:
        on_failure.push(restore)
        _apply(repair for repair in REPAIRS if repair.option in chosen)
        _apply([_WORKERS])
        on_failure.pop_all()
    return restore


def unpatch() -> None:
    """Takes every repair out of TF-Agents, and gives it back its own suites."""
    _remove(keep=set())


def mend_categorical_projection() -> None:
    """The one repair without which PPO and REINFORCE cannot be built on NumPy 2.4 and later."""
    _apply([CATEGORICAL_PROJECTION])


def mend_normalizer() -> None:
    """For PPO on leaves that stay integers."""
    _apply([NORMALIZER])


class _Restore(AbstractContextManager[None]):
    def __init__(self, keep: set[Repair]) -> None:
        self._keep = keep

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        _remove(self._keep)

    def __repr__(self) -> str:
        return "<TF-Agents is patched>"


def _apply(repairs: Iterable[Repair]) -> None:
    for repair in repairs:
        if repair not in _applied and repair.is_needed():
            # A module that is imported here may register with gin.
            with ExitStack() as undo, gin.unlock_config():
                for change in repair.changes():
                    if isinstance(change, tuple):
                        change = _replaced(f"{repair.package}.{change[0]}", change[1], change[2])
                    undo.enter_context(change)
                _applied[repair] = undo.pop_all()


def _remove(keep: set[Repair]) -> None:
    for repair in reversed([repair for repair in _applied if repair not in keep]):
        _applied.pop(repair).close()


@contextmanager
def _replaced(module: str, dotted_name: str, replacement: object) -> Iterator[None]:
    *path, name = dotted_name.split(".")
    owner = reduce(getattr, path, importlib.import_module(module))
    original = vars(owner).get(name, _ABSENT)  # not an inherited one, which must stay inherited
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if original is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


def _reduce_target(target: object) -> tuple[Any, ...]:
    options = {repair.option: True for repair in _applied if repair.option}
    return _patched_target, (type(target), options), vars(target)


def _patched_target(cls: type, options: dict[str, bool]) -> object:
    patch(**options)
    return object.__new__(cls)


_WORKERS = Repair(
    "A worker that is spawned, and not forked, starts without the repairs.",
    lambda: [
        ("system.system_multiprocessing", "_WrappedTargetWithState.__reduce__", _reduce_target)
    ],
)
