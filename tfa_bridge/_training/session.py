"""One call's work on a run: joining the parts, resuming, and ending well on a fault or Ctrl-C."""

from contextlib import ExitStack, closing, suppress

import numpy as np

from .._agents import RawObservations
from .actor import Actor, CompiledPolicy
from .algorithms import PPO, OffPolicy
from .algorithms.parts import Parts
from .experience import Experience, Replay, Rollout
from .folder import NEW_FOLDER, RunFolder
from .hooks import BestPolicy, Callback, Checkpoints, Evaluations, Hook, Logging, Logs, ProgressBar
from .loop import Loop
from .run import Run, RunCallback, derived_seed
from .steps import TrainingError
from .updater import Updater


class Session:
    """Takes a run from its folder's checkpoint, or from nothing, to `total` steps.

    Making one reads and checks all of the folder, and changes nothing in it.
    """

    def __init__(self, run: Run, parts: Parts, folder: RunFolder | None, total: int) -> None:
        self._run, self._settings, self._folder, self._total = run, parts.settings, folder, total
        self._start = folder.latest_checkpoint() if folder else None
        self._logs = Logs(folder.logs if folder else None)
        self._best = BestPolicy(folder) if folder else None
        if folder and not self._start and (self._logs.earlier or folder.best_weights.exists()):
            raise ValueError(
                f"folder: the run has been trained, but {folder.checkpoints} holds no checkpoint. "
                f"Restore it, or {NEW_FOLDER}."
            )
        run.steps = int(self._start.name) if self._start else 0
        self._random = np.random.default_rng(derived_seed(run.seed, "training", run.steps))
        self._loop = _loop(run, parts, self._random, total)
        every = (parts.settings.checkpoint_every,)
        self._checkpoints = Checkpoints(every, self._loop.experience, folder)
        if self._start and self._best:
            self._best.load(run)  # only to find any damage
            self._checkpoints.restore(run, self._start)
        if run.steps < total:
            self._loop.experience.require_updates(run.steps)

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
            policy = CompiledPolicy(run.policy, env.batch_size, self._random, settings.xla)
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
        hooks: list[Hook | None] = [Logging(rows, bar, self._logs), evaluations, own]
        try:
            self._loop.train(self._total, [*filter(None, hooks), self._checkpoints])
        except KeyboardInterrupt as interrupt:
            with suppress(TrainingError):
                self._checkpoints.call(run)
            vars(interrupt)["run"] = run
            raise


def _loop(run: Run, parts: Parts, random: np.random.Generator, total: int) -> Loop:
    agent, lanes, settings = run.agent, run.env.batch_size, parts.settings
    policy = CompiledPolicy(agent.collect_policy, lanes, random, settings.xla)
    # Replay outlives the statistics of the moment, so it keeps observations raw.
    is_raw = isinstance(settings, OffPolicy) and run.env._stream.moments
    raw = RawObservations(run.env) if is_raw else None
    actor = Actor(run.env, policy, random, parts.is_own and bool(parts.splitter), raw)
    experience: Experience
    if isinstance(settings, OffPolicy):
        experience = Replay(agent, lanes, settings, random, total, raw)
    else:
        assert isinstance(settings, PPO)
        experience = Rollout(agent, lanes, settings, random, total - run.steps)
    # Where a step has at most one update, that also decides the next action, to save a call.
    also_acts = isinstance(settings, OffPolicy) and lanes <= settings.train_every
    updater = Updater(agent, experience.shape, random, settings.xla, actor if also_acts else None)
    watchers = settings.watchers(agent, parts)
    return Loop(run, actor, experience, updater, watchers, settings.random_steps(parts))
