"""Saving all that a run needs in order to resume."""

from __future__ import annotations

import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Protocol

from ..._files import remove_folder, write_folder
from ..._options import option
from ..folder import (
    CHECKPOINT,
    FORMAT_VERSION,
    PROGRESS,
    RESTORE,
    RunFolder,
    Stored,
    read_json,
    reading,
    write_json,
)
from ..history import COLUMNS
from ..run import Run
from ..updater import require_finite_weights
from .weights import OTHER_AGENT, Weights, write_weights


@dataclass(frozen=True, kw_only=True)
class Progress(Stored):
    """The contents of a checkpoint's progress.json."""

    format_version: int = option(1, "Of this checkpoint.", least=1, most=FORMAT_VERSION)
    steps: int = option(MISSING, "The run's.", least=0)
    episodes: int = option(MISSING, "How many have ended.", least=0)
    sequence_length: int | None = option(None, "The agent's, if it has one.", least=1)
    columns: tuple[str, ...] = option(COLUMNS, "The names of a row's figures.")
    history: list[list[float | None]] = option(MISSING, "The rows.")

    @classmethod
    def load(cls, checkpoint: Path) -> Progress:
        """Reads the file, or raises ValueError for one that no run could have written."""
        with reading(checkpoint / PROGRESS):
            stored = read_json(checkpoint / PROGRESS)
            progress = cls.of(stored, steps=int(checkpoint.name))
            rows, total = progress.rows(), progress.steps
            steps = [row["steps"] for row in rows]
            if steps != sorted({each for each in steps if 0 < each <= total}):
                raise ValueError(f"the steps of its history do not rise to at most {total}")
            counts = [0, *(row["episodes"] for row in rows), progress.episodes]
            # Ctrl-C may have come between counting a step's episodes and the step itself.
            if counts != sorted(x for x in counts if x <= 2 * total):
                raise ValueError("its counts of episodes fall, or are beyond its steps")
            if any(row["length"] < 1 for row in rows):
                raise ValueError("its history has a length below 1")
            if stored.keys() - {"episodes", "history"} and stored["checksum"] != progress.checksum:
                raise ValueError("its figures are not those that the run wrote")
        return progress

    @property
    def checksum(self) -> int:
        """Follows from the figures. Format 1 has none."""
        return zlib.crc32(json.dumps([self.episodes, self.columns, self.history]).encode())

    def rows(self) -> list[dict[str, float]]:
        """Gives the history's rows."""
        figures = ([math.nan if x is None else x for x in row] for row in self.history)
        return [dict(zip(self.columns, row, strict=True)) for row in figures]

    def restore(self, run: Run) -> None:
        """Gives a run these steps and this history. Its own columns stay."""
        history, run.steps = run._history, self.steps
        history.episodes, history.names = (
            self.episodes,
            [*dict.fromkeys([*self.columns, *history.names])],
        )
        history.rows = [{x: row.get(x, math.nan) for x in history.names} for row in self.rows()]


class Store(Protocol):
    """A part of a run with a file of its own in a checkpoint."""

    def save(self, file: Path) -> None:
        """Writes what a resumed run needs."""

    def restore(self, file: Path, format_version: int) -> None:
        """Reads what `save` wrote, once the weights and the env's statistics are back."""


@dataclass(frozen=True, eq=False)
class Checkpoints:
    """Saves the weights, the history, and each store in the file of its name."""

    every: tuple[int, ...]
    stores: Mapping[str, Store]
    folder: RunFolder | None

    def call(self, run: Run) -> None:
        """Writes a checkpoint, and then removes the one that it succeeds."""
        require_finite_weights(run.agent)
        if self.folder is None:
            return
        earlier, path = self.folder.latest_checkpoint(), self.folder.checkpoints / str(run.steps)
        if earlier == path:
            return
        history = run._history
        progress = Progress(
            format_version=FORMAT_VERSION,
            steps=run.steps,
            episodes=history.episodes,
            sequence_length=run.agent.train_sequence_length,
            columns=tuple(history.names),
            history=[[x if math.isfinite(x) else None for x in r.values()] for r in history.rows],
        )
        with write_folder(path, "the checkpoint") as draft:
            write_weights(run, draft)
            for name, store in self.stores.items():
                store.save(draft / name)
            write_json(draft / PROGRESS, {**vars(progress), "checksum": progress.checksum}, "its")
        if earlier:
            remove_folder(earlier, CHECKPOINT)

    def restore(self, run: Run, path: Path) -> None:
        """Reads a checkpoint, or raises a ValueError that names the file."""
        progress = Progress.load(path)
        progress.restore(run)
        Weights.read(path).restore(run)
        length, found = progress.sequence_length, run.agent.train_sequence_length
        if length not in (None, found):
            raise ValueError(
                f"folder: {path} is whole, but its agent learnt from {length} steps in a row, and "
                f"this call's from {found}, as with another n_step_update. {OTHER_AGENT}"
            )
        fix = RESTORE if length else f"{RESTORE} Or it is of another agent. {OTHER_AGENT}"
        for name, store in self.stores.items():
            with reading(path / name, fix):
                store.restore(path / name, progress.format_version)
