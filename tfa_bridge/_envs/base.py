"""What the bridge's PyEnvironments have in common."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import wrapt

from tf_agents.environments import py_environment, wrappers
from tf_agents.trajectories.time_step import TimeStep

from .._gym_api.encoded import Codecs
from .._sources.copying import allow_legacy_pickling
from .._sources.layers import find_attribute
from .._spaces.errors import show
from .specs import specs_of

new_tuple = tuple.__new__  # builds a TimeStep in half the time that its own constructor takes


def checked_discount(discount: Any) -> np.ndarray:
    try:
        array = np.array(discount, np.float32)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if array.shape or not 0 <= array <= 1:
        raise ValueError(f"discount: expected one number from 0 to 1, found {show(discount)}.")
    return array


def refuse_dunder(name: str) -> None:
    """Copying and pickling probe for such names, and must not get the inner env's."""
    if name.startswith("__"):
        raise AttributeError(name)


class CodecEnvironment(py_environment.PyEnvironment):
    """A PyEnvironment whose specs come from a Gym env's spaces."""

    def _describe(self, gym_env: Any, codecs: Codecs, simplify: bool = True) -> None:
        self._gym_env = gym_env
        self._observation_leaves = codecs.observation_structure  # `adapt` reads their kinds
        self._observation_spec = specs_of(codecs.observation_structure, simplify=simplify)
        self._action_spec = specs_of(codecs.actions.structure, simplify=simplify)
        self._reward_spec = specs_of(codecs.rewards.structure)

    @property
    def gym(self) -> Any:
        return self._gym_env

    def observation_spec(self) -> Any:
        return self._observation_spec

    def action_spec(self) -> Any:
        return self._action_spec

    def reward_spec(self) -> Any:
        return self._reward_spec

    def __getattr__(self, name: str) -> Any:
        refuse_dunder(name)
        if vars(self).get("_gym_env") is None:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return find_attribute(self._gym_env, name)

    def __getstate__(self) -> dict[str, Any]:
        allow_legacy_pickling()
        return dict(vars(self))


class Layer(wrappers.PyEnvironmentBaseWrapper):
    """TF-Agents' base wrapper, mended: it forwards the reward spec, and can be copied."""

    def __getattr__(self, name: str) -> Any:
        refuse_dunder(name)
        if "_env" not in vars(self):
            raise AttributeError(name)
        return getattr(self._env, name)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if getattr(self._env, "_current_time_step", None) is None:  # a simulator starts afresh
            self._current_time_step = None

    def reward_spec(self) -> Any:
        return self._env.reward_spec()

    def discount_spec(self) -> Any:
        return self._env.discount_spec()

    def time_step_spec(self) -> TimeStep:
        return self._env.time_step_spec()._replace(observation=self.observation_spec())


class EnvState(wrapt.ObjectProxy):
    """Acts as the state that the inner env gave, and carries what the layers above it need."""

    def __init__(self, inner: Any, saved: dict[str, Any]) -> None:
        super().__init__(inner)
        self._self_saved = saved

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return EnvState, (self.__wrapped__, self._self_saved)

    def __copy__(self) -> EnvState:
        return EnvState(copy.copy(self.__wrapped__), self._self_saved)

    def __deepcopy__(self, memo: dict[int, Any]) -> EnvState:
        return EnvState(*copy.deepcopy((self.__wrapped__, self._self_saved), memo))

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def open_state(state: Any) -> tuple[Any, dict[str, Any]]:
    """The inner env's state, and what was saved with it: nothing for a state built by hand."""
    return (state.__wrapped__, state._self_saved) if type(state) is EnvState else (state, {})


def extend_state(state: Any, **saved: Any) -> EnvState:
    inner, earlier = open_state(state)
    return EnvState(inner, {**earlier, **copy.deepcopy(saved)})
