"""Double DQN."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from ..._options import option
from .base import Remembering, Task
from .q_learning import QLearning

if TYPE_CHECKING:
    from tf_agents.agents import TFAgent

    from .parts import Parts

# A small network's update costs little more at twice the batch, which steadies a higher rate.
_WITHOUT_IMAGES = {"learning_rate": 2e-3, "batch_size": 128, "n_step": 5, "target_every": 100}
# With one real reward in a target, the many random moves that a game needs bias no value.
_FOR_TURNS = {
    "n_step": 1,
    "epsilon": 0.3,
    "train_every": 8.0,
    "target_every": 25,
}
_WITH_MEMORY = {"n_step": 1, "batch_size": 512, "train_every": 16.0, "target_every": 25}


@dataclass(frozen=True, kw_only=True)
class DQN(QLearning, Remembering):
    """DQN's settings."""

    prioritized: bool = option(False, "Whether surprising steps are replayed more often.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.memory and self.n_step > 1:
            raise ValueError(
                f"settings: with memory, TF-Agents' DQN needs an n_step of 1, found {self.n_step}. "
                "Leave n_step out."
            )

    @classmethod
    def defaults(cls, task: Task) -> dict[str, object]:
        return {
            **super().defaults(task),
            **({} if task.has_images else _WITHOUT_IMAGES),
            **(_FOR_TURNS if task.has_turns else {}),
            **(_WITH_MEMORY if task.has_memory else {}),
        }

    def build(self, parts: Parts) -> TFAgent:
        from tf_agents.agents.dqn.dqn_agent import DdqnAgent
        from tf_agents.networks.q_network import QNetwork

        default = partial(QNetwork, action_spec=parts.action)
        return DdqnAgent(*parts.specs, parts.network("q", default), **self.arguments(parts))
