"""A run's steps as updates on logged episodes, with no env to act in."""

from dataclasses import dataclass

import numpy as np

from .experience import Logged
from .logged import Episodes
from .run import Run


@dataclass(frozen=True)
class Study:
    """Counts each update as a step."""

    experience: Logged

    def start(self) -> None:
        return

    def advance(self, run: Run, until: float) -> int:
        due = int(min(self.experience.shape.updates, until - run.steps))
        run.steps += due
        return due

    def finish(self) -> int:
        return 0

    def refresh(self) -> None:
        return


def study_of(run: Run, episodes: Episodes, random: np.random.Generator) -> Study:
    """Fits the scales of observations and returns to the data, unless the run has some already."""
    returns, columns = run._parts.returns, episodes.columns
    if not any(count for count, *_ in run.env._stream.totals):
        episodes.add_to_statistics()
    returns.fit(columns.reward[0], columns.starts)
    return Study(Logged(run.agent, episodes, run._settings.batch_size, random, returns))
