"""TF-Agents' Python metrics, which make a batch of each step only to add one number to another."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import wraps

import numpy as np

from tf_agents.metrics import py_metric, py_metrics
from tf_agents.metrics.py_metric import PyMetric
from tf_agents.trajectories import StepType, Trajectory

from .._patches.changes import Change
from .nests import NUMPY_TYPES

_MID = int(StepType.MID)


def _add_reward(metric: PyMetric, reward: np.ndarray) -> None:
    metric._np_state.episode_return.__iadd__(reward[None])


def _add_step(metric: PyMetric, reward: np.ndarray) -> None:
    metric._np_state.episode_steps.__iadd__(1)


def _count_step(metric: PyMetric, reward: np.ndarray) -> None:
    metric._np_state.environment_steps += np.int64(1)


# What a step in the middle of an episode does to each metric. A subclass is not in the table.
_MID_STEP: dict[type, Callable[[PyMetric, np.ndarray], None]] = {
    py_metrics.AverageReturnMetric: _add_reward,
    py_metrics.AverageEpisodeLengthMetric: _add_step,
    py_metrics.EnvironmentSteps: _count_step,
    py_metrics.NumberOfEpisodes: lambda metric, reward: None,
}
_METHODS = frozenset({"call", "_batched_call", "add_to_buffer"})


def _is_one_mid_step(step: Trajectory) -> bool:
    return (
        type(step) is Trajectory
        and all(
            type(field) in NUMPY_TYPES and not field.shape
            for field in (step.step_type, step.next_step_type, step.reward)
        )
        and step.step_type.item() == step.next_step_type.item() == _MID
    )


def mid_steps() -> Iterator[Change]:
    """Takes one env's step in the middle of an episode directly. Every other step is stock's."""
    stock = py_metric.PyMetric.__call__

    @wraps(stock)
    def call(self: PyMetric, *args: Trajectory) -> None:
        update, own = _MID_STEP.get(type(self)), vars(self)
        is_plain = own.get("_batch_size", 1) == 1 and _METHODS.isdisjoint(own)
        if update and is_plain and len(args) == 1 and _is_one_mid_step(args[0]):
            update(self, args[0].reward)
        else:
            stock(self, *args)

    yield "metrics.py_metric", "PyMetric.__call__", call
