"""The training loop, which only alternates the parts of a run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .actor import Actor
from .algorithms import Watcher
from .experience import Experience
from .hooks import Hook
from .run import Run
from .updater import Updater


@dataclass(frozen=True)
class Loop:
    """Acts, keeps the step, makes the updates that are due, and calls the hooks that are."""

    run: Run
    actor: Actor
    experience: Experience
    updater: Updater
    watchers: Sequence[Watcher] = ()
    random_share: Callable[[int], float] = lambda steps: 0  # of the actions, after so many steps
    before_updates: Callable[[int], object] = lambda steps: None

    def train(self, total: int, hooks: Sequence[Hook]) -> None:
        """Trains up to `total` steps, or until a hook stops it. Each hook sees the end."""
        run, history = self.run, self.run._history
        called_at = dict.fromkeys(hooks, run.steps)
        self.actor.policy.refresh()
        self.actor.reset()
        while True:
            due = {hook: _next_call(hook, run.steps) for hook in hooks}
            pause = min([total, *due.values()])
            while run.steps < pause:
                step = self.actor.step(self.random_share(run.steps))
                run.steps += history.count(step)
                for watch in self.watchers:
                    watch(step, run.steps)
                self._update(self.experience.add(step, run.steps))
            if run.steps >= total:
                self._update(self.experience.finish(self.actor.peek()))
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
        self.actor.policy.refresh()


def _next_call(hook: Hook, steps: int) -> float:
    return min(((steps // every + 1) * every for every in hook.every if every), default=math.inf)
