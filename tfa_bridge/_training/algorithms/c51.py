"""C51, which learns the distribution of each action's return over a grid of values."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..._options import option
from ..._sources.results import LAST
from ..._spaces.errors import warn
from ..steps import Step
from .base import HUGE, Watcher
from .q_learning import QLearning

if TYPE_CHECKING:
    from tf_agents.agents import TFAgent

    from .parts import Parts


@dataclass(frozen=True, kw_only=True)
class C51(QLearning):
    """C51's settings."""

    atoms: int = option(101, "How many values the grid has.", least=2, most=1001)
    min_return: float = option(-100.0, "The grid's lowest value.", least=-HUGE, most=HUGE)
    max_return: float = option(100.0, "The grid's highest value.", least=-HUGE, most=HUGE)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_return >= self.max_return:
            raise ValueError(
                f"settings: expected min_return below max_return, found {self.min_return:g} "
                f"and {self.max_return:g}."
            )

    def build(self, parts: Parts) -> TFAgent:
        from tf_agents.agents import CategoricalDqnAgent
        from tf_agents.networks.categorical_q_network import CategoricalQNetwork

        specs = parts.seen, parts.action
        default = partial(CategoricalQNetwork, *specs, self.atoms, fc_layer_params=self.layers)
        return CategoricalDqnAgent(
            *parts.specs,
            parts.network("q", default),
            min_q_value=self.min_return,
            max_q_value=self.max_return,
            **self.arguments(parts),
        )

    def watchers(self, agent: TFAgent, parts: Parts) -> list[Watcher]:
        check = GridCheck(self.min_return, self.max_return, self.gamma)
        return [*super().watchers(agent, parts), check]


class GridCheck:
    """Warns once of an episode whose discounted return lies outside a grid that the user chose."""

    def __init__(self, low: float, high: float, gamma: float) -> None:
        self._low, self._high, self._gamma = low, high, gamma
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
