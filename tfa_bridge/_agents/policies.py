"""TF, Python and saved policies behind one call, and whether a policy fits an env."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

import tensorflow as tf
from tf_agents.environments import PyEnvironment, TFEnvironment
from tf_agents.policies import py_policy, py_tf_eager_policy, tf_policy
from tf_agents.trajectories import PolicyStep, StepType, TimeStep

from .._sources.layers import is_tf_agents_env
from .._spaces import nest
from .._spaces.errors import show
from .._spaces.leaf import Leaf
from .._spaces.masks import MASK_KEY
from .ops import Array, Nest

Policy: TypeAlias = Any  # a TFPolicy, a PyPolicy, or what PolicySaver saved
Actor: TypeAlias = Callable[[TimeStep], Nest]  # from arrays to arrays; it keeps the policy's state


def unbatched(specs: Nest) -> Nest:
    """Returns the specs of a function's signature without their batch axis."""
    return tf.nest.map_structure(lambda spec: tf.TensorSpec(spec.shape[1:], spec.dtype), specs)


class SavedPolicy:
    """A loaded `PolicySaver` model, with the specs that the signature of its `action` holds.

    Those have no bounds, so `action_spec` is taken from its Python wrapper where there is one.
    """

    def __init__(self, model: tf.Module, action_spec: Nest | None) -> None:
        self._model, function = model, model.action.concrete_functions[0]
        time_steps, state, *_ = function.structured_input_signature[0]
        self.batch_size = time_steps.step_type.shape[0]
        self.time_step_spec, self.policy_state_spec = unbatched((time_steps, state))
        actions = unbatched(function.structured_outputs.action)
        self.action_spec = actions if action_spec is None else action_spec

    def action(self, time_step: TimeStep, state: Nest) -> PolicyStep:
        """Acts on a batch of time steps."""
        return self._model.action(time_step, state)

    def get_initial_state(self, batch_size: Array) -> Nest:
        """Returns the state at an episode's start."""
        return self._model.get_initial_state(*([] if self.batch_size else [batch_size]))


def require_env(caller: str, env: object) -> None:
    """Raises TypeError unless it is an env of TF-Agents."""
    if not is_tf_agents_env(env):
        raise TypeError(
            f"{caller}: expected a PyEnvironment or TFEnvironment, found {show(env)}. The policy "
            "comes first; pass what adapt returned, or wrap a Gym env with tfa_bridge.wrap_env."
        )


def open_policy(caller: str, policy: Policy, env: PyEnvironment | TFEnvironment) -> Policy:
    """Returns the TF policy or `SavedPolicy` inside a policy, if any, once it fits the env."""
    given, eager = policy, py_tf_eager_policy.PyTFEagerPolicyBase
    if isinstance(policy, eager) and type(policy)._action is eager._action:  # not overridden
        policy = policy._policy
    functions = getattr(getattr(policy, "action", None), "concrete_functions", None)
    if functions and hasattr(functions[0].structured_input_signature[0][0], "step_type"):
        policy = SavedPolicy(policy, getattr(given, "action_spec", None))
    if isinstance(policy, (tf_policy.TFPolicy, SavedPolicy)):
        _require_fit(
            caller, "observation", policy.time_step_spec.observation, env.observation_spec()
        )
        _require_fit(caller, "action", policy.action_spec, env.action_spec())
    return policy


def paired(name: str, own: Nest, others: Nest) -> list[tuple[Leaf, Leaf | None]]:
    """Pairs leaves by path, since a policy may ignore keys of an observation."""
    offered = {leaf.path: leaf for leaf in nest.leaves(nest.describe_specs(others, name))}
    return [(leaf, offered.get(leaf.path)) for leaf in nest.leaves(nest.describe_specs(own, name))]


def _require_fit(caller: str, name: str, own: Nest, others: Nest) -> None:
    for leaf, other in paired(name, own, others):
        if other is None or not _fits(leaf, other, is_action=name == "action"):
            paths = [other.path for other, _ in paired(name, others, others)]
            mask_fix = " If it was trained without the env's mask, adapt with mask=False."
            raise ValueError(
                f"{caller}: the policy expects {leaf.path} to be {outline(leaf)}, and the env has "
                f"{outline(other) if other else 'only ' + ', '.join(paths)}. Pass the adapted env "
                "that the policy was built for, or one from its for_evaluation()."
                f"{mask_fix * any(MASK_KEY in path for path in paths)}"
            )


def _fits(leaf: Leaf, other: Leaf, is_action: bool) -> bool:
    if leaf.shape != other.shape:
        return False
    if not is_action:
        return leaf.dtype == other.dtype
    if leaf.is_discrete and other.is_discrete and leaf.bounded:
        return bool((leaf.low == other.low).all() and (leaf.high == other.high).all())
    return leaf.is_discrete == other.is_discrete


