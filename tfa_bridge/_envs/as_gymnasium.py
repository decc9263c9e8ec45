"""A PyEnvironment as a Gymnasium env."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tf_agents.environments import py_environment

from .._sources import NoSeedError, global_random
from .._sources.apis.time_steps import info_of, reset_with
from .._sources.layers import envs_inside, mask_method
from .._sources.results import DISCOUNT_KEY, HAS_DISCOUNT
from .._sources.snapshots import try_deepcopy
from .._spaces import nest
from .._spaces.containers import NestCodec
from .._spaces.describe import SPEC_HINT, SpaceOptions, describe
from .._spaces.errors import SpaceError, show
from .._spaces.leaf import Leaf, largest_float
from .base import Forwarding

_MOST_DISCRETE_VALUES = 2**31 - 1


class GymnasiumEnv(Forwarding, gymnasium.Env[Any, Any]):
    """What `to_gymnasium` returns. `py_env` is the PyEnvironment inside it."""

    def __init__(self, py_env: Any, render_mode: str | None) -> None:
        if not isinstance(py_env, py_environment.PyEnvironment) or py_env.batched:
            found = "a batched one" if getattr(py_env, "batched", False) else show(py_env)
            raise TypeError(
                f"to_gymnasium: expected an unbatched PyEnvironment, found {found}. Pass one env; "
                "gymnasium.vector can batch the results."
            )
        self.py_env = py_env
        self.render_mode = render_mode
        can_render = type(py_env).render is not py_environment.PyEnvironment.render
        modes = dict.fromkeys(["rgb_array", render_mode or "rgb_array"] if can_render else [])
        self.metadata = {"render_modes": list(modes), "render_fps": 30, HAS_DISCOUNT: True}
        observations = nest.describe_specs(py_env.observation_spec(), "observation")
        actions = nest.describe_specs(py_env.action_spec(), "action")
        rewards = nest.describe_specs(py_env.time_step_spec().reward, "reward")
        self.observation_space = _space_of(observations, is_action=False)
        self.action_space = _space_of(actions, is_action=True)
        # A codec's `decode` gives a checked copy, in the form that its space contains.
        self._observation_codec = describe(self.observation_space, "observation", SpaceOptions())
        self._action_codec = NestCodec("action", nest.map_leaves(_as_action, actions))
        self._reward_codec = None
        if not isinstance(rewards, Leaf) or rewards.shape:
            self.reward_space = _space_of(rewards, is_action=False)
            self._reward_codec = describe(self.reward_space, "reward", SpaceOptions())
        self._own_globals: Any = None
        self._running = False
        self._is_built = True

    def _set_inside(self, name: str, value: object) -> None:
        """Refuses it, since Gymnasium's envs forward no attributes."""
        raise AttributeError(f"{name}: this would not reach the env. Set it on the env's py_env.")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            try:
                self.py_env.seed(seed)
            except NotImplementedError:
                if owner := global_random.generator_owner(envs_inside(self.py_env)):
                    problem = f"seed: {type(owner).__name__} cannot be seeded"
                    raise NoSeedError(problem, "Give it a seed(n) method.") from None
                # It can only be drawing on the global generators, so it gets its own copy of them.
                with global_random.borrowed_globals(seed):
                    self._own_globals = global_random.get_globals()
        self._running = False
        time_step = self._call(reset_with, self.py_env, self._usable(options))
        self._running = True
        return self._observation_codec.decode(time_step.observation), self._info()

    def _usable(self, options: object) -> object:
        """Gives the reset options, or None if they are empty."""
        if options is None or (isinstance(options, Mapping) and not options):
            return None
        if hasattr(self.py_env, "set_reset_options"):
            return options
        raise TypeError(
            f"options: {type(self.py_env).__name__} takes no reset options. Give it a "
            "set_reset_options(options) method that returns the earlier ones."
        )

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gymnasium.error.ResetNeeded("No episode is running. Call reset() first.")
        time_step = self._call(self.py_env.step, self._action_codec.decode(action))
        self._running = not time_step.is_last()
        terminated = not self._running and bool(time_step.discount == 0)
        codec = self._reward_codec
        reward = float(time_step.reward) if codec is None else codec.decode(time_step.reward)
        observation = self._observation_codec.decode(time_step.observation)
        info = {**self._info(), DISCOUNT_KEY: float(time_step.discount)}
        return observation, reward, terminated, not (self._running or terminated), info

    @property
    def action_masks(self) -> Callable[[], Any]:
        """The inner env's method of that name. Without one, there is no such attribute."""
        if (method := mask_method(self.py_env)) is None:
            raise AttributeError(f"{type(self.py_env).__name__} has no action_masks() method.")
        return method

    def render(self) -> Any:
        return None if self.render_mode is None else self.py_env.render(self.render_mode)

    def close(self) -> None:
        self.py_env.close()

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        if self._own_globals is None:
            return method(*arguments)
        with global_random.borrowed_globals(None):
            global_random.set_globals(self._own_globals)
            result = method(*arguments)
            self._own_globals = global_random.get_globals()
        return result

    def _info(self) -> dict[str, Any]:
        info: dict[str, Any] = try_deepcopy(dict(info_of(self.py_env)))
        return info


def _as_action(leaf: Leaf) -> Leaf:
    """Makes the leaf a category if its space is a Discrete or a MultiDiscrete."""
    is_box = isinstance(_leaf_space(leaf, is_action=True), spaces.Box)
    return leaf if is_box else replace(leaf, kind="category")


def _space_of(structure: Any, *, is_action: bool) -> spaces.Space[Any]:
    if isinstance(structure, Mapping):
        return spaces.Dict([(k, _space_of(v, is_action=is_action)) for k, v in structure.items()])
    if not isinstance(structure, Leaf):
        return spaces.Tuple(_space_of(child, is_action=is_action) for child in structure)
    space = _leaf_space(structure, is_action)
    setattr(space, SPEC_HINT, (structure.dtype, structure.bounded))
    return space


def _leaf_space(leaf: Leaf, is_action: bool) -> spaces.Space[Any]:
    if leaf.dtype.kind not in "fiub":
        fix = "Encode it as numbers in the PyEnvironment."
        raise SpaceError("space", leaf.path, "a numeric spec", str(leaf.dtype), fix)
    low, high = leaf.low.copy(), leaf.high.copy()
    if leaf.dtype.kind == "f":
        limit = largest_float(leaf.dtype)
        low[low <= -limit], high[high >= limit] = -np.inf, np.inf
    elif leaf.bounded and leaf.size and (is_action or not leaf.shape):
        counts = leaf.counts()
        if max(counts) <= _MOST_DISCRETE_VALUES and int(high.max()) < 2**63 - 1:
            if leaf.shape:
                return spaces.MultiDiscrete(
                    np.reshape(counts, leaf.shape), start=low.astype(np.int64)
                )
            return spaces.Discrete(counts[0], start=int(low))
    return spaces.Box(low, high, leaf.shape, leaf.dtype.type)
