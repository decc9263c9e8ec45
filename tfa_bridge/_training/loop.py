"""The training loop: collect, learn, and now and then record, evaluate and save."""

import json
import math
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import tqdm

import tensorflow as tf
from tf_agents.agents import PPOAgent

from .._agents.adapted import AdaptedEnvironment
from .._envs.validation import seed_env
from .._front import evaluate
from .._spaces.errors import warn
from .collector import Collector, FlatPolicy, TrainingError
from .folder import RunFolder, write_json
from .learners import Learner, ReplayLearner, RolloutLearner
from .run import COLUMNS, Run, derived_seed

Callback = Callable[[Run], object]
_EPSILON_EVERY = 50  # steps; setting a variable costs as much as a step does
_PROGRESS, _WEIGHTS = "progress.json", "weights"


class _Bar(tqdm.tqdm):
    """Without tqdm's thread, and without its lock, which would fix the process's start method."""

    monitor_interval = 0
    _lock = threading.RLock()


class Loop:
    """Trains one run up to a number of steps."""

    def __init__(
        self,
        run: Run,
        judge: AdaptedEnvironment | None,
        epsilon: tf.Variable,
        folder: RunFolder | None,
        checks_mask: bool,
    ) -> None:
        self._run, self._judge, self._epsilon, self._folder = run, judge, epsilon, folder
        self._checkpoint = folder.latest_checkpoint() if folder else None
        run.steps = int(self._checkpoint.name) if self._checkpoint else 0
        random = np.random.default_rng(derived_seed(run.seed, "training", run.steps))
        agent, lanes, settings = run.agent, run.env.batch_size, run.settings
        policy = FlatPolicy(agent.collect_policy, lanes, random, settings["xla"])
        self._collector = Collector(run.env, policy, random, settings["gamma"], checks_mask)
        self._learner: Learner = (
            RolloutLearner(agent, lanes, settings, random)
            if isinstance(agent, PPOAgent)
            else ReplayLearner(agent, lanes, settings, random, self._collector)
        )
        self._greedy = judge and FlatPolicy(run.policy, judge.batch_size, random, settings["xla"])
        self._calls = [policy.call, *self._learner.calls]
        self._state = tf.train.Checkpoint(agent=agent, env=run.env)
        self._best: float | None = None
        self._losses: list[float] = []
        self._episodes, self._has_warned = 0, False
        self._writer: tf.summary.SummaryWriter | None = None
        if self._checkpoint:
            self._restore(self._checkpoint)

    def train(self, total: int, callback: Callback | None, progress: bool) -> None:
        """Trains, and saves at the end and at Ctrl-C. A fault leaves the last checkpoint alone."""
        run = self._run
        if run.steps >= total:
            return
        with ExitStack() as closer:
            # A log file gets a line now and then, and a screen or a notebook a bar that moves.
            is_live = sys.stderr.isatty() or "ipykernel" in sys.modules
            bar = _Bar(
                total=total,
                initial=run.steps,
                unit=" steps",
                unit_scale=True,
                mininterval=0.2 if is_live else 30,
                miniters=1,
                disable=not progress,
            )
            closer.enter_context(bar)
            if self._folder:
                self._writer = tf.summary.create_file_writer(str(self._folder.logs))
                closer.callback(self._writer.close)
            try:
                seed_env(run.env, derived_seed(run.seed, "envs", run.steps))
                self._train(total, callback, bar)
                self._save()
            except KeyboardInterrupt as interrupt:
                with suppress(TrainingError):
                    self._save()
                vars(interrupt)["run"] = run
                raise
            except TrainingError as error:
                kept = self._folder.latest_checkpoint() if self._folder else None
                note = f" The checkpoint of step {int(kept.name):,} is kept." if kept else ""
                raise RuntimeError(f"train stopped at step {run.steps:,}: {error}{note}") from (
                    error.__cause__
                )

    def _train(self, total: int, callback: Callback | None, bar: _Bar) -> None:
        run, settings = self._run, self._run.settings
        logs, evaluations, saves, decays = (
            _Timer(settings["log_every"], run.steps),
            _Timer(settings["eval_every"] or math.inf, run.steps),
            _Timer(settings["checkpoint_every"], run.steps),
            _Timer(_EPSILON_EVERY, -1),
        )
        # DQN's first steps are random through epsilon, which obeys a mask.
        random_steps = 0 if "epsilon" in settings else settings.get("learning_starts", 0)
        while True:
            if "epsilon" in settings and decays.is_due(run.steps):
                done = (run.steps - settings["learning_starts"]) / settings["exploration_steps"]
                self._epsilon.assign(np.interp(done, (0, 1), (1, settings["epsilon"])))
            row, count = self._collector.step(at_random=run.steps < random_steps)
            run.steps += count
            self._learn(self._learner.add, row, run.steps, total)
            if is_over := run.steps >= total:
                self._learn(self._learner.finish, self._collector.last_row())
            evaluates = evaluations.is_due(run.steps) or is_over
            is_saving = saves.is_due(run.steps)
            if logs.is_due(run.steps) or evaluates:
                self._record(self._evaluate() if evaluates else math.nan, bar)
                answer = callback(run) if callback else None
                if is_over or (answer is not None and not answer):
                    break
            if is_saving:
                self._save()
        if not is_over and not evaluates and not math.isnan(score := self._evaluate()):
            run._rows[-1][-1] = score

    def _learn(self, method: Callable[..., list[float]], *arguments: object) -> None:
        try:
            losses = method(*arguments)
        except tf.errors.InvalidArgumentError as error:
            if "inf or nan" not in error.message.lower():  # the agent's own check, without XLA
                raise
            losses = [math.nan]
        if losses:
            self._losses += losses
            if not math.isfinite(total := sum(losses)):
                raise TrainingError(_not_finite(f"the loss is {total}"))

    def _evaluate(self) -> float:
        if self._judge is None:
            return math.nan
        run, folder = self._run, self._folder
        self._require_finite_weights()
        try:
            episodes, seed = run.settings["eval_episodes"], derived_seed(run.seed, "evaluation")
            result = evaluate(self._greedy, self._judge, episodes, seed=seed)
            if self._best is None and folder and (steps := folder.best_steps()) is not None:
                # An earlier call's best plays again, since the env may have changed.
                earlier = evaluate(folder.policy, self._judge, episodes, seed=seed)
                self._best = float(earlier.returns.mean())
                folder.write_best(steps, self._best)
        except Exception as error:
            raise TrainingError(f"an evaluation raised {type(error).__name__}: {error}") from error
        run._warn_if_cut(result)
        score = float(result.returns.mean())
        if folder and (self._best is None or score >= self._best):  # a tie goes to more training
            run.export(folder.policy)
            folder.write_best(run.steps, score)
            self._best = score
        return score

    def _record(self, eval_return: float, bar: _Bar) -> None:
        run, episodes = self._run, self._collector.episodes
        self._episodes += len(episodes)
        mean_return, length, _ = np.mean(episodes, axis=0) if episodes else [math.nan] * 3
        loss = np.mean(self._losses) if self._losses else math.nan
        row = [run.steps, self._episodes, mean_return, length, loss, eval_return]
        run._rows.append([float(value) for value in row])
        self._warn_once(episodes)
        if episodes:
            bar.set_postfix({"return": f"{mean_return:.5g}"}, refresh=False)
        bar.update(min(run.steps, bar.total) - bar.n)
        episodes.clear()
        self._losses.clear()
        if self._writer is not None:
            with self._writer.as_default(run.steps), tf.summary.record_if(True):
                for name, value in zip(COLUMNS[1:], row[1:], strict=True):
                    if not math.isnan(value):
                        tf.summary.scalar(name, value)
            self._writer.flush()

    def _warn_once(self, episodes: list[tuple[float, int, float]]) -> None:
        settings = self._run.settings
        for call in self._calls:
            if call.xla_error is not None:
                name, call.xla_error = type(call.xla_error).__name__, None
                warn(
                    f"train: XLA cannot compile a part of this agent ({name}), so that part runs "
                    "more slowly. The setting xla=False skips the attempt."
                )
        low, high = settings.get("min_return", -math.inf), settings.get("max_return", math.inf)
        outside = [value for *_, value in episodes if not low <= value <= high]
        if outside and not self._has_warned:
            self._has_warned = True
            warn(
                f"train: an episode's discounted return was {outside[0]:.5g}, and C51 can only "
                f"tell apart those from {low:g} to {high:g}. Set min_return and max_return."
            )

    def _require_finite_weights(self) -> None:
        for variable in self._run.agent.trainable_variables:
            if not np.isfinite(variable.numpy()).all():
                raise TrainingError(_not_finite(f"the weights {variable.name} are not finite"))

    def _save(self) -> None:
        def write(folder: Path) -> None:
            self._state.write(str(folder / _WEIGHTS))
            self._learner.save(folder)
            rows = [[None if math.isnan(x) else x for x in row] for row in self._run._rows]
            episodes = self._episodes + len(self._collector.episodes)
            write_json(folder / _PROGRESS, {"episodes": episodes, "history": rows})

        self._require_finite_weights()
        if self._folder and self._run.steps:
            self._folder.write_checkpoint(self._run.steps, write)

    def _restore(self, folder: Path) -> None:
        try:
            self._state.read(
                str(folder / _WEIGHTS)
            ).assert_existing_objects_matched().expect_partial()
            self._learner.restore(folder)
            progress = json.loads((folder / _PROGRESS).read_bytes())
            self._episodes = progress["episodes"]
            self._run._rows[:] = np.array(progress["history"], np.float64).tolist()
        except MemoryError:
            raise
        except Exception as error:
            raise ValueError(
                f"folder: the checkpoint {folder} is damaged, or is of other networks "
                f"({type(error).__name__}: {str(error)[:200]}). Pass the same networks to resume "
                "it, or give this run a folder of its own."
            ) from error


class _Timer:
    """Is due each time that the steps pass a multiple of `every`."""

    def __init__(self, every: float, steps: int) -> None:
        self._every, self._next = every, (steps // every + 1) * every

    def is_due(self, steps: int) -> bool:
        if is_due := steps >= self._next:
            self._next = (steps // self._every + 1) * self._every
        return is_due


def _not_finite(what: str) -> str:
    return (
        f"{what}. Lower the learning_rate, scale large rewards down, or pass normalize=True for "
        "large observations."
    )
