"""A run's learning curve, and the figures that its next row will sum up."""

import math

import numpy as np

from .._sources.results import LAST
from .steps import Step

COLUMNS = ("steps", "episodes", "return", "length", "loss", "eval_return")
OF_GAMES = ("eval_wins", "eval_draws", "eval_losses")
_LOST = "lost_episodes"


class History:
    """Rows of figures, each with a value for every one of `names`.

    Attributes:
        names: `COLUMNS`, and after them those that this run adds.
        episodes: How many have ended in all.
        losses: Those of the updates since the last row.
    """

    def __init__(self, lanes: int) -> None:
        self.names = list(COLUMNS)
        self.rows: list[dict[str, float]] = []
        self.episodes = 0
        self.losses: list[float] = []
        self._returns, self._lengths = np.zeros(lanes), np.zeros(lanes, np.int64)
        self._ended: list[tuple[float, int]] = []
        self._lost = 0

    def count(self, step: Step) -> int:
        """Adds a step to each lane's episode, and gives how many lanes took one."""
        valid = step.valid
        self._returns += step.reward * valid
        self._lengths += valid
        for lane in (valid & (step.next_step_type == LAST)).nonzero()[0].tolist():
            self._ended.append((self._returns[lane], self._lengths[lane]))
            self._returns[lane] = self._lengths[lane] = 0
            self.episodes += 1
        return int(np.count_nonzero(valid))

    def lose(self, lanes: np.ndarray) -> None:
        """Drops the episodes that these lanes were in. The first such loss adds a column."""
        self._lost += int(np.count_nonzero(self._lengths[lanes]))
        self._returns[lanes] = self._lengths[lanes] = 0
        if _LOST not in self.names:
            self.names.append(_LOST)
            self.rows = [{**row, _LOST: 0.0} for row in self.rows]

    def add_row(self, steps: int, **others: float) -> dict[str, float]:
        """Sums up what has happened since the last row."""
        mean_return, length = np.mean(self._ended, axis=0) if self._ended else [math.nan] * 2
        loss = np.mean(self.losses) if self.losses else math.nan
        figures = dict(
            zip(COLUMNS, (steps, self.episodes, mean_return, length, loss), strict=False)
        )
        others[_LOST] = self._lost
        self.rows.append({x: float((figures | others).get(x, math.nan)) for x in self.names})
        self._ended, self.losses, self._lost = [], [], 0
        return self.rows[-1]

    def columns(self) -> dict[str, np.ndarray]:
        """Gives an array for each column."""
        return {
            name: np.array([row[name] for row in self.rows], int if name in COLUMNS[:2] else float)
            for name in self.names
        }
