"""The time limit of a single env."""

from __future__ import annotations

import copy
from typing import Any

from tf_agents.environments import wrappers
from tf_agents.trajectories.time_step import StepType, TimeStep

from .base import Layer, extend_state, open_state
from .single import GymWrapper

_MID, _LAST = StepType.MID, StepType.LAST


class TimeLimit(Layer, wrappers.TimeLimit):
    """Gives LAST after `duration` steps and keeps the discount. It resets only if `env` would."""

    def __init__(self, env: Any, duration: int) -> None:
        super().__init__(env, duration, getattr(env, "_handle_auto_reset", True))
        self._num_steps = 0
        self._episodes = env._episodes if type(env) is GymWrapper else None

    @property
    def done(self) -> bool:
        return self._current_time_step is None or bool(self._current_time_step.is_last())

    def should_reset(self, current_time_step: TimeStep) -> bool:
        step_type = current_time_step[0]
        return step_type is not _MID and self._handle_auto_reset and step_type.item() == 2

    def _reset(self) -> TimeStep:
        self._num_steps = 0
        return self._env.reset()

    def _step(self, action: Any) -> TimeStep:
        env, episodes = self._env, self._episodes
        if episodes is None or episodes.source.done:
            time_step = env.step(action)
        else:  # all that `env.step` would do in mid-episode, less three calls
            time_step = env._current_time_step = episodes.step(action)
        self._num_steps = steps = self._num_steps + 1
        return time_step if steps < self._duration else time_step._replace(step_type=_LAST)

    def get_state(self) -> Any:
        limit = self._current_time_step, self._num_steps
        return extend_state(self._env.get_state(), limit=limit)

    def set_state(self, state: Any) -> None:
        self._env.set_state(state)
        saved = open_state(state)[1]
        if "limit" in saved:
            self._current_time_step, self._num_steps = copy.deepcopy(saved["limit"])
        else:
            self._num_steps = 0 if self.done else self._num_steps
            self._current_time_step = self._env._current_time_step
