"""C51, which learns the distribution of each action's return over a grid of values."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..._options import option
from ..._sources.results import LAST
from ..._spaces.errors import warn
from ..exploration import Noise
from ..steps import Step
from .base import HUGE, TINY, Watcher
from .q_learning import QLearning

if TYPE_CHECKING:
    import tensorflow as tf
    from tf_agents.agents import TFAgent

    from .parts import Parts


_SIGNS = np.array([[1.0], [-1.0]])
_LEAST_REACH = 1e-20  # until a reward has come, every return is 0


@dataclass(frozen=True, kw_only=True)
class C51(QLearning):
    """C51's settings. An end of the grid that is None follows the env's returns."""

    atoms: int = option(101, "How many values the grid has.", least=2, most=1001)
    min_return: float | None = option(None, "The grid's lowest value.", least=-HUGE, most=HUGE)
    max_return: float | None = option(None, "The grid's highest value.", least=-HUGE, most=HUGE)

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = self.ends(0)
        if np.float32(low) >= np.float32(high):
            raise ValueError(
                f"settings: expected min_return below max_return, found {low!r} and {high!r}, "
                "which are in the wrong order or equal as float32. Move them apart."
            )

    def ends(self, reach: float) -> tuple[float, float]:
        """Gives the grid's ends for returns of at most that size."""
        low, high = self.min_return, self.max_return
        # Around 0, an untrained network is no optimist, and growing keeps the order of actions.
        reach = max(reach, _LEAST_REACH, 2 * (low or 0), -2 * (high or 0))
        return -reach if low is None else low, reach if high is None else high

    def build(self, parts: Parts) -> TFAgent:
        import tensorflow as tf
        from tf_agents.agents import CategoricalDqnAgent
        from tf_agents.networks.categorical_q_network import CategoricalQNetwork

        low, high = self.ends(0)
        default = partial(CategoricalQNetwork, action_spec=parts.action, num_atoms=self.atoms)
        agent = CategoricalDqnAgent(
            *parts.specs,
            parts.network("q", default),
            min_q_value=low,
            max_q_value=high,
            **self.arguments(parts),
        )
        if None in (self.min_return, self.max_return):
            # The target policy keeps its first grid, on which the best action is the same.
            grid = tf.Variable(agent._support, trainable=False, name="support")
            agent._support = agent.policy.wrapped_policy._support = grid
        return agent

    def in_use(self, agent: TFAgent) -> dict[str, object]:
        grid = np.asarray(getattr(agent, "_support", [self.min_return, self.max_return])).tolist()
        return super().in_use(agent) | {"min_return": grid[0], "max_return": grid[-1]}

    def action_values(self, outputs: np.ndarray) -> np.ndarray:
        logits = outputs.reshape(len(outputs), -1, self.atoms)
        chances = np.exp(logits - logits.max(2, keepdims=True))
        # Any evenly spaced grid puts the actions in the same order.
        return np.asarray(chances.dot(np.arange(self.atoms, dtype=np.float32)) / chances.sum(2))

    def watchers(self, agent: TFAgent, parts: Parts, noise: Noise) -> list[Watcher]:
        watchers, low, high = list[Watcher](), self.min_return, self.max_return
        if parts.is_own:
            low, high = getattr(agent, "_min_q_value", None), getattr(agent, "_max_q_value", None)
        elif None in (low, high):
            watchers.append(GridFitter(self, agent._support))
        if (low, high) != (None, None):
            watchers.append(GridCheck(low, high, getattr(agent, "_gamma", self.gamma)))
        return watchers


class GridFitter:
    """Widens the grid before any step's return can lie outside it.

    Returns are known only afterwards, so it follows sums that are discounted towards the past. No
    return is more than twice the largest of those, or than the largest reward paid for ever.
    """

    def __init__(self, settings: C51, grid: tf.Variable) -> None:
        self._settings, self._grid = settings, grid
        self._sums = np.zeros((2, 1))  # of each lane's rewards and their negatives, since a low
        self._for_ever = self._reach = 0.0

    def __call__(self, step: Step, steps: int) -> None:
        gamma = self._settings.gamma
        sums = np.maximum(self._sums, 0) + _SIGNS * step.reward
        self._sums = sums * (gamma * step.discount)  # a time-out is no end to the returns
        self._for_ever = max(self._for_ever, float(abs(step.reward).max()) / max(1 - gamma, TINY))
        if min(2 * (largest := float(sums.max())), self._for_ever) > self._reach:
            self._reach = min(2.5 * largest, self._for_ever)  # with room, so that it grows seldom
            low, high = self._settings.ends(self._reach)
            now = self._grid.numpy()  # a resumed run's may be wider
            self._grid.assign(
                np.linspace(min(low, now[0]), max(high, now[-1]), len(now), dtype=now.dtype)
            )


class GridCheck:
    """Warns once of an episode whose discounted return lies outside a grid that the user chose."""

    def __init__(self, low: float | None, high: float | None, gamma: float) -> None:
        self._low, self._high = -np.inf if low is None else low, np.inf if high is None else high
        self._gamma = gamma
        self._returns, self._factors, self._has_warned = np.zeros(1), np.ones(1), False

    def __call__(self, step: Step, steps: int) -> None:
        self._returns = np.where(step.valid, self._returns + self._factors * step.reward, 0)
        self._factors = np.where(step.valid, self._factors * self._gamma, 1)
        for value in self._returns[step.valid & (step.next_step_type == LAST)]:
            if not self._low <= value <= self._high and not self._has_warned:
                self._has_warned = True
                warn(
                    f"train: an episode's discounted return was {value:.5g}, and C51 can only "
                    f"tell apart those from {self._low:g} to {self._high:g}. Set min_return and "
                    "max_return."
                )