def outline(leaf: Leaf) -> str:
    """Describes a leaf's dtype, shape and bounds, for a message."""
    bounds = f" in [{leaf.low.min()!s}, {leaf.high.max()!s}]" if leaf.size and leaf.bounded else ""
    return f"{leaf.dtype} of shape {leaf.shape}{bounds}"


def act_in_graph(policy: Policy, time_step: TimeStep, state: Nest) -> tuple[Nest, Nest]:
    """Returns the action and the next state. The state starts anew in the lanes that are FIRST."""
    if tf.nest.flatten(state) and not getattr(policy, "_automatic_state_reset", False):
        is_first = tf.equal(time_step.step_type, StepType.FIRST)
        initial = policy.get_initial_state(tf.shape(is_first)[0])
        state = tf.nest.map_structure(
            lambda a, b: tf.compat.v1.where(is_first, a, b), initial, state
        )
    step = policy.action(time_step, state)
    return step.action, step.state


def actor_for(policy: Policy, env: PyEnvironment | TFEnvironment, seed: int | None) -> Actor:
    """Returns a function that gives the policy's action for each time step of the env."""
    policy = open_policy("evaluate", policy, env)
    if not all(callable(getattr(policy, name, None)) for name in ("action", "get_initial_state")):
        raise TypeError(
            f"evaluate: expected a TF-Agents policy, an export, a function or 'random', found "
            f"{show(policy)}. Of an agent, pass agent.policy."
        )
    size = env.batch_size if env.batched else None
    if isinstance(policy, py_policy.PyPolicy):
        return _PythonActor(policy, size)
    return _TensorActor(policy, size, env.time_step_spec(), seed)


class _PythonActor:
    """Runs a Python policy, and restarts its state in the lanes that are FIRST."""

    def __init__(self, policy: py_policy.PyPolicy, size: int | None) -> None:
        self._policy, self._size = policy, size
        self._state = policy.get_initial_state(size)

    def __call__(self, time_step: TimeStep) -> Nest:
        is_first = np.asarray(time_step.step_type == StepType.FIRST)

        def restart(initial: Array, state: Array) -> Array:
            if np.shape(state)[:1] != is_first.shape:  # it is shared by all lanes
                return state
            return np.where(is_first.reshape(-1, *[1] * (np.ndim(state) - 1)), initial, state)

        if is_first.any():
            initial = self._policy.get_initial_state(self._size)
            is_all = is_first.all()
            self._state = (
                initial if is_all else tf.nest.map_structure(restart, initial, self._state)
            )
        action, self._state, _ = self._policy.action(time_step, self._state)
        return action


class _TensorActor:
    """Runs a TF policy, traced anew so that a seed starts its random ops from the beginning."""

    def __init__(self, policy: Policy, size: int | None, specs: TimeStep, seed: int | None) -> None:
        self._is_single = size is None
        self._leaves = nest.describe_specs(specs, "")
        leaves = nest.leaves(self._leaves)
        self._dtypes = [tf.as_dtype(leaf.dtype) for leaf in leaves]
        initial = policy.get_initial_state(size or 1)
        self._state = tf.nest.flatten(initial)

        if seed is None:  # under a global seed, every new graph would draw the same numbers
            seed = int(tf.random.uniform((), maxval=2**31 - 1, dtype=tf.int32))

        def act(*flat: Array) -> tuple[Nest, list[Array]]:
            if not tf.executing_eagerly():
                tf.compat.v1.get_default_graph().seed = int(seed)  # the global seed is the user's
            time_step = nest.pack(self._leaves, flat[: len(leaves)])
            state = tf.nest.pack_sequence_as(initial, flat[len(leaves) :])
            action, state = act_in_graph(policy, time_step, state)
            return action, tf.nest.flatten(state)

        self._act = act
        inputs = [tf.TensorSpec((size or 1, *leaf.shape), leaf.dtype) for leaf in leaves]
        inputs += [tf.TensorSpec.from_tensor(tf.convert_to_tensor(x)) for x in self._state]
        # A policy that cannot be traced runs eagerly, where a true fault is raised again.
        with suppress(Exception):
            self._act = tf.function(act, autograph=False).get_concrete_function(*inputs)

    def __call__(self, time_step: TimeStep) -> Nest:
        parts = nest.flatten(self._leaves, time_step, "")
        if self._is_single:
            parts = [np.asarray(part)[None] for part in parts]
        action, self._state = self._act(*map(tf.constant, parts, self._dtypes), *self._state)
        row = (0, ...) if self._is_single else ...
        return tf.nest.map_structure(lambda tensor: tensor.numpy()[row], action)
