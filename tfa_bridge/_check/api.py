"""`check_env`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._spaces.describe import MaxSize
from .isolation.watchdog import Watchdog
from .report import Report
from .report.codes import known_codes
from .rules.table import CODES
from .running.settings import Settings
from .session import run_check


def check_env(
    target: Any,
    *,
    seed: int = 0,
    tf: bool = True,
    steps: int = Settings.steps,
    step_timeout: float | None = Settings.step_timeout,
    max_seconds: float | None = Settings.max_seconds,
    env_kwargs: Mapping[str, Any] | None = None,
    max_size: MaxSize = None,
    ignore: str | Iterable[str] = (),
    fail_on: str | Iterable[str] = (),
    replay: Sequence[tuple[int, Sequence[Any]]] | None = None,
) -> Report:
    """Runs an env, and reports every fault that shows, each with a hint and a way to replay it.

    Args:
        target: An id, "module:Name", "path/to/file.py:Name", a class, a factory or an instance;
            of any Gym generation, a vector env, a PyEnvironment or a TFEnvironment. An instance
            is reset and stepped, but not closed.
        seed: The same seed gives the same report.
        tf: Whether to run the env under TF-Agents too. If not, TensorFlow is never imported.
        steps: The budget for exploring. Replays and shortening come on top.
        step_timeout: The seconds after which a call counts as hung.
        max_seconds: Cuts the budget for a slow env; the report says when it did.
        env_kwargs: Arguments for the env's constructor or factory.
        max_size: As in `wrap_env`.
        ignore: What to leave out of the report: each is a code, or "CODE:PATH" for one place.
        fail_on: Codes whose findings make the report fail, even if they are notes.
        replay: Episodes, as (seed, actions), to judge in place of exploring. This is how a
            reproducer's test calls the checker. TensorFlow is then left out.

    Raises:
        ValueError: If the target cannot be found or imported, or an argument is wrong.
    """
    settings = Settings(
        *(seed, tf and replay is None, steps, step_timeout, max_seconds),
        env_kwargs=dict(env_kwargs or {}),
        max_size=max_size,
        ignore=known_codes("ignore", ignore, CODES, paths=True),
        fail_on=known_codes("fail_on", fail_on, CODES),
        replay=replay,
        draws_frames=True,
    )
    with Watchdog(step_timeout) as watchdog:
        return run_check(target, settings, watchdog)
