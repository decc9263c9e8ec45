"""An env of Gym's, or one that only looks like it, as Gymnasium's wrappers expect it."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from . import rendering
from .generations import Adapter, five_values
from .layers import find_attribute, layers, unwrapped


class AsGymnasium(Adapter, gymnasium.Wrapper[Any, Any, Any, Any]):
    # Plain attributes, where the base class has properties that ask the env.
    render_mode: str | None = None
    spec: EnvSpec | None = None
    np_random: np.random.Generator = np.random.default_rng()
    holds_render_mode = True  # see `rendering`

    def __init__(self, env: Any) -> None:
        gymnasium.Wrapper.__init__(self, gymnasium.Env())  # it refuses any other kind of env
        self._adopt(env, gymnasium.spaces)
        has_frames = "rgb_array" in self.metadata["render_modes"]
        default = "rgb_array" if has_frames else None
        self.render_mode = find_attribute(env, "render_mode", None) or default
        self.np_random = np.random.default_rng()
        self.spec = _gymnasium_spec(find_attribute(env, "spec", None))

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[Any, Any]:
        if seed is not None:  # for the wrappers above, and apart from the env's own stream
            self.np_random = np.random.default_rng([seed, 1])
        return self._reset(seed, options)

    def step(self, action: Any) -> Any:
        return five_values(self.env.step(action))

    def render(self, **keywords: Any) -> Any:
        return rendering.render(self.env, self.render_mode or "rgb_array", keywords)

    @property
    def unwrapped(self) -> Any:
        return unwrapped(self.env)

    def has_wrapper_attr(self, name: str) -> bool:
        return any(hasattr(layer, name) for layer in layers(self))

    def get_wrapper_attr(self, name: str) -> Any:
        return find_attribute(self, name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        # Gym's wrappers answer for all that is under them, so the owner is the innermost.
        having = [layer for layer in layers(self) if hasattr(layer, name)]
        owners = [layer for layer in having if name in dir(layer)] or having[-1:] or [self] * force
        if owners:
            setattr(owners[0], name, value)
        return bool(owners)


def _gymnasium_spec(spec: Any) -> EnvSpec | None:
    if spec is None or isinstance(spec, EnvSpec):
        return spec
    try:
        return EnvSpec(spec.id, max_episode_steps=spec.max_episode_steps)
    except (AttributeError, gymnasium.error.Error):
        return None
