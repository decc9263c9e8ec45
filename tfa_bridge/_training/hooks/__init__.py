"""What a run does now and then: record, evaluate, call the user's callback, and save."""

from .base import Callback, Hook
from .best import BestPolicy
from .checkpoints import Checkpoints, Progress
from .evaluations import Evaluations
from .logs import Logging, Logs, ProgressBar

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
]
