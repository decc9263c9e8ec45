"""What DQN and C51 share: their settings, and exploring less as the run goes on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..._options import option
from .. import dense
from ..exploration import Noise
from ..steps import Arrays
from .base import HUGE, MOST_COUNTED, TINY, OffPolicy, Task

if TYPE_CHECKING:
    from tf_agents.agents import TFAgent
    from tf_agents.policies import TFPolicy

    from .parts import Parts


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
    max_gradient_norm: float = option(
        10.0, "Longer gradients are shortened.", least=TINY, most=HUGE
    )

    @classmethod
    def defaults(cls, task: Task) -> dict[str, object]:
        return super().defaults(task) | {"exploration_steps": max(task.steps // 10, 1)}

    @property
    def last_random_share(self) -> float:
        return self.epsilon

    def collect_policy(self, agent: TFAgent) -> TFPolicy:
        return agent.policy  # the actor adds the random actions

    def twin(self, parts: Parts) -> dense.Twin:
        dtype = parts.action.dtype.as_numpy_dtype

        def head(
            weights: Arrays, features: np.ndarray, mask: np.ndarray | None, noise: Noise | None
        ) -> tuple[Arrays, Arrays]:
            values = self.action_values(dense.outputs(weights, features))
            return [dense.best(values, mask).astype(dtype, copy=False)], []

        return parts.defaults["q"].variables, head

    def action_values(self, outputs: np.ndarray) -> np.ndarray:
        """Turns the network's outputs into a number for each action. The largest is the best."""
        return outputs

    def arguments(self, parts: Parts) -> dict[str, object]:
        """Gives the keywords that both stock agents take."""
        return {
            "optimizer": parts.optimizer(),
            "observation_and_action_constraint_splitter": parts.splitter,
            "epsilon_greedy": self.epsilon,
            "n_step_update": self.n_step,
            "target_update_period": self.target_every,
            "gamma": self.gamma,
            "gradient_clipping": self.max_gradient_norm,
            "train_step_counter": parts.counter,
        }
