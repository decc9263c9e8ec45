"""One call's work on a run: joining the parts, resuming, and ending well on a fault or Ctrl-C."""

from contextlib import ExitStack, closing, suppress

import numpy as np

from . import figures
from .algorithms import QLearning, Watcher
from .collector import collector_for
from .experience import Experience
from .folder import NEW_FOLDER, POOL, REPLAY, Record, RunFolder
from .history import OF_GAMES
from .hooks import (
    BestPolicy,
    Callback,
    Checkpoints,
    Evaluations,
    Hook,
    Logging,
    Logs,
    ProgressBar,
    Store,
)
from .infos import InfoWatcher
from .logged import Episodes
from .loop import Feed, Loop
from .pool import Pool
from .run import Run, RunCallback, derived_seed
from .schedule import Schedule
from .spaces import Spaces
from .steps import TrainingError
from .study import study_of
from .updater import Updater


class Session:
    """Takes a run from its folder's checkpoint, or from nothing, to `total` steps.

    Making one reads and checks all of the folder, and changes nothing in it.
    """

    def __init__(
        self,
        run: Run,
        folder: RunFolder | None,
        record: Record | None,
        span: range,
        pool: Pool | None = None,
        episodes: Episodes | None = None,
    ) -> None:
        """The learning rate falls over `span`, which ends at the total."""
        parts, total = run._parts, span.stop
        self._parts = parts
        self._run, self._settings, self._folder, self._total = run, parts.settings, folder, total
        self._start = folder.latest_checkpoint() if folder else None
        self._record, self._span = record, span
        self._logs = Logs(folder.logs if folder else None, record.calls if record else ())
        self._best = BestPolicy(folder, record.reach if record else None) if folder else None
        is_logged = self._logs.has_history(parts.is_first_format)
        if folder and not self._start and (is_logged or folder.best_weights.exists()):
            raise ValueError(
                f"folder: the run has been trained, but {folder.checkpoints} holds no checkpoint. "
                f"Restore it, or {NEW_FOLDER}."
            )
        has_epsilon = isinstance(parts.settings, QLearning) and not parts.is_own
        run._history.names += [*figures.names(run.agent), *["epsilon"] * has_epsilon]
        run._history.names += OF_GAMES * run._judges().facts.has_turns
        run.steps = int(self._start.name) if self._start else 0
        self._random = np.random.default_rng(derived_seed(run.seed, "training", run.steps))
        self._infos = InfoWatcher(run.env, parts.settings.log_info, run._history)
        watchers: list[Watcher] = [self._infos] if parts.settings.log_info else []
        feed = (
            study_of(run, episodes, self._random)
            if episodes
            else collector_for(run, self._random, total, watchers, pool)
        )
        self._loop = _loop(run, feed, feed.experience, self._random, span)
        stores: dict[str, Store] = {REPLAY: feed.experience, **({POOL: pool} if pool else {})}
        self._checkpoints = Checkpoints((parts.settings.checkpoint_every,), stores, folder)
        if self._start and self._best:
            self._best.load(run)  # only to find any damage
            self._checkpoints.restore(run, self._start)
        if run.steps < total:
            self._loop.experience.require_updates(run.steps)

    def fields(self) -> dict[str, object]:
        """Gives the entries of the run's record that follow from this call's course."""
        lanes, earlier = self._run.env.batch_size, self._record.reach if self._record else 0
        return {
            **{"settings": self._settings.as_dict(), "lanes": lanes, "calls": self._logs.calls},
            **{"start": self._span.start, "steps": self._total},
            "spaces": Spaces.of(self._run.env).stored(),
            "reach": None if earlier is None else max(earlier, self._total + lanes),
        }

    def _figures(self) -> dict[str, float]:
        found, factor = self._loop.updater.figures(), self._parts.returns.factor
        found = {k: x / factor if k in figures.IN_REWARD_UNITS else x for k, x in found.items()}
        found |= self._infos.figures()
        return {**found, "epsilon": self._parts.random_share(self._run.steps)}

    def train(self, callback: RunCallback | None, progress: bool) -> None:
        """Trains, and saves at the end and at Ctrl-C. A fault leaves the last checkpoint alone."""
        try:
            with ExitStack() as closer:
                evaluations = self._resume_evaluations(closer)
                if self._run.steps < self._total:
                    self._train(evaluations, callback, progress, closer)
        except TrainingError as error:
            kept = self._folder and self._folder.latest_checkpoint()
            steps = int(kept.name) if kept else 0
            note = f" The checkpoint of step {steps:,} is kept." if steps else ""
            message = f"train stopped at step {self._run.steps:,}: {error}{note}"
            raise RuntimeError(message) from error.__cause__

    def _resume_evaluations(self, closer: ExitStack) -> Evaluations | None:
        run, settings, evaluations = self._run, self._settings, None
        if settings.eval_every and run.steps < self._total:
            env = run._new_env(settings.eval_episodes, closer)
            policy = self._parts.on_arrays(run.policy, env.batch_size, self._random, None)
            evaluations = Evaluations((settings.eval_every,), env, policy, self._logs, self._best)
        if self._best and self._start:
            self._best.resume(run, self._start, evaluations.play if evaluations else None)
        return evaluations

    def _train(
        self,
        evaluations: Evaluations | None,
        callback: RunCallback | None,
        progress: bool,
        closer: ExitStack,
    ) -> None:
        run, rows = self._run, (self._settings.log_every, self._settings.eval_every)
        self._checkpoints.call(run)  # from here on, a folder without one is damaged
        closer.enter_context(closing(self._logs)).open(run._history.rows)
        bar = closer.enter_context(ProgressBar(run.steps, self._total, progress))
        own = Callback(rows, callback) if callback else None
        hooks: list[Hook | None] = [Logging(rows, bar, self._logs, self._figures), evaluations, own]
        try:
            self._loop.train(self._total, [*filter(None, hooks), self._checkpoints])
        except KeyboardInterrupt as interrupt:
            with suppress(TrainingError):
                self._checkpoints.call(run)
            vars(interrupt)["run"] = run
            raise
        self._infos.require_seen()


def _loop(
    run: Run, feed: Feed, experience: Experience, random: np.random.Generator, span: range
) -> Loop:
    parts, settings = run._parts, run._settings
    span = range(span.stop, span.stop) if parts.is_first_format else span
    schedule = Schedule(parts.rate, settings.learning_rate, run.steps, span)
    updater = Updater(run.agent, experience.shape, random, settings.xla, parts.starts)
    return Loop(run, feed, experience, updater, schedule)
