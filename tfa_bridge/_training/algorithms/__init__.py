"""One file for each algorithm. Importing them loads no TensorFlow; building an agent does."""

from .base import (
    A_FUNCTION,
    FIXED,
    INTERVALS,
    OF_THE_BUDGET,
    Algorithm,
    Offline,
    OffPolicy,
    Remembering,
    Task,
    Watcher,
)
from .bc import BC
from .c51 import C51
from .cql import CQL
from .dqn import DQN
from .ppo import PPO
from .q_learning import QLearning
from .sac import SAC
from .td3 import TD3

ALGORITHMS: dict[str, type[Algorithm]] = {
    "ppo": PPO,
    "dqn": DQN,
    "c51": C51,
    "sac": SAC,
    "td3": TD3,
    "bc": BC,
    "cql": CQL,
}

__all__ = [
    "ALGORITHMS",
    "A_FUNCTION",
    "C51",
    "DQN",
    "FIXED",
    "INTERVALS",
    "OF_THE_BUDGET",
    "PPO",
    "Algorithm",
    "OffPolicy",
    "Offline",
    "QLearning",
    "Remembering",
    "Task",
    "Watcher",
]
