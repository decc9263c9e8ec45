"""The command's child process: it checks one target, and writes down what it does as it goes."""

from __future__ import annotations

import os
import pickle
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..._batches.channel import dump_stacks_to
from ..._sources.targets import LoadError, matching_ids
from ..api import run_check
from ..report import Finding
from ..report.machine import plain
from ..running.driver import MOST_RECORDED, Trace
from ..settings import IMPORT_SECONDS
from ..watchdog import Hang, Watchdog

CANNOT_WRITE = 74  # the exit status that sysexits.h gives to a failure of input or output


class Call(NamedTuple):
    """One call into the user's code, as the child writes it down beforehand."""

    name: str
    seconds: float | None
    place: tuple[int, int, int] | None  # seed, episode, step
    action: Any


class _RecordingWatchdog(Watchdog):
    """Writes the calls since the latest reset to `calls`, and (kind, value) pairs to `events`."""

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
        _write(self._calls, record)
        return super().call(name, seconds, run)

    def send(self, kind: str, value: object) -> None:
        value = _portable(value) if isinstance(value, Finding) else value
        _write(self._events, pickle.dumps((kind, value)))


def _write(descriptor: int, record: bytes) -> None:
    """Appends a record, and exits if the disk is full: an exception would pass for the env's."""
    try:
        while record:
            record = record[os.write(descriptor, record) :]
    except OSError:
        os._exit(CANNOT_WRITE)


def _portable(finding: Finding) -> Finding:
    """Takes out the objects of the user's classes, which the parent must not have to import."""
    if (reproducer := finding.reproducer) is None:
        return finding
    actions, earlier = plain(reproducer.actions), plain(reproducer.earlier_episodes)
    reproducer = replace(reproducer, actions=actions, earlier_episodes=earlier)
    return replace(finding, reproducer=reproducer)


def main() -> None:
    """Does the job in the folder that the last argument names, and exits."""
    folder = Path(sys.argv.pop())
    job, target, settings = pickle.loads((folder / "order").read_bytes())
    dump_stacks_to(folder / "stacks")
    sys.path.insert(0, os.getcwd())
    watchdog = _RecordingWatchdog(settings.step_timeout, folder)
    try:
        with watchdog:
            if job == "match":
                seconds = settings.allowance(IMPORT_SECONDS)
                result: object = watchdog.call("import", seconds, partial(matching_ids, target))
            elif job == "run":
                result = watchdog.call("run", settings.replay_seconds, partial(exec, target, {}))
            else:
                report = run_check(target, settings, watchdog)
                result = replace(report, findings=list(map(_portable, report.findings)))
        watchdog.send("result", result)
    except Hang:
        watchdog.send("unloadable", f"{target} cannot be imported: it gives no answer.")
    except (LoadError, ImportError) as error:
        watchdog.send("unloadable", str(error))
    except Exception:
        watchdog.send("unloadable", f"the checker itself failed:\n{traceback.format_exc()}")
    with suppress(Exception):
        sys.stdout.flush()
    os._exit(0)  # without waiting for threads that the env left behind
