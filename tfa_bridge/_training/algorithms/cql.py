"""Conservative Q-learning: SAC or double DQN, with a penalty on actions that the data lacks."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from ..._options import option
from .. import dense
from .base import HUGE, Offline, Task
from .dqn import DQN
from .sac import SAC

if TYPE_CHECKING:
    from tf_agents.agents import TFAgent

    from .parts import Parts


@dataclass(frozen=True, kw_only=True)
class CQL(Offline):
    """CQL's settings."""

    # The penalty is a softmax of values, so it needs their differences to be of about its size.
    RETURNS = 50, 50

    penalty: float = option(1.0, "How closely the policy keeps to the data.", least=0, most=HUGE)
    tau: float = option(0.005, "How fast the target networks follow.", least=1e-6, most=1)
    action_samples: int = option(
        4, "The continuous actions that the penalty tries, of each kind.", least=1, most=1000
    )

    @classmethod
    def defaults(cls, task: Task) -> dict[str, object]:
        return super().defaults(task) | ({"layers": (128, 128)} if task.is_small else {})

    def _unpenalized(self, parts: Parts) -> DQN | SAC:
        if parts.action.dtype.is_integer:
            return DQN(gamma=self.gamma, n_step=1, target_every=1)
        return SAC(gamma=self.gamma, tau=self.tau)

    def build(self, parts: Parts) -> TFAgent:
        from tf_agents.networks.q_network import QNetwork
        from tf_agents.utils.common import element_wise_squared_loss

        from .offline_agents import ConservativeDqnAgent, ConservativeSacAgent

        plain = self._unpenalized(parts)
        if isinstance(plain, SAC):
            return ConservativeSacAgent(
                *parts.specs,
                cql_alpha=self.penalty,
                num_cql_samples=self.action_samples,
                include_critic_entropy_term=False,
                use_lagrange_cql_alpha=False,
                **plain.arguments(parts),
            )
        network = parts.network("q", partial(QNetwork, action_spec=parts.action))
        # Huber's loss, which is stock's, would cap the pull of rewards below that of the penalty.
        keywords = plain.arguments(parts) | {"td_errors_loss_fn": element_wise_squared_loss}
        keywords["target_update_tau"] = self.tau
        return ConservativeDqnAgent(*parts.specs, network, penalty=self.penalty, **keywords)

    def twin(self, parts: Parts) -> dense.Twin:
        return self._unpenalized(parts).twin(parts)
