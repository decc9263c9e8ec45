"""A Gymnasium env as the wrappers of the installed Gym expect it."""

from __future__ import annotations

from typing import Any

import gym

from .. import rendering
from ..layers import has_old_gym_api
from ..results import convert_step
from .adapters import Adapter

_IS_OLD = has_old_gym_api(gym.Env)  # gym 0.26 differs from Gymnasium only in its spaces


class AsGym(Adapter, gym.Wrapper):
    """Shows a Gymnasium env to the wrappers of the installed Gym."""

    def __init__(self, env: Any) -> None:
        gym.Wrapper.__init__(self, gym.Env())  # early versions copy what Gymnasium's envs lack
        self._adopt(env, gym.spaces)
        self.reward_range = getattr(env, "reward_range", gym.Env.reward_range)
        self._next_seed: int | None = None
        self.has_timed_out = False  # on its latest step

    def seed(self, seed: int | None = None) -> list[int | None]:
        """Keeps a seed for the next reset, since an old wrapper's `reset` may pass on none."""
        self._next_seed = seed
        return [seed]

    def reset(
        self, *, seed: int | None = None, return_info: bool = False, options: object = None
    ) -> Any:
        observation, info = self._reset(self._next_seed if seed is None else seed, options)
        self._next_seed = None
        return (observation, info) if return_info or not _IS_OLD else observation

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.has_timed_out = len(result) == 5 and bool(result[3]) and not result[2]
        return convert_step(result, 4 if _IS_OLD else 5)

    def render(self, mode: str | None = None, **keywords: Any) -> Any:
        mode = mode or getattr(self.env, "render_mode", None) or "human"
        return rendering.render(self.env, mode, keywords)
