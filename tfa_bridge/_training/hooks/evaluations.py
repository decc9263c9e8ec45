"""Judging the policy as the run goes on."""

from dataclasses import dataclass

from ..._agents import AdaptedEnvironment, evaluate
from ..actor import CompiledPolicy
from ..run import Run, derived_seed
from ..steps import TrainingError
from ..updater import require_finite_weights
from .best import BestPolicy
from .logs import Logs


@dataclass(frozen=True, eq=False)
class Evaluations:
    """Plays the greedy policy, fills in the last row's score, and keeps the best policy."""

    every: tuple[int, ...]
    env: AdaptedEnvironment
    policy: CompiledPolicy
    logs: Logs
    best: BestPolicy | None

    def call(self, run: Run) -> None:
        require_finite_weights(run.agent)
        run._history.rows[-1]["eval_return"] = score = self.play(run)
        self.logs.write({"steps": run.steps, "eval_return": score})
        if self.best:
            self.best.offer(run, score)

    def play(self, run: Run) -> float:
        """Gives the mean return of episodes that start from the same seeds each time."""
        episodes, seed = run.settings["eval_episodes"], derived_seed(run.seed, "evaluation")
        try:
            result = evaluate(self.policy, self.env, episodes, seed=seed)
        except Exception as error:
            raise TrainingError(f"an evaluation raised {type(error).__name__}: {error}") from error
        run._warn_if_cut(result)
        return float(result.returns.mean())
