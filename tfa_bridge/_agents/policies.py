"""TF, Python and saved policies behind one call, and whether a policy fits an env."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

import tensorflow as tf
from tf_agents.environments import PyEnvironment, TFEnvironment
from tf_agents.policies import py_policy, py_tf_eager_policy, tf_policy
from tf_agents.trajectories import StepType, TimeStep

from .._spaces import nest
from .._spaces.errors import show, warn
from .._spaces.leaf import Leaf
from .normalizing import LIMIT
from .ops import Array, Nest
from .tensor_ops import TENSORS

Policy: TypeAlias = Any  # a TFPolicy, a PyPolicy, or what PolicySaver saved
Actor: TypeAlias = Callable[[TimeStep], Nest]  # from arrays to arrays; it keeps the policy's state


def unwrap_eager(policy: Policy) -> Policy:
    """The TF policy inside a `PyTFEagerPolicy`, unless a subclass acts in a way of its own."""
    base = py_tf_eager_policy.PyTFEagerPolicyBase
    is_plain = isinstance(policy, base) and type(policy)._action is base._action
    return policy._policy if is_plain else policy


def require_fit(caller: str, policy: Policy, env: PyEnvironment | TFEnvironment) -> None:
    """A policy may ignore keys of an observation, as TF-Agents lets it."""
    if not isinstance(policy, tf_policy.TFPolicy):
        return
    normalizes = bool(getattr(getattr(env, "_stream", None), "moments", None))
    pairs = (
        ("observation", policy.time_step_spec.observation, env.observation_spec()),
        ("action", policy.action_spec, env.action_spec()),
    )
    for name, own, others in pairs:
        offered = {x.path: x for x in nest.leaves(nest.describe_specs(others, name))}
        for leaf in nest.leaves(nest.describe_specs(own, name)):
            other = offered.get(leaf.path)
            if other is None or not _fits(leaf, other, is_action=name == "action"):
                found = outline(other) if other else f"only {', '.join(offered)}"
                raise ValueError(
                    f"{caller}: the policy expects {leaf.path} to be {outline(leaf)}, and the env "
                    f"has {found}. Pass the adapted env that the policy was built for, or one "
                    "from its for_evaluation()."
                )
            if name == "observation" and (_is_normalized(leaf) & ~_is_normalized(other)).any():
                warn(
                    f"{leaf.path}: the policy was built for values from {-LIMIT} to {LIMIT}, as "
                    "normalize=True gives them, and this env has other bounds. If it was trained "
                    "so, pass the training env or one from its for_evaluation()."
                )
            elif (
                name == "observation"
                and normalizes
                and (_is_normalized(other) & ~_is_normalized(leaf)).any()
            ):
                warn(
                    f"{leaf.path}: this env has normalize=True, and the policy was built for other "
                    "bounds. If it was trained on plain values, pass an env that gives them."
                )


def _is_normalized(leaf: Leaf) -> np.ndarray:
    """For each element, as far as its bounds can tell."""
    if leaf.dtype != np.float32:
        return np.zeros(leaf.shape, bool)
    return np.asarray((leaf.low == -LIMIT) & (leaf.high == LIMIT))


def _fits(leaf: Leaf, other: Leaf, is_action: bool) -> bool:
    if leaf.shape != other.shape:
        return False
    if not is_action:
        return leaf.dtype == other.dtype
    if leaf.is_discrete and other.is_discrete and leaf.bounded:
        return bool((leaf.low == other.low).all() and (leaf.high == other.high).all())
    return leaf.is_discrete == other.is_discrete


def outline(leaf: Leaf) -> str:
    bounds = f" in [{leaf.low.min()!s}, {leaf.high.max()!s}]" if leaf.size and leaf.bounded else ""
    return f"{leaf.dtype} of shape {leaf.shape}{bounds}"


def act_in_graph(policy: Policy, time_step: TimeStep, state: Nest) -> tuple[Nest, Nest]:
    """The action and the next state, with the state begun anew in the lanes that are FIRST."""
    if tf.nest.flatten(state) and not getattr(policy, "_automatic_state_reset", False):
        is_first = tf.equal(time_step.step_type, StepType.FIRST)
        initial = policy.get_initial_state(tf.shape(is_first)[0])
        state = tf.nest.map_structure(lambda a, b: TENSORS.by_lane(is_first, a, b), initial, state)
    step = policy.action(time_step, state)
    return step.action, step.state


def actor_for(policy: Policy, env: PyEnvironment | TFEnvironment, seed: int | None) -> Actor:
    policy = unwrap_eager(policy)
    if not all(callable(getattr(policy, name, None)) for name in ("action", "get_initial_state")):
        raise TypeError(
            f"evaluate: expected a TF-Agents policy, found {show(policy)}. Of an agent, pass "
            "agent.policy. A model from export_policy is not one: call its act yourself."
        )
    require_fit("evaluate", policy, env)
    size = env.batch_size if env.batched else None
    if isinstance(policy, py_policy.PyPolicy):
        return _PythonActor(policy, size)
    return _TensorActor(policy, size, env.time_step_spec(), seed)


class _PythonActor:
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
    """It traces the policy anew, so that a seed starts its random ops from the beginning."""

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
