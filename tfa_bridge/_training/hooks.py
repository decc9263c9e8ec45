"""What a run does now and then: record, evaluate, call the user's callback, and save."""

import json
import math
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import tqdm

import tensorflow as tf

from .._agents import AdaptedEnvironment, evaluate
from .actor import CompiledPolicy
from .experience import Experience
from .folder import RunFolder, write_json
from .history import COLUMNS
from .run import Run, RunCallback, derived_seed
from .steps import TrainingError
from .updater import require_finite_weights

_PROGRESS, _WEIGHTS = "progress.json", "weights"


class Hook(Protocol):
    """Is called when the steps pass a multiple of one of `every`, and at the run's end."""

    @property
    def every(self) -> tuple[int, ...]:
        """The intervals, in steps. One of 0 never comes."""

    def call(self, run: Run) -> object:
        """Does the hook's work. Returning False stops the run."""


@dataclass(frozen=True, eq=False)
class Callback:
    """The user's function."""

    every: tuple[int, ...]
    call: RunCallback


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


@dataclass(frozen=True, eq=False)
class Logging:
    """Adds a row to the history, and shows it in the progress bar and in TensorBoard."""

    every: tuple[int, ...]
    bar: ProgressBar
    log: Callable[[int, dict[str, float]], None]

    def call(self, run: Run) -> None:
        row = run._history.add_row(run.steps)
        if not math.isnan(row["return"]):
            self.bar.set_postfix({"return": f"{row['return']:.5g}"}, refresh=False)
        self.bar.update(min(run.steps, self.bar.total) - self.bar.n)
        self.log(run.steps, row)


@dataclass(eq=False)
class Evaluations:
    """Plays the greedy policy, fills in the last row's score, and exports the best policy."""

    every: tuple[int, ...]
    env: AdaptedEnvironment
    policy: CompiledPolicy
    log: Callable[[int, dict[str, float]], None]
    folder: RunFolder | None
    best: float | None = None

    def call(self, run: Run) -> None:
        require_finite_weights(run.agent)
        folder = self.folder
        try:
            episodes, seed = run.settings["eval_episodes"], derived_seed(run.seed, "evaluation")
            result = evaluate(self.policy, self.env, episodes, seed=seed)
            if self.best is None and folder and (steps := folder.best_steps()) is not None:
                # An earlier call's best plays again, since the env may have changed.
                earlier = evaluate(folder.policy, self.env, episodes, seed=seed)
                self.best = float(earlier.returns.mean())
                folder.write_best(steps, self.best)
        except Exception as error:
            raise TrainingError(f"an evaluation raised {type(error).__name__}: {error}") from error
        run._warn_if_cut(result)
        run._history.rows[-1]["eval_return"] = score = float(result.returns.mean())
        self.log(run.steps, {"eval_return": score})
        if folder and (self.best is None or score >= self.best):  # a tie goes to more training
            run.export(folder.policy)
            folder.write_best(run.steps, score)
            self.best = score


@dataclass(frozen=True, eq=False)
class Checkpoints:
    """Saves the weights, the experience and the history."""

    every: tuple[int, ...]
    experience: Experience
    folder: RunFolder | None

    def call(self, run: Run) -> None:
        def write(folder: Path) -> None:
            tf.train.Checkpoint(agent=run.agent, env=run.env).write(str(folder / _WEIGHTS))
            self.experience.save(folder)
            history = run._history
            rows = [[None if math.isnan(x) else x for x in row.values()] for row in history.rows]
            write_json(folder / _PROGRESS, {"episodes": history.episodes, "history": rows})

        require_finite_weights(run.agent)
        if self.folder and run.steps:
            self.folder.write_checkpoint(run.steps, write)

    def restore(self, run: Run, folder: Path) -> None:
        """Reads a checkpoint."""
        try:
            state = tf.train.Checkpoint(agent=run.agent, env=run.env)
            state.read(str(folder / _WEIGHTS)).assert_existing_objects_matched().expect_partial()
            self.experience.restore(folder)
            progress = json.loads((folder / _PROGRESS).read_bytes())
            run._history.episodes = progress["episodes"]
            rows = np.array(progress["history"], np.float64).tolist()
            run._history.rows = [dict(zip(COLUMNS, row, strict=True)) for row in rows]
        except MemoryError:
            raise
        except Exception as error:
            raise ValueError(
                f"folder: the checkpoint {folder} is damaged, or is of other networks "
                f"({type(error).__name__}: {str(error)[:200]}). Pass the same networks to resume "
                "it, or give this run a folder of its own."
            ) from error
