"""One file for each algorithm. Importing them loads no TensorFlow; building an agent does."""

from .base import FIXED, INTERVALS, Algorithm, OffPolicy, Task, Watcher
from .c51 import C51
from .dqn import DQN
from .ppo import PPO
from .sac import SAC
from .td3 import TD3

ALGORITHMS: dict[str, type[Algorithm]] = {
    "ppo": PPO,
    "dqn": DQN,
    "c51": C51,
    "sac": SAC,
    "td3": TD3,
}

__all__ = [
    "ALGORITHMS",
    "C51",
    "DQN",
    "FIXED",
    "INTERVALS",
    "PPO",
    "Algorithm",
    "OffPolicy",
    "Task",
    "Watcher",
]
