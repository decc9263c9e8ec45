"""What the bridge's PyEnvironments have in common."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from tf_agents.environments import py_environment, wrappers
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories.time_step import TimeStep

from .._sources.apis.time_steps import order_error
from .._sources.copies import CopyGuard
from .._sources.layers import all_layers, envs_inside, find_attribute, holds_adapted, set_attribute
from .._sources.results import LAST
from .._spaces import nest
from .._spaces.describe import Description
from .._spaces.leaf import Leaf
from .stepping import Stepper

# What is read once, when an env is wrapped.
_FIXED = {
    **dict.fromkeys(("observation_space", "action_space", "reward_space"), "Set it before then."),
    "_max_episode_steps": "Pass max_episode_steps to load or wrap_env.",
    "_discount": "Pass discount to load or wrap_env. Set the env's own on env.gym.unwrapped.",
}


class Forwarding:
    """A wrapper that hands each attribute that is not its own to the env inside it.

    Its own are those of its class, and those that it has when its constructor sets `_is_built`.
    """

    _is_built = False
    _env: Any
    _assigned: tuple[tuple[str, object], ...] = ()  # which a resumed run must have too

    def __setattr__(self, name: str, value: object) -> None:
        if not self._is_built:
            object.__setattr__(self, name, value)
        elif name in _FIXED:
            raise AttributeError(f"{name}: this was fixed when the env was wrapped. {_FIXED[name]}")
        elif name in self.__dict__ or name.startswith(("__", "_self_")):  # TensorFlow's tracking
            object.__setattr__(self, name, value)
        elif not hasattr(type(self), name):
            self._set_inside(name, value)
            self._note(name, value)
        elif _can_replace(getattr(type(self), name), value):
            object.__setattr__(self, name, value)
        else:
            raise AttributeError(
                f"{name}: {type(self).__name__} has its own {name}, which cannot be set. For the "
                f"Gym env's, set env.gym.unwrapped.{name}, or use a batch's set_attr."
            )

    def _note(self, name: str, value: object) -> None:
        self._assigned = tuple({**dict(self._assigned), name: value}.items())

    def _set_inside(self, name: str, value: object) -> None:
        set_attribute(self._env, name, value)

    def __copy__(self) -> Any:
        return copy.deepcopy(self)  # a shallow copy would step the original's env


def _can_replace(own: object, value: object) -> bool:
    """Tells whether a value can stand in the place of an attribute of the wrapper's class."""
    if isinstance(own, property):
        return own.fset is not None
    return callable(value) or not callable(own)


