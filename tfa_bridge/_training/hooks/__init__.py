"""What a run does now and then: record, evaluate, call the user's callback, and save."""

from .base import Callback, Hook
from .best import BestPolicy, read_score
from .checkpoints import Checkpoints, Progress, Store
from .evaluations import Evaluations
from .logs import Logging, Logs, ProgressBar
from .weights import Weights

__all__ = [
    "BestPolicy",
    "Callback",
    "Checkpoints",
    "Evaluations",
    "Hook",
    "Logging",
    "Logs",
    "Progress",
    "ProgressBar",
    "Store",
    "Weights",
    "read_score",
]
