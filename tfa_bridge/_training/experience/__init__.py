"""Where steps are kept until the updater takes them: in a rollout, or in a replay table."""

from .base import Experience
from .replay import Replay
from .rollout import Rollout

__all__ = ["Experience", "Replay", "Rollout"]
