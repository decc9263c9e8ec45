"""The command's child process: it checks one target, and writes down what it does as it goes."""

from __future__ import annotations

import os
import pickle
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..._sources.child_processes import dump_stacks_to
from ..report.machine import plain
from ..report.model import Finding
from ..running.rollouts import MOST_RECORDED, Trace
from ..running.targets import LoadError
from ..session import run_check
from .watchdog import Watchdog


class Call(NamedTuple):
    name: str
    seconds: float | None
    place: tuple[int, int, int] | None  # seed, episode, step
    action: Any


class _RecordingWatchdog(Watchdog):
    """The file `calls` has the calls since the latest reset; `events` has (kind, value) pairs."""

    def __init__(self, timeout: float | None, folder: Path) -> None:
        super().__init__(timeout)
        flags = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
        self._calls = os.open(folder / "calls", flags)
        self._events = os.open(folder / "events", flags)

    def call(
        self, name: str, seconds: float | None, run: Callable[[], Any], trace: Trace | None = None
    ) -> Any:
        if trace is None or trace.step % MOST_RECORDED == 0:
            os.ftruncate(self._calls, 0)
        place = trace and (trace.seed, trace.episode, trace.step)
        try:
            record = pickle.dumps((name, seconds, place, trace and trace.latest_action))
        except Exception:
            record = pickle.dumps((name, seconds, place, None))
        os.write(self._calls, record)
        return super().call(name, seconds, run)

    def send(self, kind: str, value: object) -> None:
        value = _portable(value) if isinstance(value, Finding) else value
        os.write(self._events, pickle.dumps((kind, value)))


def _portable(finding: Finding) -> Finding:
    """Without objects of the user's classes, which the parent must not have to import."""
    if (reproducer := finding.reproducer) is None:
        return finding
    actions, earlier = plain(reproducer.actions), plain(reproducer.earlier_episodes)
    reproducer = replace(reproducer, actions=actions, earlier_episodes=earlier)
    return replace(finding, reproducer=reproducer)


def main() -> None:
    folder = Path(sys.argv.pop())
    target, settings = pickle.loads((folder / "order").read_bytes())
    dump_stacks_to(folder / "stacks")
    sys.path.insert(0, os.getcwd())
    watchdog = _RecordingWatchdog(settings.step_timeout, folder)
    try:
        with watchdog:
            report = run_check(target, settings, watchdog)
        watchdog.send("report", replace(report, findings=list(map(_portable, report.findings))))
    except (LoadError, ImportError) as error:
        watchdog.send("unloadable", str(error))
    except Exception:
        watchdog.send("unloadable", f"the checker itself failed:\n{traceback.format_exc()}")
    with suppress(Exception):
        sys.stdout.flush()
    os._exit(0)  # without waiting for threads that the env left behind
