"""The training loop, which only alternates the parts of a run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from .experience import Experience
from .hooks import Hook
from .run import Run
from .updater import Updater


class Feed(Protocol):
    """What a run's steps are: an env's, or the updates on logged episodes."""

    def start(self) -> None:
        """Gets ready, once any checkpoint has been read."""

    def advance(self, run: Run, until: float) -> int:
        """Adds to the run's steps, towards `until`. Gives how many updates are now due."""

    def finish(self) -> int:
        """Gives how many updates are due on what is left at the run's end."""

    def refresh(self) -> None:
        """Takes in the agent's weights, which have changed."""


@dataclass(frozen=True)
class Loop:
    """Takes steps, makes the updates that are due, and calls the hooks that are."""

    run: Run
    feed: Feed
    experience: Experience
    updater: Updater
    before_updates: Callable[[int], object] = lambda steps: None

    def train(self, total: int, hooks: Sequence[Hook]) -> None:
        """Trains up to `total` steps, or until a hook stops it. Each hook sees the end."""
        run = self.run
        called_at = dict.fromkeys(hooks, run.steps)
        self.feed.start()
        while True:
            due = {hook: _next_call(hook, run.steps) for hook in hooks}
            pause = min([total, *due.values()])
            while run.steps < pause:
                self._update(self.feed.advance(run, pause))
            if run.steps >= total:
                self._update(self.feed.finish())
                break
            if not all(self._call(hook, called_at) for hook in hooks if due[hook] <= run.steps):
                break
        for hook in hooks:
            self._call(hook, called_at)

    def _call(self, hook: Hook, called_at: dict[Hook, int]) -> bool:
        """Calls a hook at most once for a step, and gives whether the run may go on."""
        is_new, called_at[hook] = called_at[hook] < self.run.steps, self.run.steps
        answer = hook.call(self.run) if is_new else None
        return answer is None or bool(answer)

    def _update(self, due: int) -> None:
        if not due:
            return
        self.before_updates(self.run.steps)
        most = self.experience.shape.updates
        for left in range(due, 0, -most):
            losses, errors = self.updater.update(self.experience.sample(min(left, most)))
            self.run._history.losses += losses
            if errors is not None:
                self.experience.report(errors)
        self.run._parts.updates += due
        self.feed.refresh()


def _next_call(hook: Hook, steps: int) -> float:
    return min(((steps // every + 1) * every for every in hook.every if every), default=math.inf)
