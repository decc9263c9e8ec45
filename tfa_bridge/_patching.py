"""`patch` and `unpatch`: which rows of the tables are in force, here and in child processes."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import dropwhile
from multiprocessing import spawn
from typing import Any, Literal, NamedTuple

from ._install.loading import require_tf_agents
from ._install.quiet import quiet_imports
from ._patches import late_keras, reverb_alias
from ._patches.changes import Change, Repair, replaced
from ._patches.imports import ImportWatcher, import_hook
from ._patches.repairs import REPAIRS
from ._speedups.table import SPEED_UPS

REPLAY_CHOICES = ("auto", "embedded")


class Options(NamedTuple):
    """What has been asked for. Each row of the tables names the field that switches it on."""

    repairs: bool = False
    suites: bool = False
    truncation: bool = False
    embedded: bool = False  # `import reverb` gives the embedded store
    fast: bool | None = None
    singles: frozenset[Repair] = frozenset()  # rows that were asked for one by one
    is_deferred: bool = False  # the rows that need TF-Agents wait until the program imports it

    @property
    def exact(self) -> bool:
        """Whether the speed-ups that keep every number are on."""
        return self.suites if self.fast is None else self.fast


_options = Options()
_applied: dict[Repair, ExitStack] = {}  # in order, each with what undoes it


def patch(
    *,
    suites: bool = False,
    truncation: bool = False,
    replay: Literal["auto", "embedded"] = "auto",
    fast: bool | None = None,
) -> AbstractContextManager[None]:
    """Repairs TF-Agents and Gym in place, and optionally swaps their suites and speeds them up.

    It takes effect at once, and in the children that `multiprocessing` starts afterwards. A later
    call adds its options to those in force.

    Args:
        suites: Makes TF-Agents' `suite_gym`, `suite_atari`, `suite_mujoco` and `suite_pybullet`
            call the bridge's, and adds `suite_gymnasium`. It also turns on the exact speed-ups,
            and makes `import reverb` give the embedded store where Reverb is not installed.
        truncation: Makes PPO, REINFORCE and n-step DQN and C51 bootstrap at a time-out, and the
            stock agents leave the idle lanes of a PettingZoo game out of their losses.
        replay: "embedded" makes `import reverb` give the embedded store, whose tables live in
            this process, even where Reverb is installed.
        fast: True adds XLA and the embedded store to the exact speed-ups, so rounding and random
            streams may differ from stock's. False turns every speed-up off.

    Returns:
        A context manager. As a `with` block, it restores on exit the state that it found.

    Raises:
        ValueError: `replay` or `fast` is none of its choices.
        RuntimeError: `replay` is "embedded", but Reverb itself has already been imported.
        ImportError: TF-Agents is missing or cannot be imported.

    Example:
        >>> import tfa_bridge
        >>> with tfa_bridge.patch(suites=True):
        ...     from tf_agents.environments import suite_gym
        ...     env = suite_gym.load("CartPole-v1")
        >>> isinstance(env, tfa_bridge.BridgeEnvironment)
        True
    """
    options = with_choices(suites=suites, truncation=truncation, replay=replay, fast=fast)
    with late_keras.keras_2():
        require_tf_agents()
    if problem := late_keras.lasting_problem():
        warnings.warn(problem, UserWarning, stacklevel=2)
    restore = _Restore(_options)
    with ExitStack() as on_failure:
        on_failure.push(restore)
        _switch_to(options)
        on_failure.pop_all()
    return restore


def unpatch() -> None:
    """Undoes everything that `patch` and `tfa-bridge run` changed in other libraries.

    That includes the repairs that `adapt` and a PettingZoo game's env apply by themselves.
    It takes no arguments, returns nothing and raises nothing. Envs and replay tables that were
    built meanwhile keep working.

    Example:
        >>> import tfa_bridge
        >>> _ = tfa_bridge.patch(suites=True)
        >>> tfa_bridge.unpatch()
        >>> from tf_agents.environments import suite_gym
        >>> isinstance(suite_gym.load("CartPole-v1"), tfa_bridge.BridgeEnvironment)
        False
    """
    _switch_to(Options())


def with_choices(*, suites: bool, truncation: bool, replay: str, fast: bool | None) -> Options:
    """Returns the options in force, with the arguments of a call of `patch` added."""
    if replay not in REPLAY_CHOICES:
        raise ValueError(f"replay: expected one of {REPLAY_CHOICES}, found {replay!r}.")
    if fast not in (True, False, None):
        raise ValueError(f"fast: expected True, False or None, found {fast!r}.")
    embedded = replay == "embedded" or bool(fast)
    if embedded and reverb_alias.is_real_imported():
        text = (
            "Reverb itself is already imported, so `import reverb` cannot give the embedded store. "
            "Call patch() before importing Reverb; in a notebook, restart the kernel first."
        )
        if replay == "embedded":
            raise RuntimeError(f"replay='embedded': {text}")
        warnings.warn(f"fast=True: {text}", UserWarning, stacklevel=3)
        embedded = False
    return _options._replace(
        repairs=True,
        suites=_options.suites or bool(suites),
        truncation=_options.truncation or bool(truncation),
        embedded=_options.embedded or embedded or (suites and not reverb_alias.is_real_installed()),
        fast=_options.fast if fast is None else bool(fast),
    )


def patch_on_import(options: Options) -> None:
    """Applies the options as soon as TF-Agents is imported, without importing it."""
    _switch_to(options._replace(is_deferred=True))


def apply_repair(repair: Repair) -> None:
    """Applies one row of the table by itself, until `unpatch`."""
    if repair not in _options.singles:
        _switch_to(_options._replace(singles=_options.singles | {repair}))


def remove_repair(repair: Repair) -> None:
    """Takes back `apply_repair`. The row stays in force if `patch` has asked for it too."""
    _switch_to(_options._replace(singles=_options.singles - {repair}))


def is_applied(repair: Repair) -> bool:
    """Whether a row is in force."""
    return repair in _applied


@contextmanager
def without_lasting(repair: Repair) -> Iterator[None]:
    """Takes a row out at the end of the block, if `apply_repair` applied it within the block."""
    was_applied = is_applied(repair)
    try:
        yield
    finally:
        if not was_applied and is_applied(repair):
            remove_repair(repair)


class _Restore(AbstractContextManager[None]):
    def __init__(self, options: Options) -> None:
        self._options = options

    def __exit__(self, *exception: object) -> None:
        _switch_to(self._options)

    def __repr__(self) -> str:
        return "<TF-Agents is patched>"


def _switch_to(options: Options) -> None:
    global _options
    _options, is_loaded = options, hasattr(sys.modules.get("tf_agents"), "__version__")
    rows = [
        row
        for row in (*_OWN_ROWS, *REPAIRS, *SPEED_UPS)
        if row.option and getattr(options, row.option)
    ]
    wanted = [row for row in (*rows, *options.singles) if is_loaded or row.is_early]
    # A row may wrap what an earlier one set, so they come out in the reverse of their order.
    for row in reversed(list(dropwhile(wanted.__contains__, _applied))):
        _applied.pop(row).close()
    for row in wanted:
        if row not in _applied and row.is_needed():
            _applied[row] = row.apply()


class _CallOnUnpickling:
    def __init__(self, function: object, *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def _pass_to_children() -> Iterator[Change]:
    """A spawned child unpickles this data first of all, before it imports the main module."""
    stock = spawn.get_preparation_data
    package_folder = os.path.abspath(os.path.join(__file__, "../.."))

    def get_preparation_data(name: str) -> dict[str, Any]:
        data = stock(name)
        if name == "ignore":  # the fork server, which would import the main module unpatched
            data.pop("init_main_from_path", None)
        path = {"sys_path": [*data["sys_path"], package_folder]}
        patching = _CallOnUnpickling(patch_on_import, _options._replace(singles=frozenset()))
        return {**data, "tfa_bridge": [_CallOnUnpickling(spawn.prepare, path), patching]}

    yield replaced(spawn, "get_preparation_data", get_preparation_data)


_OWN_ROWS = (
    Repair(
        "The program has yet to import TF-Agents.",
        lambda: [import_hook(ImportWatcher(lambda: _switch_to(_options))), quiet_imports()],
        option="is_deferred",
        is_early=True,
    ),
    Repair("A spawned child starts without the repairs.", _pass_to_children, is_early=True),
)
