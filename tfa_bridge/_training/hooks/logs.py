"""Showing a run's history: in a progress bar, and in TensorBoard's event files."""

import math
import secrets
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tqdm

import tensorflow as tf

from ..run import Run
from .weights import as_os_error

Row = Mapping[str, float]
Point = tuple[int, str, float]  # a step, a figure's name, and its value as a float32
_MARK = ".call-"  # in a file's name, before the mark of the call that wrote it


class ProgressBar(tqdm.tqdm):
    """Without tqdm's thread, and without its lock, which would fix the process's start method."""

    monitor_interval = 0
    _lock = threading.RLock()

    def __init__(self, start: int, total: int, is_shown: bool) -> None:
        # A log file gets a line now and then, and a screen or a notebook a bar that moves.
        is_live = sys.stderr.isatty() or "ipykernel" in sys.modules
        super().__init__(
            total=total,
            initial=start,
            unit=" steps",
            unit_scale=True,
            mininterval=0.2 if is_live else 30,
            miniters=1,
            disable=not is_shown,
        )


class Logs:
    """The event files in a folder. Without one, it writes nothing.

    Attributes:
        calls: The marks of the run's calls, this one's last. Only a file with one is ever deleted.
    """

    def __init__(self, folder: Path | None, calls: Sequence[str]) -> None:
        self._folder, self.calls = folder, [*calls, secrets.token_hex(6)]
        self._writer: tf.summary.SummaryWriter | None = None
        files = [*folder.glob("events.out.*")] if folder else []
        self._ours = {x: _read(x) for x in files if x.name.partition(_MARK)[2] in calls}
        self._unmarked = [_read(x) for x in files if _MARK not in x.name]  # as format 1's are

    def has_history(self, is_first_format: bool) -> bool:
        """Tells whether an earlier call has logged a row."""
        files = [*self._ours.values(), *self._unmarked * is_first_format]
        return any(name == "episodes" for points in files for _, name, _ in points)

    def open(self, history: Sequence[Row]) -> None:
        """Starts a file. Earlier ones that went on past the checkpoint give way to its history."""
        if self._folder is None:
            return
        with as_os_error(f"Could not write the logs {self._folder}: "):
            suffix = _MARK + self.calls[-1]
            self._writer = tf.summary.create_file_writer(str(self._folder), filename_suffix=suffix)
        expected = {point for row in history for point in _points(row)}
        last = history[-1]["steps"] if history else 0
        for points in self._unmarked:  # one that agrees with the history shows that part of it
            if expected.issuperset(point for point in points if point[0] <= last):
                expected = expected.difference(points)
        if sorted(expected) != sorted(point for file in self._ours.values() for point in file):
            self._write(sorted(expected))
            for file in self._ours:
                file.unlink()

    def write(self, row: Row) -> None:
        """Writes the figures that are known."""
        self._write(_points(row))

    def _write(self, points: list[Point]) -> None:
        if self._writer is None:
            return
        with as_os_error(f"Could not write the logs {self._folder}: "):
            with self._writer.as_default(), tf.summary.record_if(True):
                for steps, name, value in points:
                    tf.summary.scalar(name, value, steps)
            self._writer.flush()

    def close(self) -> None:
        """Closes the file. A write that failed has been raised already."""
        if self._writer is not None:
            with suppress(tf.errors.OpError):
                self._writer.close()


def _points(row: Row) -> list[Point]:
    known = {name: x for name, x in row.items() if name != "steps" and not math.isnan(x)}
    with np.errstate(over="ignore"):
        return [(int(row["steps"]), name, float(np.float32(x))) for name, x in known.items()]


def _read(file: Path) -> list[Point]:
    points = []
    with suppress(tf.errors.OpError):  # a kill may have cut the last record
        for record in tf.data.TFRecordDataset(str(file)).as_numpy_iterator():
            event = tf.compat.v1.Event.FromString(record)
            for value in event.summary.value:
                is_number = value.tensor.dtype == tf.float32 and not value.tensor.tensor_shape.dim
                number = float(tf.make_ndarray(value.tensor)) if is_number else math.nan
                points.append((event.step, value.tag, number))
    return points


@dataclass(frozen=True, eq=False)
class Logging:
    """Adds a row to the history, and shows it."""

    every: tuple[int, ...]
    bar: ProgressBar
    logs: Logs
    figures: Callable[[], Row]

    def call(self, run: Run) -> None:
        row = run._history.add_row(run.steps, **self.figures())
        if not math.isnan(row["return"]):
            self.bar.set_postfix({"return": f"{row['return']:.5g}"}, refresh=False)
        self.bar.update(min(run.steps, self.bar.total) - self.bar.n)
        self.logs.write(row)
