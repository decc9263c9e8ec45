"""`patch` and `unpatch`: which rows of the tables are in force, here and in child processes."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from multiprocessing import spawn
from typing import Any, Literal, NamedTuple

from ._install.loading import require_tf_agents
from ._patches import late_keras, reverb_alias, state
from ._patches.changes import Change, Repair, replaced
from ._patches.imports import quiet_start
from ._patches.repairs import REPAIRS
from ._speedups.table import SPEED_UPS

REPLAY_CHOICES = ("auto", "embedded")


class Options(NamedTuple):
    """What has been asked for. Each row of the tables names the field that switches it on."""

    repairs: bool = False
    truncation: bool = False
    is_called: bool = False  # `patch` or `run` asked for these options, and not the import alone
    suites: bool = False
    embedded: bool = False  # `import reverb` gives the embedded store
    fast: bool | None = None
    is_starting: bool = False  # the program has yet to run its first line

    @property
    def exact(self) -> bool:
        """Whether the speed-ups that keep every number are on."""
        return self.suites if self.fast is None else self.fast


_options = Options()


def patch(
    *,
    suites: bool = False,
    truncation: bool | None = None,
    replay: Literal["auto", "embedded"] = "auto",
    fast: bool | None = None,
) -> AbstractContextManager[None]:
    """Swaps TF-Agents' suites, speeds it up, or chooses among the repairs.

    The repairs need no call: they are in force once the bridge and TF-Agents are both imported.
    This puts them back after `unpatch`, and drops the log lines that no user can act on. It takes
    effect at once, and in the children that `multiprocessing` starts afterwards. A later call adds
    its options to those in force.

    Args:
        suites: Makes TF-Agents' `suite_gym`, `suite_atari`, `suite_mujoco` and `suite_pybullet`
            call the bridge's, and adds `suite_gymnasium`. It also turns on the exact speed-ups,
            and makes `import reverb` give the embedded store where Reverb is not installed.
        truncation: False gives stock's learners, which mishandle time-outs and the idle lanes of a
            game. True repairs them again. By default they are repaired, unless an earlier call
            said False.
        replay: "embedded" makes `import reverb` give the embedded store, whose tables live in
            this process, even where Reverb is installed.
        fast: True adds XLA and the embedded store to the exact speed-ups, so rounding and random
            streams may differ from stock's. False turns every speed-up off.

    Returns:
        A context manager. As a `with` block, it restores on exit the state that it found.

    Raises:
        ValueError: `truncation`, `replay` or `fast` is none of its choices.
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
    restore = _Restore(_options)
    with ExitStack() as on_failure:
        on_failure.push(restore)
        _switch_to(options)
        require_tf_agents()
        on_failure.pop_all()
    if problem := late_keras.lasting_problem():
        warnings.warn(problem, UserWarning, stacklevel=2)
    return restore


def unpatch() -> None:
    """Gives pure stock: undoes every change to other libraries, the repairs included.

    It takes no arguments, returns nothing and raises nothing. Envs and replay tables that were
    built meanwhile keep working. `patch()` puts the repairs back.

    Example:
        >>> import tfa_bridge
        >>> _ = tfa_bridge.patch(suites=True)
        >>> tfa_bridge.unpatch()
        >>> from tf_agents.environments import suite_gym
        >>> isinstance(suite_gym.load("CartPole-v1"), tfa_bridge.BridgeEnvironment)
        False
        >>> _ = tfa_bridge.patch()
    """
    _switch_to(Options())


def with_choices(
    *, suites: bool, truncation: bool | None = None, replay: str, fast: bool | None
) -> Options:
    """Returns the options in force, with the arguments of a call of `patch` added."""
    if replay not in REPLAY_CHOICES:
        raise ValueError(f"replay: expected one of {REPLAY_CHOICES}, found {replay!r}.")
    for name, value in ("truncation", truncation), ("fast", fast):
        if value not in (True, False, None):
            raise ValueError(f"{name}: expected True, False or None, found {value!r}.")
    if truncation is None:
        truncation = _options.truncation or not _options.repairs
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
        truncation=bool(truncation),
        is_called=True,
        embedded=_options.embedded or embedded or (suites and not reverb_alias.is_real_installed()),
        fast=_options.fast if fast is None else bool(fast),
    )


def repair_on_import() -> None:
    """Puts every repair in force, each as soon as its library is imported. It imports none."""
    _switch_to(Options(repairs=True, truncation=True))


def patch_on_import(options: Options) -> None:
    """Applies the options to a program that is about to start, without importing TF-Agents."""
    _switch_to(options._replace(is_starting=True))


class _Restore(AbstractContextManager[None]):
    def __init__(self, options: Options) -> None:
        self._options = options

    def __exit__(self, *exception: object) -> None:
        _switch_to(self._options)

    def __repr__(self) -> str:
        return "<TF-Agents is patched>"


def _switch_to(options: Options) -> None:
    global _options
    _options = options
    state.switch_to([r for r in (*_OWN_ROWS, *REPAIRS, *SPEED_UPS) if getattr(options, r.option)])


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
        patching = _CallOnUnpickling(patch_on_import, _options)
        return {**data, "tfa_bridge": [_CallOnUnpickling(spawn.prepare, path), patching]}

    yield replaced(spawn, "get_preparation_data", get_preparation_data)


_OWN_ROWS = (
    Repair("TensorFlow and TF-Agents load noisily.", quiet_start, option="is_starting", after=None),
    Repair(
        "A spawned child starts without the options.",
        _pass_to_children,
        option="is_called",
        after=None,
    ),
)
