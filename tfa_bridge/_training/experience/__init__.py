"""Where steps are kept until the updater takes them: a rollout, a replay table or a log."""

from .base import Collected, Experience
from .logged import Logged
from .replay import Replay
from .rollout import Rollout

__all__ = ["Collected", "Experience", "Logged", "Replay", "Rollout"]
