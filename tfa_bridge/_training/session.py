"""One call's work on a run: joining the parts, resuming, and ending well on a fault or Ctrl-C."""

from contextlib import closing, suppress

import numpy as np

from .._agents import AdaptedEnvironment
from .._envs.validation import seed_env
from .actor import Actor, CompiledPolicy
from .algorithms import PPO, OffPolicy
from .algorithms.parts import Parts
from .experience import Experience, Replay, Rollout
from .folder import RunFolder
from .hooks import Callback, Checkpoints, Evaluations, Hook, Logging, ProgressBar
from .logs import Logs
from .loop import Loop
from .run import Run, RunCallback, derived_seed
from .steps import TrainingError
from .updater import Updater


class Session:
    """Takes a run from its folder's checkpoint, or from nothing, to `total` steps."""

    def __init__(
        self,
        run: Run,
        parts: Parts,
        folder: RunFolder | None,
        judge: AdaptedEnvironment | None,
        total: int,
    ) -> None:
        self._run, self._folder, self._judge, self._total = run, folder, judge, total
        self._settings = settings = parts.settings
        checkpoint = folder.latest_checkpoint() if folder else None
        run.steps = int(checkpoint.name) if checkpoint else 0
        random = np.random.default_rng(derived_seed(run.seed, "training", run.steps))
        self._loop = _loop(run, parts, random, total)
        self._greedy = judge and CompiledPolicy(run.policy, judge.batch_size, random, settings.xla)
        self._checkpoints = Checkpoints((settings.checkpoint_every,), self._loop.experience, folder)
        if checkpoint:
            self._checkpoints.restore(run, checkpoint)

    def train(self, callback: RunCallback | None, progress: bool) -> None:
        """Trains, and saves at the end and at Ctrl-C. A fault leaves the last checkpoint alone."""
        run, folder, settings = self._run, self._folder, self._settings
        bar = ProgressBar(run.steps, self._total, progress)
        with bar, closing(Logs(folder.logs if folder else None)) as logs:
            rows = settings.log_every, settings.eval_every
            hooks: list[Hook] = [Logging(rows, bar, logs.write)]
            if self._judge and self._greedy:
                every = (settings.eval_every,)
                hooks.append(Evaluations(every, self._judge, self._greedy, logs.write, folder))
            hooks += [Callback(rows, callback)] if callback else []
            try:
                seed_env(run.env, derived_seed(run.seed, "envs", run.steps))
                self._loop.train(self._total, [*hooks, self._checkpoints])
            except KeyboardInterrupt as interrupt:
                with suppress(TrainingError):
                    self._checkpoints.call(run)
                vars(interrupt)["run"] = run
                raise
            except TrainingError as error:
                kept = folder.latest_checkpoint() if folder else None
                note = f" The checkpoint of step {int(kept.name):,} is kept." if kept else ""
                message = f"train stopped at step {run.steps:,}: {error}{note}"
                raise RuntimeError(message) from error.__cause__


def _loop(run: Run, parts: Parts, random: np.random.Generator, total: int) -> Loop:
    agent, lanes, settings = run.agent, run.env.batch_size, parts.settings
    policy = CompiledPolicy(agent.collect_policy, lanes, random, settings.xla)
    actor = Actor(run.env, policy, random, checks_mask=parts.is_own and bool(parts.splitter))
    experience: Experience
    if isinstance(settings, OffPolicy):
        experience = Replay(agent, lanes, settings, random, total)
    else:
        assert isinstance(settings, PPO)
        experience = Rollout(agent, lanes, settings, random)
    # Where a step has at most one update, that also decides the next action, to save a call.
    also_acts = isinstance(settings, OffPolicy) and lanes <= settings.train_every
    updater = Updater(agent, experience.shape, random, settings.xla, actor if also_acts else None)
    watchers = settings.watchers(agent, parts)
    return Loop(run, actor, experience, updater, watchers, settings.random_steps(parts))
