"""Showing a run's history: in a progress bar, and in TensorBoard's event files."""

import math
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import tqdm

import tensorflow as tf

from ..figures import ALL
from ..history import COLUMNS
from ..run import Run
from .weights import as_os_error

Row = Mapping[str, float]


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
        earlier: The step and the name of each figure, for each file that an earlier call wrote.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._writer: tf.summary.SummaryWriter | None = None
        files = {file: _read(file) for file in folder.glob("events.out.*")} if folder else {}
        self.earlier = {file: points for file, points in files.items() if _is_history(points)}

    def open(self, history: Sequence[Row]) -> None:
        """Starts a file. Earlier ones that went on past the checkpoint give way to its history."""
        if self._folder is None:
            return
        with as_os_error(f"Could not write the logs {self._folder}: "):
            self._writer = tf.summary.create_file_writer(str(self._folder))
        expected = [(row["steps"], name) for row in history for name in _known(row)]
        if sorted(expected) != sorted(point for file in self.earlier.values() for point in file):
            self.write(*history)
            for file in self.earlier:
                file.unlink()

    def write(self, *rows: Row) -> None:
        """Writes the figures that are known."""
        if self._writer is None:
            return
        with as_os_error(f"Could not write the logs {self._folder}: "):
            with self._writer.as_default(), tf.summary.record_if(True):
                for row in rows:
                    for name in _known(row):
                        tf.summary.scalar(name, float(row[name]), int(row["steps"]))
            self._writer.flush()

    def close(self) -> None:
        """Closes the file. A write that failed has been raised already."""
        if self._writer is not None:
            with suppress(tf.errors.OpError):
                self._writer.close()


def _known(row: Row) -> list[str]:
    return [name for name, value in row.items() if name != "steps" and not math.isnan(value)]


def _read(file: Path) -> list[tuple[int, str]]:
    points = []
    with suppress(tf.errors.OpError):  # a kill may have cut the last record
        for record in tf.data.TFRecordDataset(str(file)).as_numpy_iterator():
            event = tf.compat.v1.Event.FromString(record)
            points += [(event.step, value.tag) for value in event.summary.value]
    return points


def _is_history(points: list[tuple[int, str]]) -> bool:
    """Tells a file of ours from one that the user's callback wrote beside it."""
    return {"episodes"} <= {name for _, name in points} <= {*COLUMNS, *ALL}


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
