"""The command's child process: it checks one target, and tells the parent of each call first."""

import multiprocessing
import os
import pickle
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ..._processes import Channel
from ..._sources.targets import LoadError, is_pattern, matching_ids
from ..api import run_check
from ..report import Finding
from ..report.machine import plain
from ..running.driver import Trace
from ..settings import IMPORT_SECONDS
from ..watchdog import Hang, Watchdog


class Call(NamedTuple):
    """One call into the user's code."""

    name: str
    seconds: float | None
    place: tuple[int, int, int] | None  # seed, episode, step
    action: bytes  # pickled, since the parent may lack its class


class _TellingWatchdog(Watchdog):
    """Sends the parent each call and each event, as (kind, value)."""

    def __init__(self, timeout: float | None, channel: Channel) -> None:
        super().__init__(timeout)
        self._channel = channel

    def call(
        self, name: str, seconds: float | None, run: Callable[[], Any], trace: Trace | None = None
    ) -> Any:
        place, action = trace and (trace.seed, trace.episode, trace.step), b""
        with suppress(Exception):
            action = pickle.dumps(trace and trace.latest_action)
        self.send("call", (name, seconds, place, action))
        return super().call(name, seconds, run)

    def send(self, kind: str, value: object) -> None:
        value = _portable(value) if isinstance(value, Finding) else value
        self._channel.send(pickle.dumps((kind, value)))


def _portable(finding: Finding) -> Finding:
    """Takes out the objects of the user's classes, which the parent must not have to import."""
    if (reproducer := finding.reproducer) is None:
        return finding
    actions, earlier = plain(reproducer.actions), plain(reproducer.earlier_episodes)
    reproducer = replace(reproducer, actions=actions, earlier_episodes=earlier)
    return replace(finding, reproducer=reproducer)


def remove_output(name: str) -> None:
    """Takes away the name of the file for the child's output, so that a kill leaves nothing."""
    with suppress(OSError):  # it is gone, or Windows keeps it while a process has it open
        os.unlink(name)


def main(channel: Channel) -> None:
    """Checks the target that the parent sends, or matches a pattern."""
    target, settings, output = pickle.loads(channel.receive())
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    remove_output(output)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    multiprocessing.set_start_method(None, force=True)  # the env's processes start as usual
    sys.path.insert(0, os.getcwd())
    watchdog = _TellingWatchdog(settings.step_timeout, channel)
    try:
        with watchdog:
            if is_pattern(target):
                seconds = settings.allowance(IMPORT_SECONDS)
                result: object = watchdog.call("import", seconds, partial(matching_ids, target))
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
