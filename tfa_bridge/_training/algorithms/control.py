"""What SAC and TD3 share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..._options import option
from .base import OffPolicy, Task

if TYPE_CHECKING:
    from .parts import Parts

_LONGEST_EXPLORATION = 10_000  # steps
_SMALL = {"layers": (128, 128), "batch_size": 128, "learning_rate": 2e-3, "tau": 0.02, "xla": True}


@dataclass(frozen=True, kw_only=True)
class Control(OffPolicy):
    """The settings of an actor and two critics of a continuous action."""

    layers: tuple[int, ...] = (256, 256)
    xla: bool = False  # layers this wide run no faster under XLA, and take seconds to compile
    tau: float = option(0.005, "How fast the target networks follow.", least=1e-6, most=1)

    @classmethod
    def defaults(cls, task: Task) -> dict[str, object]:
        exploring = min(max(task.steps // 5, 1), _LONGEST_EXPLORATION)
        small = _SMALL if task.is_small else {}
        return super().defaults(task) | {"exploration_steps": exploring} | small

    def arguments(self, parts: Parts) -> dict[str, object]:
        """Gives the keywords that both stock agents take, but for the actor."""
        import tensorflow as tf

        return {
            "critic_network": parts.action_critic(),
            "actor_optimizer": parts.optimizer(),
            "critic_optimizer": parts.optimizer(),
            "target_update_tau": self.tau,
            "td_errors_loss_fn": tf.math.squared_difference,
            "gamma": self.gamma,
            "train_step_counter": parts.counter,
        }
