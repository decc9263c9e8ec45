"""One Gym or Gymnasium env as a PyEnvironment."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy import array

from tf_agents.trajectories.time_step import StepType, TimeStep

from .._episodes.options import EnvOptions
from .._gym_api.calls import MID, TERMINATED
from .._gym_api.encoded import EncodedEnv
from .._sources import copying
from .._sources.layers import find_attribute, innermost
from .._spaces.describe import MaxSize, SpaceOptions
from .._spaces.errors import warn
from .base import CodecEnvironment, checked_discount, extend_state, new_tuple, open_state

_FIRST, _MID, _LAST = StepType.FIRST, StepType.MID, StepType.LAST
_FLOAT32 = np.dtype(np.float32)
_ZERO, _ONE = np.array(0, np.float32), np.array(1, np.float32)


class Episodes:
    """Makes the time steps. A class of its own, since `__getattr__` slows every attribute."""

    def __init__(self, source: EncodedEnv, discount: np.ndarray) -> None:
        self.source = source
        self._actions = source.codecs.actions
        self._rewards = source.codecs.rewards
        self._has_scalar_reward = self._rewards.is_scalar
        self._discount = discount

    def reset(self) -> TimeStep:
        observation = self.source.reset()
        reward = _ZERO.copy() if self._has_scalar_reward else self._rewards.zero()
        return new_tuple(TimeStep, (_FIRST, reward, _ONE.copy(), observation))

    def step(self, action: Any) -> TimeStep:
        outcome, reward, observation = self.source.step(self._actions.decode(action))
        if self._has_scalar_reward:
            reward = array(reward, _FLOAT32)
        if outcome == MID:
            return new_tuple(TimeStep, (_MID, reward, self._discount.copy(), observation))
        discount = _ZERO if outcome == TERMINATED else self._discount
        return new_tuple(TimeStep, (_LAST, reward, discount.copy(), observation))


class GymWrapper(CodecEnvironment):
    """Any single Gym or Gymnasium env as a PyEnvironment. See `wrap_env` for the arguments."""

    def __init__(
        self,
        gym_env: Any,
        discount: float = 1.0,
        spec_dtype_map: Mapping[Any, Any] | None = None,
        match_obs_space_dtype: bool = True,
        auto_reset: bool = True,
        simplify_box_bounds: bool = True,
        render_kwargs: Mapping[str, Any] | None = None,
        *,
        max_size: MaxSize = None,
    ) -> None:
        spaces = SpaceOptions(spec_dtype_map, max_size, keep_dtype=not match_obs_space_dtype)
        options = EnvOptions(spaces, render_kwargs=render_kwargs)
        self._open(gym_env, options, discount, auto_reset, simplify_box_bounds)

    @classmethod
    def _with_options(cls, env: Any, options: EnvOptions, discount: Any, auto_reset: bool) -> Any:
        wrapper = cls.__new__(cls)
        wrapper._open(env, options, discount, auto_reset, simplify=True)
        return wrapper

    def _open(
        self, env: Any, options: EnvOptions, discount: Any, auto_reset: bool, simplify: bool
    ) -> None:
        super().__init__(auto_reset)
        self._source = EncodedEnv(env, options)
        self._episodes = Episodes(self._source, checked_discount(discount))
        self._discount = discount
        self._describe(env, self._source.codecs, simplify)

    @property
    def done(self) -> bool:
        return self._source.done

    def should_reset(self, current_time_step: TimeStep) -> bool:
        step_type = current_time_step[0]
        return step_type is not _MID and self._handle_auto_reset and step_type.item() == 2

    def _reset(self) -> TimeStep:
        return self._episodes.reset()

    def _step(self, action: Any) -> TimeStep:
        return self._episodes.step(action)

    def get_info(self) -> Any:
        """The info of the last step or reset."""
        return self._source.info

    def seed(self, seed: int | None) -> Any:
        """Seeds the next reset, as `reset(seed=seed)` would."""
        return self._source.resets.seed(seed, between_episodes=self._source.done)

    def set_reset_options(self, options: Any) -> None:
        """Sets the `options` of every later reset; None stops passing them."""
        self._source.resets.set_options(options)

    def render(self, mode: str = "rgb_array") -> Any:
        return self._source.render(mode)

    def close(self) -> Any:
        return self._source.close()

    def get_state(self) -> Any:
        """The env's own `get_state()` if it has one, together with the episode's progress."""
        source, env = self._source, self._gym_env
        own = find_attribute(env, "get_state")() if copying.has_own_state(env) else None
        return extend_state(
            own,
            attributes=copying.snapshot(env),
            progress=(self._current_time_step, source.info, source.done),
            game=source.lives and source.lives.progress,
        )

    def set_state(self, state: Any) -> None:
        source, env = self._source, self._gym_env
        own, saved = open_state(state)
        if not saved or copying.has_own_state(env):
            setter = find_attribute(env, "set_state", None)
            if setter is None:
                raise NotImplementedError(
                    f"set_state: {type(innermost(env)).__name__} has no set_state method. Give it "
                    "one, or pass a state that came from get_state()."
                )
            setter(own)
        if saved:
            copying.restore(env, saved["attributes"])
            self._current_time_step, source.info, source.done = copy.deepcopy(saved["progress"])
            if source.lives:
                source.lives.progress = copy.deepcopy(saved["game"])
        elif self._current_time_step is not None:  # or the next step would reset the state away
            self._current_time_step = self._current_time_step._replace(step_type=_MID)
            source.done = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self._current_time_step is not None and copying.copy_forgets_state(self._gym_env):
            self._current_time_step, self._source.done = None, True
            warn(
                f"copy: {type(innermost(self._gym_env)).__name__} is rebuilt from its "
                "constructor's arguments when it is copied, so the copy starts a new episode."
            )
