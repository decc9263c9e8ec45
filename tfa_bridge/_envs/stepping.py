"""Time steps from a lane or from a batch of them, and what follows an exception.

These are plain classes, since a PyEnvironment's `__getattr__` slows each of its attributes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy import array

from tf_agents.trajectories.time_step import StepType, TimeStep

from .._batches import Lanes, lane_seeds
from .._episodes.lane import Lane
from .._episodes.opponents import Opponent, play_out
from .._episodes.seat import Seat
from .._sources.results import IDLE
from .._spaces.errors import show

new_tuple = tuple.__new__  # builds a TimeStep in half the time that its own constructor takes

_FIRST, _MID, _LAST = StepType.FIRST, StepType.MID, StepType.LAST
_STEP_TYPES = np.array([0, 1, 2, 2, 2], np.int32)  # by outcome: FIRST to IDLE
_FLOAT32 = np.dtype(np.float32)


def needs_reset() -> RuntimeError:
    """Builds the error for a step that follows an exception."""
    return RuntimeError(
        "step: an earlier call ended in an exception, so the episode is in an unknown state. "
        "Call reset() first."
    )


class Stepper(ABC):
    """Turns results into time steps, and refuses a step that follows an exception."""

    def __init__(self, lanes: Lane | Lanes, discount: Any) -> None:
        self.lanes = lanes
        self.time_step: TimeStep | None = None
        self.is_broken = False  # by an exception, until the next reset
        try:
            value = np.array(discount, np.float32)
        except (TypeError, ValueError):
            value = np.array(np.nan)
        if value.shape or not 0 <= value <= 1:
            raise ValueError(f"discount: expected one number from 0 to 1, found {show(discount)}.")
        # By outcome. The sign of the last one marks an idle step; see `_patches.idle_lanes`.
        self._discounts = np.array([1, value, value, 0, -0.0], np.float32)

    def reset(self) -> TimeStep:
        self.is_broken = True
        self.time_step = time_step = self._first()
        self.is_broken = False
        return time_step

    def _restart(self) -> TimeStep:
        if self.is_broken:
            raise needs_reset()
        return self.reset()

    @abstractmethod
    def _first(self) -> TimeStep: ...

    @abstractmethod
    def step(self, action: Any) -> TimeStep: ...

    @abstractmethod
    def seed(self, seed: Any) -> Any: ...


class SingleStepper(Stepper):
    """Steps one env."""

    lanes: Lane

    def __init__(self, lane: Lane, discount: Any, auto_reset: bool) -> None:
        super().__init__(lane, discount)
        self._auto_reset = auto_reset
        self._actions = lane.codecs.actions
        self._has_scalar_reward = lane.codecs.rewards.is_scalar
        self._scalars = [np.array(value) for value in self._discounts[:IDLE]]

    def _first(self) -> TimeStep:
        observation, (one, _, _, zero) = self.lanes.reset(), self._scalars
        reward = zero.copy() if self._has_scalar_reward else self.lanes.codecs.rewards.zero()
        return new_tuple(TimeStep, (_FIRST, reward, one.copy(), observation))

    def step(self, action: Any) -> TimeStep:
        lane = self.lanes
        if self.is_broken or (lane.done and (self._auto_reset or self.time_step is None)):
            return self._restart()
        action = self._actions.decode(action)
        try:
            outcome, reward, observation = lane.step(action)
            if self._has_scalar_reward:
                reward = array(reward, _FLOAT32)
            fields = (
                _LAST if lane.done else _MID,
                reward,
                self._scalars[outcome].copy(),
                observation,
            )
            self.time_step = time_step = new_tuple(TimeStep, fields)
        except BaseException:
            self.is_broken = True
            raise
        return time_step

    def seed(self, seed: Any) -> Any:
        return self.lanes.seed(seed, may_be_early=True)


class DiscountStepper(SingleStepper):
    """Steps one env that gives each step a discount of its own."""

    def step(self, action: Any) -> TimeStep:
        time_step = super().step(action)
        self.is_broken = True
        time_step.discount[...] *= self.lanes.own_discount()
        self.is_broken = False
        return time_step


class BatchStepper(Stepper):
    """Steps a batch of lanes."""

    lanes: Lanes
    _seeds: list[int] | None = None

    def __init__(self, lanes: Lanes, discount: Any, opponent: Opponent | None = None) -> None:
        """`opponent` moves in all the lanes' games at once."""
        super().__init__(lanes, discount)
        self._opponent = opponent
        if opponent:
            opponent.join(lanes.visit(Seat.sides, [()] * lanes.size)[0], lanes.size)

    def _first(self) -> TimeStep:
        if self._seeds is not None:  # anew, since a reset that failed has used some of them
            self.lanes.seed(self._seeds)
        if self._opponent:
            play_out(self._opponent, self.lanes.begin_turns(None), self.lanes.answer_turns)
        batch, self._seeds = self.lanes.reset(), None
        return self._time_step(*batch)

    def step(self, action: Any) -> TimeStep:
        if self.is_broken or self.time_step is None:
            return self._restart()
        decoded = self.lanes.decode(action)
        self.is_broken, self._seeds = True, None
        if self._opponent:
            play_out(self._opponent, self.lanes.begin_turns(decoded), self.lanes.answer_turns)
        self.time_step = time_step = self._time_step(*self.lanes.step(decoded))
        self.is_broken = False
        return time_step

    def _time_step(
        self, outcomes: np.ndarray, rewards: Any, observations: Any, own: np.ndarray | None
    ) -> TimeStep:
        discounts = self._discounts.take(outcomes)
        if own is not None:
            discounts *= own
        return new_tuple(TimeStep, (_STEP_TYPES.take(outcomes), rewards, discounts, observations))

    def seed(self, seed: Any) -> list[int] | None:
        seeds = lane_seeds(seed, self.lanes.env_count)
        self.lanes.seed(seeds)
        self._seeds = seeds
        return seeds
