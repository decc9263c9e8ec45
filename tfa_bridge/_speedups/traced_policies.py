"""Eager calls of a `TFPolicy` as calls of a graph, where tracing cannot change what it does.

A trace runs Python only once. So a policy is traced only if all of its code is the libraries' own,
and its trace is dropped when an attribute of it or of its networks is set to something else.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial, wraps
from operator import is_
from types import MethodType

import numpy as np

import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep
from tf_agents.typing.types import NestedTensor, Seed

from .._patches.changes import Change
from . import internals
from .repeats import RepeatedCall, cache_of, skip_autograph

_LIBRARIES = {"tf_agents", "tensorflow", "tensorflow_probability", "keras", "tf_keras"}
_LIBRARIES |= {"tfa_bridge", "builtins", "weakref"}


class _PolicyCall(RepeatedCall):
    """The calls of one policy, and the attributes that its traces have taken for constants."""

    def __init__(self, policy: TFPolicy) -> None:
        super().__init__(policy)
        self._assumed: list[tuple[dict[str, object], list[object]]] = []

    def may_trace(self) -> bool:
        modules = (self.owner(), *self.owner().submodules)
        self._assumed = [(vars(module), list(vars(module).values())) for module in modules]
        return all(map(_is_library_code, (*modules, *(values for _, values in self._assumed))))

    def is_stale(self) -> bool:
        return not all(
            len(now) == len(then) and all(map(is_, now.values(), then))
            for now, then in self._assumed
        )


def _is_library_code(value: object) -> bool:
    """Whether a value holds no code of the program's, and no array that may change in place."""
    if isinstance(value, list | tuple | dict):
        return all(map(_is_library_code, value.values() if isinstance(value, dict) else value))
    if isinstance(value, partial):
        return _is_library_code([value.func, value.args, value.keywords])
    if isinstance(value, MethodType):
        return _is_library_code([value.__func__, type(value.__self__)])
    if callable(value) or isinstance(value, tf.Module):
        return str(getattr(value, "__module__", "builtins")).partition(".")[0] in _LIBRARIES
    return not isinstance(value, np.ndarray)


def traced_policies() -> Iterator[Change]:
    """Replaces `TFPolicy.action`, so that a policy which is called eagerly and often is traced."""
    stock = TFPolicy.action

    @skip_autograph
    def function_for(
        policy: TFPolicy, time_step: TimeStep, policy_state: NestedTensor, seed: Seed | None
    ) -> internals.Function | None:
        if seed is not None or not tf.executing_eagerly():
            return None
        return cache_of(policy, _PolicyCall).function_for(stock, (time_step, policy_state))

    @wraps(stock)  # AutoGraph must pass through this one, to reach a subclass's methods
    def action(
        self: TFPolicy,
        time_step: TimeStep,
        policy_state: NestedTensor = (),
        seed: Seed | None = None,
    ) -> PolicyStep:
        function = function_for(self, time_step, policy_state, seed)
        if function is None:
            return stock(self, time_step, policy_state, seed)
        return function(time_step, policy_state)

    yield "policies.tf_policy", "TFPolicy.action", action
