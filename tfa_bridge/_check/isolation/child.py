"""The command's child process: it checks one target, and writes down what it does as it goes."""

from __future__ import annotations

import os
import pickle
import sys
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..._sources.child_processes import dump_stacks_to
from ..report.machine import plain
from ..report.model import Finding
from ..running.context import Listener
from ..running.reproducers import ReplayTemplate
from ..running.rollouts import MOST_RECORDED, Trace
from ..running.targets import LoadError
from ..session import run_check


class Call(NamedTuple):
    name: str
    seconds: float | None
    place: tuple[int, int, int] | None  # seed, episode, step
    action: Any


class _Journal(Listener):
    """`calls` has the calls since the latest reset; `events` has (kind, value) pairs."""

    def __init__(self, folder: Path) -> None:
        flags = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
        self._calls = os.open(folder / "calls", flags)
        self._events = os.open(folder / "events", flags)

    def on_call(self, name: str, seconds: float | None, trace: Trace | None, action: Any) -> None:
        if trace is None or trace.step % MOST_RECORDED == 0:
            os.ftruncate(self._calls, 0)
        place = trace and (trace.seed, trace.episode, trace.step)
        try:
            record = pickle.dumps((name, seconds, place, action))
        except Exception:
            record = pickle.dumps((name, seconds, place, None))
        os.write(self._calls, record)

    def on_template(self, template: ReplayTemplate) -> None:
        self.send("template", template)

    def on_finding(self, finding: Finding) -> None:
        self.send("finding", _portable(finding))

    def on_progress(self, share: float) -> None:
        self.send("progress", share)

    def send(self, kind: str, value: Any) -> None:
        os.write(self._events, pickle.dumps((kind, value)))


def _portable(finding: Finding) -> Finding:
    """Without objects of the user's classes, which the parent must not have to import."""
    if (reproducer := finding.reproducer) is None:
        return finding
    actions, earlier = plain(reproducer.actions), plain(reproducer.earlier_episodes)
    return replace(
        finding, reproducer=replace(reproducer, actions=actions, earlier_episodes=earlier)
    )


def main() -> None:
    folder = Path(sys.argv.pop())
    target, settings = pickle.loads((folder / "order").read_bytes())
    dump_stacks_to(folder / "stacks")
    sys.path.insert(0, os.getcwd())
    journal = _Journal(folder)
    try:
        report = run_check(target, settings, journal)
        journal.send("report", replace(report, findings=list(map(_portable, report.findings))))
    except (LoadError, ImportError) as error:
        journal.send("unloadable", str(error))
    except Exception:
        journal.send("unloadable", f"the checker itself failed:\n{traceback.format_exc()}")
    with suppress(Exception):
        sys.stdout.flush()
    os._exit(0)  # without waiting for threads that the env left behind
