"""Judging the policy as the run goes on."""

from dataclasses import dataclass

from ..._agents import AdaptedEnvironment, Evaluation, evaluate
from ..._spaces.errors import warn
from ..envs import seed_if_possible
from ..history import OF_GAMES
from ..infos import evaluated
from ..policies import ArrayPolicy, AsPyPolicy
from ..run import Run, derived_seed
from ..steps import TrainingError
from ..updater import require_finite_weights
from .best import BestPolicy, Score
from .logs import Logs

_LONGEST_PLAYED = 10_000  # an early policy often goes round in circles, and is played many times


@dataclass(frozen=True, eq=False)
class Evaluations:
    """Plays the greedy policy, fills in the last row's score, and keeps the best policy."""

    every: tuple[int, ...]
    env: AdaptedEnvironment
    policy: ArrayPolicy
    logs: Logs
    best: BestPolicy | None

    def call(self, run: Run) -> None:
        require_finite_weights(run.agent)
        score, result = self._played(run)
        if not score.is_cut:
            figures = {"eval_return": score.value, **evaluated(result.info)}
            if result.wins is not None:
                ends = result.wins, result.draws, result.losses
                figures |= {name: float(x or 0) for name, x in zip(OF_GAMES, ends, strict=True)}
            run._history.rows[-1] |= figures
            self.logs.write({"steps": run.steps, **figures})
        if self.best:
            self.best.offer(run, score)

    def play(self, run: Run) -> Score:
        """Scores episodes that start from the same seeds each time."""
        return self._played(run)[0]

    def _played(self, run: Run) -> tuple[Score, Evaluation]:
        settings, limit = run._settings, run._episode_limit(_LONGEST_PLAYED)
        self.policy.refresh()
        policy = AsPyPolicy(self.policy, run.policy)
        try:
            seed = seed_if_possible(self.env, derived_seed(run.seed, "evaluation"))
            episodes, keys = settings.eval_episodes, settings.log_info
            result = evaluate(policy, self.env, episodes, seed, cut_at=limit, optional_keys=keys)
        except Exception as error:
            raise TrainingError(f"an evaluation raised {type(error).__name__}: {error}") from error
        if is_cut := bool(result._cut) and not settings.eval_max_steps:
            warn(
                f"train: an evaluation's episode had not ended after {limit:,} steps, so its "
                "eval_return is NaN. Pass max_episode_steps, or the setting eval_max_steps."
            )
        return Score(run.steps, float(result.returns.mean()), is_cut), result
