"""What DQN and C51 share: their settings, and exploring less as the run goes on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..._options import option
from .base import HUGE, MOST_COUNTED, TINY, OffPolicy, Task, Watcher

if TYPE_CHECKING:
    from tf_agents.agents import TFAgent

    from ..steps import Step
    from .parts import Parts

_EPSILON_EVERY = 50  # steps; setting a variable costs as much as a step does


@dataclass(frozen=True, kw_only=True)
class QLearning(OffPolicy):
    """The settings of an algorithm that learns the value of each action."""

    layers: tuple[int, ...] = (128, 128)
    batch_size: int = 64
    train_every: float = 2.0
    buffer_size: int = 100_000
    n_step: int = option(3, "The rewards added up before a value stands in.", least=1, most=1000)
    target_every: int = option(
        250, "The updates between copies to the target network.", least=1, most=MOST_COUNTED
    )
    epsilon: float = option(0.02, "The last share of random actions.", least=0, most=1)
    exploration_steps: int = option(1, "The steps over which that share falls from 1.", least=1)
    max_gradient_norm: float = option(
        10.0, "Longer gradients are shortened.", least=TINY, most=HUGE
    )

    @classmethod
    def defaults(cls, task: Task) -> dict[str, object]:
        return super().defaults(task) | {"exploration_steps": max(task.steps // 10, 1)}

    def epsilon_at(self, steps: int) -> float:
        """Gives the share of random actions after so many steps."""
        done = min(max(steps - self.learning_starts, 0) / self.exploration_steps, 1)
        return 1 + done * (self.epsilon - 1)

    def watchers(self, agent: TFAgent, parts: Parts) -> list[Watcher]:
        period = -1

        def decay(step: Step, steps: int) -> None:
            nonlocal period
            if period != steps // _EPSILON_EVERY:
                period = steps // _EPSILON_EVERY
                parts.epsilon.assign(self.epsilon_at(steps))

        return [decay]

    def random_steps(self, parts: Parts) -> int:
        return self.learning_starts if parts.is_own else 0  # ours start with an epsilon of 1

    def arguments(self, parts: Parts) -> dict[str, object]:
        """Gives the keywords that both stock agents take."""
        return {
            "optimizer": parts.optimizer(),
            "observation_and_action_constraint_splitter": parts.splitter,
            "epsilon_greedy": parts.epsilon,
            "n_step_update": self.n_step,
            "target_update_period": self.target_every,
            "gamma": self.gamma,
            "gradient_clipping": self.max_gradient_norm,
            "train_step_counter": parts.counter,
        }
