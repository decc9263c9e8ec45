"""Policies that are called from Python, one step at a time."""

from __future__ import annotations

from collections.abc import Iterator
from functools import wraps
from typing import Any

import tensorflow as tf
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicyBase
from tf_agents.trajectories import PolicyStep, TimeStep
from tf_agents.typing.types import NestedTensor, Seed
from tf_agents.utils import nest_utils

from .._patches.changes import Change
from .arrays import batched, is_numeric, map_leaves
from .internals import to_tensor


def _as_tensor(leaf: Any) -> tf.Tensor:
    return to_tensor(leaf) if is_numeric(leaf) else tf.convert_to_tensor(leaf)


def python_policies() -> Iterator[Change]:
    """Replaces the step of `PyTFEagerPolicy`, which walks the time step twice through `tf.nest`."""
    stock = PyTFEagerPolicyBase._action

    @wraps(stock)
    def action(
        self: PyTFEagerPolicyBase,
        time_step: TimeStep,
        policy_state: NestedTensor,
        seed: Seed | None = None,
    ) -> PolicyStep:
        if seed is not None or not tf.executing_eagerly():
            return stock(self, time_step, policy_state, seed)
        if not self._batch_time_steps:
            return self._policy_action_fn(map_leaves(_as_tensor, time_step), policy_state)
        batch = map_leaves(lambda leaf: _as_tensor(batched(leaf)), time_step)
        step = self._policy_action_fn(batch, policy_state)
        unbatched = nest_utils.unbatch_nested_tensors_to_arrays
        return step._replace(action=unbatched(step.action), info=unbatched(step.info))

    yield "policies.py_tf_eager_policy", "PyTFEagerPolicyBase._action", action
