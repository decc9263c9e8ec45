"""One call's work on a run: joining the parts, resuming, and ending well on a fault or Ctrl-C."""

from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import numpy as np

from .._agents import RawObservations
from . import figures
from .actor import Actor
from .algorithms import PPO, OffPolicy, QLearning, Watcher
from .algorithms.base import MOST_COUNTED
from .algorithms.parts import Parts
from .experience import Experience, Replay, Rollout
from .exploration import LONGEST, Noise
from .folder import NEW_FOLDER, Record, RunFolder
from .hooks import BestPolicy, Callback, Checkpoints, Evaluations, Hook, Logging, Logs, ProgressBar
from .infos import InfoWatcher
from .loop import Loop
from .player import on_arrays
from .run import Run, RunCallback, derived_seed
from .schedule import Schedule
from .spaces import Spaces
from .steps import TrainingError
from .updater import Updater


class Session:
    """Takes a run from its folder's checkpoint, or from nothing, to `total` steps.

    Making one reads and checks all of the folder, and changes nothing in it.
    """

    def __init__(
        self, run: Run, parts: Parts, folder: RunFolder | None, record: Record | None, span: range
    ) -> None:
        """The learning rate falls over `span`, which ends at the total."""
        self._parts, total = parts, span.stop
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
        run.steps = int(self._start.name) if self._start else 0
        self._random = np.random.default_rng(derived_seed(run.seed, "training", run.steps))
        self._loop = _loop(run, parts, self._random, span)
        self._infos = InfoWatcher(run.env, parts.settings.log_info, run._history)
        if parts.settings.log_info:
            self._loop = replace(self._loop, watchers=[*self._loop.watchers, self._infos])
        every = (parts.settings.checkpoint_every,)
        self._checkpoints = Checkpoints(every, self._loop.experience, folder)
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
        return {**found, "epsilon": self._loop.random_share(self._run.steps)}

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
            policy = on_arrays(run.policy, self._parts, env.batch_size, self._random, None)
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


def _loop(run: Run, parts: Parts, random: np.random.Generator, span: range) -> Loop:
    agent, lanes, settings, total = run.agent, run.env.batch_size, parts.settings, span.stop
    is_plain = parts.is_first_format
    noise = Noise(random, lanes, lasts=not is_plain)
    stock = agent.collect_policy if parts.is_own else settings.collect_policy(agent)
    # Replay outlives the statistics of the moment, so it keeps observations raw.
    is_raw = isinstance(settings, OffPolicy) and run.env._stream.moments
    raw = RawObservations(run.env) if is_raw else None
    actor = Actor(
        run.env,
        on_arrays(stock, parts, lanes, random, noise),
        random,
        longest_repeat=1 if is_plain else LONGEST,
        checks_mask=parts.is_own,
        raw=raw,
    )
    experience: Experience
    if isinstance(settings, OffPolicy):
        experience = Replay(agent, lanes, settings, random, total, parts.returns, raw)
    else:
        assert isinstance(settings, PPO)
        experience = Rollout(agent, lanes, settings, random, total - run.steps, parts.returns)
    span = range(total, total) if is_plain else span
    schedule = Schedule(parts.rate, settings.learning_rate, run.steps, span)
    updater = Updater(agent, experience.shape, random, settings.xla, parts.starts)
    watchers: list[Watcher] = [parts.returns, *settings.watchers(agent, parts, noise)]

    def share(steps: int) -> float:
        # A trained policy fills the replay table itself, and explores as at a long run's end.
        return settings.random_share(parts.is_own, MOST_COUNTED if parts.is_pretrained else steps)

    return Loop(run, actor, experience, updater, watchers, share, schedule)
