"""Adapters, which show an env of one generation to a wrapper of the other."""

from __future__ import annotations

from collections import OrderedDict
from contextlib import suppress
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from ..._spaces.describe import SPEC_HINT, SpaceOptions, describe
from ..._spaces.errors import SpaceError
from .. import rendering
from ..apis.single import SingleSource
from ..layers import (
    find_attribute,
    inherits,
    layers,
    understands_return_info,
    unwrapped,
)
from ..rendering import declared_modes
from ..results import convert_step, read_reset


class Adapter:
    """What both adapters share: one library's spaces and metadata, and reading a reset."""

    env: Any

    def _adopt(self, env: Any, spaces: ModuleType) -> None:
        self.env = env
        self.observation_space = _convert_space(env.observation_space, spaces)
        self.action_space = _convert_space(env.action_space, spaces)
        self.metadata = _metadata_in_both_spellings(env)
        self._source = SingleSource(env)
        self._source.wants_info = understands_return_info(env)
        self._codec = None  # only a Tuple observation can be taken for (observation, info)
        if any(inherits(env.observation_space, name, "Tuple") for name in ("gym", "gymnasium")):
            with suppress(SpaceError):  # a wrapper may yet turn it into a space that we know
                self._codec = describe(env.observation_space, "", SpaceOptions(guess_size=1))

    def _reset(self, seed: int | None, options: object) -> tuple[Any, Any]:
        self._source.require_options(options)
        observation, info = read_reset(self._source.reset(seed, options), self._codec)
        return observation, info or {}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return find_attribute(self.env, name)

    def close(self) -> Any:
        return self._source.close()


def _convert_space(space: Any, spaces: ModuleType) -> Any:
    """The same space in the library `spaces`; the space itself if that library has none like it."""
    try:
        return _convert(space, spaces)
    except (TypeError, ValueError, AssertionError):
        return space


def _convert(space: Any, spaces: ModuleType) -> Any:
    name = type(space).__name__
    if not type(space).__module__.startswith(("gym.spaces", "gymnasium.spaces")):
        raise TypeError(name)
    start = {"start": space.start} if np.any(getattr(space, "start", 0)) else {}
    if name == "Box":
        result = spaces.Box(space.low, space.high, space.shape, space.dtype)
    elif name == "Discrete":
        result = spaces.Discrete(int(space.n), **{key: int(n) for key, n in start.items()})
    elif name == "MultiDiscrete":
        result = spaces.MultiDiscrete(space.nvec, space.dtype, **start)
    elif name == "MultiBinary":
        result = spaces.MultiBinary(space.n)
    elif name == "Tuple":
        result = spaces.Tuple([_convert(part, spaces) for part in space.spaces])
    elif name == "Dict":  # an OrderedDict, or the keys would be sorted
        result = spaces.Dict(OrderedDict((k, _convert(v, spaces)) for k, v in space.spaces.items()))
    else:
        raise TypeError(name)
    if hasattr(space, SPEC_HINT):
        setattr(result, SPEC_HINT, getattr(space, SPEC_HINT))
    return result


def _metadata_in_both_spellings(env: object) -> dict[str, Any]:
    metadata = dict(find_attribute(env, "metadata", None) or {})
    modes = declared_modes(env) or []
    metadata.update({"render_modes": modes, "render.modes": modes})
    if rate := metadata.get("render_fps") or metadata.get("video.frames_per_second"):
        metadata.update({"render_fps": rate, "video.frames_per_second": rate})
    return metadata


class AsGymnasium(Adapter, gymnasium.Wrapper[Any, Any, Any, Any]):
    """Shows an env of old Gym, or one that only looks like it, to Gymnasium's wrappers."""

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
        return convert_step(self.env.step(action), 5)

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
