"""What travels between the parts of a run: steps from the actor, and batches for the updater."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple, TypeAlias

import numpy as np

from .._sources.results import LAST

Arrays: TypeAlias = list[np.ndarray]


class TrainingError(RuntimeError):
    """Something that ends a run. `train` adds the step, and what has been kept."""


class Decision(NamedTuple):
    """The leaves of a PolicyStep."""

    action: Arrays
    state: Arrays
    info: Arrays


class Step(NamedTuple):
    """The fields of a Trajectory, each nest as the list of its leaves.

    From the actor, each array has one outer axis, of lanes.
    """

    step_type: np.ndarray
    observation: Arrays
    action: Arrays
    policy_info: Arrays
    next_step_type: np.ndarray
    reward: np.ndarray
    discount: np.ndarray
    policy_state: Sequence[np.ndarray] = ()  # from before the action; no field of a Trajectory
    lost: np.ndarray | None = None  # marks the lanes whose worker died before this step

    @property
    def valid(self) -> np.ndarray:
        """Marks the steps of episodes: not the one between two, an idle lane's, or padding."""
        valid: np.ndarray = self.step_type != LAST
        return valid

    def flat(self) -> Arrays:
        """Lists the arrays in the order of a flattened Trajectory."""
        middle = *self.observation, *self.action, *self.policy_info
        return [self.step_type, *middle, self.next_step_type, self.reward, self.discount]

    def with_flat(self, arrays: Iterable[np.ndarray]) -> Step:
        """Undoes `flat`, for arrays with this step's observation and action, and any info."""
        step_type, *middle, next_step_type, reward, discount = arrays
        rest = iter(middle)
        seen, taken = [*islice(rest, len(self.observation))], [*islice(rest, len(self.action))]
        return Step(step_type, seen, taken, [*rest], next_step_type, reward, discount)


class BatchShape(NamedTuple):
    """The outer axes of an experience's batches."""

    updates: int  # the most that are worth taking in one call
    size: int
    time: int  # 0 where there is no such axis
    has_weights: bool = False


class Batch(NamedTuple):
    """The experience for k updates."""

    steps: Step  # with the outer axes [k, size, time], and the state at the start, [k, size]
    weights: np.ndarray | None = None  # [k, size]