class BridgeEnvironment(Forwarding, py_environment.PyEnvironment):
    """A PyEnvironment over Gym envs: what `wrap_env`, `load` and `load_batch` return.

    An attribute that it lacks is read and set on the Gym env, through all of its wrappers.
    """

    def _open(self, stepper: Stepper, *, simplify: bool = True, direct: bool = True) -> None:
        codecs = stepper.lanes.codecs
        self._stepper = stepper
        self._gym_env = stepper.lanes.gym
        # Both are known even of lanes in workers.
        self._holds_adapted, self._holds_seat = codecs.holds_adapted, codecs.holds_seat
        self._description = Description(codecs.observation_structure, codecs.mask_form)
        self._observation_spec = specs_of(codecs.observation_structure, simplify=simplify)
        self._action_spec = specs_of(codecs.actions.structure, simplify=simplify)
        self._reward_spec = specs_of(codecs.rewards.structure)
        if direct:  # PyEnvironment's own `step` does the same in three calls more
            self.step = stepper.step

    @property
    def gym(self) -> Any:
        """The Gym env. In `load_batch`, the list of them, or None if they are in workers."""
        return self._gym_env

    def observation_spec(self) -> Any:
        return self._observation_spec

    def action_spec(self) -> Any:
        return self._action_spec

    def reward_spec(self) -> Any:
        return self._reward_spec

    def seed(self, seed: Any) -> Any:
        """Seeds the next reset. In a batch, lane i gets `seed + i`, or `seed[i]`."""
        return self._stepper.seed(seed)

    def set_reset_options(self, options: object) -> object:
        """Sets the `options` of every later reset, and gives the earlier ones. None passes none."""
        before = self._stepper.lanes.options.reset_options
        self._stepper.lanes.change_options({"reset_options": options})
        return before

    def get_info(self) -> Any:
        """The info of the last step or reset."""
        return None if self._current_time_step is None else self._stepper.lanes.get_info()

    def render(self, mode: str = "rgb_array") -> Any:
        """A frame, or one for each lane, whatever `render_mode` the env was made with."""
        return self._stepper.lanes.render(mode)

    def close(self) -> Any:
        """Closes every env, and ends any workers."""
        return self._stepper.lanes.close()

    @property
    def _current_time_step(self) -> TimeStep | None:
        return self._stepper.time_step

    @_current_time_step.setter
    def _current_time_step(self, time_step: TimeStep | None) -> None:
        if "_stepper" in vars(self):  # PyEnvironment's constructor runs before `_open`
            self._stepper.time_step = time_step

    def _reset(self) -> TimeStep:
        return self._stepper.reset()

    def _step(self, action: Any) -> TimeStep:
        return self._stepper.step(action)

    def __getattr__(self, name: str) -> Any:
        return find_attribute(inner_env(self, "_gym_env", name), name)

    def _set_inside(self, name: str, value: object) -> None:
        set_attribute(self._gym_env, name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {"_guard": CopyGuard(self._gym_env), **vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update((name, value) for name, value in state.items() if name != "_guard")


class Layer(Forwarding, wrappers.PyEnvironmentBaseWrapper):
    """TF-Agents' base wrapper, but it forwards the reward spec and can be copied."""

    def __getattr__(self, name: str) -> Any:
        return getattr(inner_env(self, "_env", name), name)

    def __dir__(self) -> list[str]:
        return with_inner_names(super().__dir__(), self._env)

    def should_reset(self, current_time_step: TimeStep) -> bool:
        return False

    def reward_spec(self) -> Any:
        return self._env.reward_spec()

    def discount_spec(self) -> Any:
        return self._env.discount_spec()

    def time_step_spec(self) -> TimeStep:
        return self._env.time_step_spec()._replace(observation=self.observation_spec())


class OrderCheck:
    """Steps a PyEnvironment that is not the bridge's, and refuses an episode with no FIRST."""

    def __init__(self, env: py_environment.PyEnvironment) -> None:
        self._env = env
        # The bridge's own envs keep the order, and an adapted env has a check of its own.
        is_ours = any(isinstance(inner, BridgeEnvironment) for inner in envs_inside(env))
        self.is_needed = not is_ours and not holds_adapted(env)

    def step(self, action: Any) -> TimeStep:
        before = self._env.current_time_step()
        # A copy, since an env may write its next step types into the same array.
        types = None if before is None or not self.is_needed else np.array(before.step_type)
        time_step = self._env.step(action)
        if types is not None and LAST in types and (error := order_error(types, time_step[0])):
            raise ValueError(f"{type(all_layers(self._env)[-1]).__name__}, {error}")
        return time_step


def inner_env(env: object, holder: str, wanted: str) -> Any:
    """Gives the env in the attribute `holder`, for `__getattr__` to look `wanted` up on.

    It raises AttributeError for a dunder name, or before the attribute is set, as during a copy.
    """
    if wanted.startswith("__") or (inner := vars(env).get(holder)) is None:
        raise AttributeError(f"{type(env).__name__} has no attribute {wanted!r}")
    return inner


def with_inner_names(names: Any, inner: object) -> list[str]:
    """Adds the inner env's public names to a wrapper's, for `dir` and completion."""
    return sorted({*names, *(name for name in dir(inner) if not name.startswith("_"))})


def specs_of(structure: Any, *, simplify: bool = True) -> Any:
    """Turns a nest of leaves into TF-Agents' array specs."""
    return nest.map_leaves(lambda leaf: _spec_of(leaf, simplify), structure)


def _spec_of(leaf: Leaf, simplify: bool) -> ArraySpec:
    name = leaf.path or None
    if not leaf.bounded:
        return ArraySpec(leaf.shape, leaf.dtype, name)
    low, high = leaf.low, leaf.high
    # Both or neither: TF-Agents' samplers crash when only one bound is an array.
    if simplify and leaf.size and leaf.is_uniform:
        low, high = np.asarray(low.flat[0]), np.asarray(high.flat[0])
    return BoundedArraySpec(leaf.shape, leaf.dtype, low, high, name)
