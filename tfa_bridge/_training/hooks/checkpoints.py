"""Saving all that a run needs in order to resume."""

import math
from dataclasses import MISSING, dataclass
from pathlib import Path

from ..._files import remove_folder, write_folder
from ..._options import Options, option
from ..experience import Experience
from ..folder import (
    CHECKPOINT,
    FORMAT_VERSION,
    PROGRESS,
    REPLAY,
    RunFolder,
    read_json,
    reading,
    write_json,
)
from ..history import COLUMNS
from ..run import Run
from ..updater import require_finite_weights
from .weights import read_weights, write_weights


@dataclass(frozen=True, kw_only=True)
class _Progress(Options):
    format_version: int = option(1, "Of this checkpoint.", least=1, most=FORMAT_VERSION)
    episodes: int = option(MISSING, "How many have ended.", least=0)
    columns: tuple[str, ...] = option(COLUMNS, "The names of a row's figures.")
    history: list[list[float | None]] = option(MISSING, "The rows.")


@dataclass(frozen=True, eq=False)
class Checkpoints:
    """Saves the weights, the experience and the history."""

    every: tuple[int, ...]
    experience: Experience
    folder: RunFolder | None

    def call(self, run: Run) -> None:
        """Writes a checkpoint, and then removes the one that it succeeds."""
        require_finite_weights(run.agent)
        if self.folder is None:
            return
        earlier, path = self.folder.latest_checkpoint(), self.folder.checkpoints / str(run.steps)
        if earlier == path:
            return
        rows = [[x if math.isfinite(x) else None for x in r.values()] for r in run._history.rows]
        progress: dict[str, object] = {"format_version": FORMAT_VERSION, "steps": run.steps}
        progress |= {"columns": run._history.names, "history": rows}
        with write_folder(path, "the checkpoint") as draft:
            write_weights(run, draft)
            self.experience.save(draft / REPLAY)
            write_json(draft / PROGRESS, {**progress, "episodes": run._history.episodes}, "its")
        if earlier:
            remove_folder(earlier, CHECKPOINT)

    def restore(self, run: Run, path: Path) -> None:
        """Reads a checkpoint, or raises a ValueError that names the file."""
        with reading(path / PROGRESS):
            progress = _Progress.of(read_json(path / PROGRESS))
            figures = ([math.nan if x is None else x for x in row] for row in progress.history)
            rows = [dict(zip(progress.columns, row, strict=True)) for row in figures]
            steps = [row["steps"] for row in rows]
            if steps != sorted({each for each in steps if 0 < each <= run.steps}):
                raise ValueError(f"the steps of its history do not rise to at most {run.steps}")
        run._history.episodes = progress.episodes
        run._history.rows = [{x: row.get(x, math.nan) for x in run._history.names} for row in rows]
        read_weights(run, path)
        with reading(path / REPLAY):
            self.experience.restore(path / REPLAY, progress.format_version)
