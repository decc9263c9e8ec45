"""What TF-Agents needs to count an agent that has left a game once."""

from __future__ import annotations

from typing import Any

from tf_agents.trajectories.trajectory import Trajectory

_stock_is_last = Trajectory.is_last


def count_each_end_once() -> None:
    """An idle lane repeats LAST, and stock metrics would take each repeat for another episode.

    No order of step types avoids both that and an invented transition. The change touches only a
    step from LAST to LAST, so it is never undone: metrics would go wrong in silence.
    """
    Trajectory.is_last = _is_last


def _is_last(self: Trajectory) -> Any:
    return _stock_is_last(self) & (self.is_boundary() ^ True)
