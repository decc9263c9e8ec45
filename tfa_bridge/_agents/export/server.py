"""The graph of an export: a policy and the transforms around it, with a flat state."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple

import numpy as np

import tensorflow as tf
from tf_agents.environments import (
    BatchedPyEnvironment,
    ParallelPyEnvironment,
    PyEnvironment,
    TFEnvironment,
    wrappers,
)
from tf_agents.trajectories import StepType, TimeStep

from ..._envs.batch import BatchOfOne
from ..._sources.layers import envs_inside, is_tf_agents_env
from ..._spaces import nest
from ..._spaces.errors import show_some
from ..._spaces.leaf import Leaf
from ..._spaces.masks import MASK_KEY, Mask
from ..._spaces.rewards import FLOAT32_MAX
from ..adapted import AdaptedEnvironment
from ..memory import Moments
from ..ops import NARROW_FIX, Array, Nest
from ..policies import Policy, act_in_graph
from ..tensor_ops import TensorOps

FORMAT_VERSION = 1
STATE = "state_"  # in a signature, in front of each name of the state
_UNREPEATABLE_OPS = re.compile(r"Random|Multinomial|TruncatedNormal|^Assign|^ResourceScatter")
_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_PASSING_OPS = {"Shape", "Rank", "Identity", "PartitionedCall", "StatefulPartitionedCall"}
# These change no observation and no action.
_TRANSPARENT = (
    BatchOfOne,
    BatchedPyEnvironment,
    wrappers.ActionRepeat,
    wrappers.PerformanceProfiler,
    wrappers.RunStats,
    wrappers.TimeLimit,
)

State = dict[str, Array]


class Model(NamedTuple):
    """A traced export.

    Attributes:
        module: It refers to the variables alone, so loading it needs none of their owners' classes.
        signature: The function from and to named tensors.
        unrepeatable: The kinds of its ops by which two calls may differ.
    """

    module: tf.Module
    signature: tf.types.experimental.ConcreteFunction
    unrepeatable: list[str]

    def run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Calls the signature on arrays."""
        outputs = self.signature(**{name: tf.constant(x) for name, x in inputs.items()})
        return {name: tensor.numpy() for name, tensor in outputs.items()}


def _find_adapted(env: PyEnvironment | TFEnvironment) -> AdaptedEnvironment | None:
    """Returns the one adapted env whose transforms the export needs, if there is one."""
    inside = envs_inside(env)
    if any(vars(layer).get("_holds_adapted") for layer in filter(is_tf_agents_env, inside)):
        raise ValueError(
            "export_policy: expected adapt outside load_batch and wrap_env, found an adapted env "
            "inside them, whose transforms would be lost. Pass that env itself, or call adapt "
            "once, on the whole batch."
        )
    adapted = next((layer for layer in inside if isinstance(layer, AdaptedEnvironment)), None)
    for layer in takewhile(lambda layer: layer is not adapted, inside):
        if isinstance(layer, ParallelPyEnvironment):
            raise ValueError(
                "export_policy: the lanes of a ParallelPyEnvironment are in other processes, so it "
                "cannot be seen how they were adapted. Pass one env that is made as they are."
            )
        if adapted and not isinstance(layer, TFEnvironment) and type(layer) not in _TRANSPARENT:
            raise ValueError(
                f"export_policy: {type(layer).__name__} is a wrapper around the adapted env, and "
                "what it does cannot be exported. If it changes no observation or action, pass the "
                "adapted env itself. Or put it inside adapt; for HistoryWrapper, use stack=."
            )
    return adapted


class Server:
    """Builds the graph. The state is a flat dict of tensors, all of which start as zeros."""

    def __init__(
        self, policy: Policy, env: PyEnvironment | TFEnvironment, ops: type[TensorOps] = TensorOps
    ) -> None:
        self._policy, self._new_ops = policy, ops
        self.adapted = adapted = _find_adapted(env)
        original = env if adapted is None else adapted.wrapped_env()
        self.observations = nest.describe_specs(original.observation_spec(), "observation")
        self._actions = nest.describe_specs(original.action_spec(), "action")
        _require_text_keys(self.observations, "observation")
        _require_text_keys(self._actions, "action")
        self.observation_names, self.action_names = _names(self.observations), _names(self._actions)
        plan = None if adapted is None else adapted._plan.observations
        self.observation_plan = plan if plan and plan.changes else None
        self._mask = Mask.of(nest.describe_specs(env.action_spec(), "action"))
        is_offered = isinstance(self.observations, Mapping) and MASK_KEY in self.observations
        has_mask = plan.has_mask if plan else is_offered and self._mask is not None
        self.masks: list[Leaf] = nest.leaves(self.observations[MASK_KEY]) if has_mask else []
        stacks, memory = plan.stacks if plan else [], tf.nest.flatten(policy.policy_state_spec)
        self._memory = {f"policy_{i}": _batched(spec) for i, spec in enumerate(memory)}
        self._state = {f"stack_{i}": _batched(stack.kept) for i, stack in enumerate(stacks)}
        self._state |= self._memory
        if self._state:
            self._state["started"] = tf.TensorSpec([None], tf.bool)

    @property
    def moments(self) -> dict[int, Moments]:
        """The statistics in use, which a saved policy may have lent to the env."""
        return self.adapted._stream.moments if self.adapted else {}

    def initial_state(self, batch_size: Array) -> State:
        """Returns the state of so many lanes at an episode's start."""
        specs = self._state.items()
        return {name: tf.zeros([batch_size, *spec.shape[1:]], spec.dtype) for name, spec in specs}

    def act(self, observation: Nest, state: State) -> tuple[Nest, State]:
        """Returns the env's action for the env's observation, and the next state."""
        ops, adapted = self._new_ops(), self.adapted
        arrays = nest.flatten(self.observations, observation, "observation")
        self._check_values(arrays, ops)
        size = tf.shape(arrays[0])[:1]
        starts = ~state["started"] if state else tf.fill(size, False)
        following = {"started": tf.fill(size, True)} if state else {}
        if plan := self.observation_plan:
            arrays = plan.arrange(plan.encode(observation, ops), self.moments, ops)
            for i, stack in enumerate(plan.stacks):
                name = f"stack_{i}"
                following[name] = stack.push(state[name], arrays[i], starts, ops)
                arrays[i] = stack.show(following[name], ops)
            observation = plan.finish(arrays, observation, ops)
        if self.masks:
            ops.require(
                self.has_action(observation),
                f"observation/{MASK_KEY}: expected a mask that allows a value for each part of the "
                "action, found one that allows none. Allow one; where an episode has ended, pass "
                "all ones.",
            )
        action, memory = self.decide(observation, starts, state)
        if adapted:
            action = adapted._plan.actions.to_env(action, ops)
        parts = zip(nest.leaves(self._actions), nest.leaves(action), strict=True)
        arrays = [ops.after_checks(ops.cast(part, leaf.dtype)) for leaf, part in parts]
        return nest.pack(self._actions, arrays), following | memory

    def _check_values(self, arrays: list[Array], ops: TensorOps) -> None:
        """Refuses what would lead to an ordinary action, as the largest of some NaNs is."""
        normalized = {each.leaf.path for each in self.moments.values()}
        for leaf, array in zip(nest.leaves(self.observations), arrays, strict=True):
            if self.adapted and leaf in self.masks:
                flags = tf.cast(array, tf.float32)
                message = f"{leaf.path}: expected 0 or 1, found another value. 1 allows an action."
                ops.require(tf.equal(flags, 0) | tf.equal(flags, 1), message)
            elif leaf.dtype.kind == "f" and leaf.path in normalized:  # which clips an infinity
                ops.refuse_nan(leaf, array, "Fix what makes the observation.")
            elif leaf.dtype.kind == "f":
                ops.require(
                    tf.abs(tf.cast(array, tf.float32)) <= FLOAT32_MAX,
                    f"{leaf.path}: expected a number that fits float32, found NaN, an infinity or "
                    f"a larger one. {NARROW_FIX}",
                )

    def has_action(self, observation: Nest) -> Array:
        """Marks the lanes of the agent's observation whose mask leaves each part a value."""
        mask: Array = observation[MASK_KEY] if self.masks else None
        if not tf.is_tensor(mask) or self._mask is None:
            return True
        size, sizes = mask.shape[1:].num_elements(), self._mask.sizes
        flags = tf.cast(tf.cast(tf.reshape(mask, [-1, size]), tf.bool), tf.float32)
        parts = tf.split(flags, sizes if sum(sizes) == size else [size], axis=1)
        return tf.reduce_min(tf.stack([tf.reduce_max(part, axis=1) for part in parts]), axis=0) > 0

    def decide(self, observation: Nest, starts: Array, state: State) -> tuple[Nest, State]:
        """Returns the agent's action for the agent's observation, and the policy's next state."""
        policy, size = self._policy, tf.shape(starts)
        specs = policy.time_step_spec
        time_step = TimeStep(
            tf.where(starts, StepType.FIRST, StepType.MID),
            tf.nest.map_structure(lambda s: tf.zeros([size[0], *s.shape], s.dtype), specs.reward),
            tf.ones(size, specs.discount.dtype),
            in_containers_of(specs.observation, observation),
        )
        memory = [state[name] for name in self._memory]
        action, memory = act_in_graph(
            policy, time_step, tf.nest.pack_sequence_as(policy.policy_state_spec, memory)
        )
        if tf.inside_function():
            _refuse_reading(time_step)
        return action, dict(zip(self._memory, tf.nest.flatten(memory), strict=True))

    def trace(self) -> Model:
        """Traces the graph, with the statistics as they are now."""
        module = tf.Module()
        observations = nest.map_leaves(_batched, self.observations)
        module.act = act = tf.function(
            lambda observation, state: self.act(observation, state),
            input_signature=[observations, self._state],
            autograph=False,
        )
        module.initial_state = tf.function(
            lambda batch_size: self.initial_state(batch_size),
            input_signature=[tf.TensorSpec((), tf.int32)],
            autograph=False,
        )
        traced = act.get_concrete_function()
        kinds = _kinds_of_ops(traced.graph.as_graph_def())
        if kinds & _PYTHON_OPS:
            raise ValueError(
                "export_policy: the policy calls Python through tf.py_function or "
                "tf.numpy_function, which no other process could run. Write that part in "
                "TensorFlow ops."
            )
        for variable in traced.variables:
            if variable.dtype.is_floating and np.isnan(variable.numpy()).any():
                raise ValueError(
                    f"export_policy: expected numbers in the variable {variable.name}, found NaN. "
                    "The policy has diverged: look for a NaN in its loss or its observations."
                )
        module.weights = list(traced.variables)
        module.format_version = tf.Variable(FORMAT_VERSION, trainable=False, name="format_version")

        seen = self.observation_names
        inputs = dict(zip(seen, nest.leaves(observations), strict=True))
        inputs |= {STATE + name: spec for name, spec in self._state.items()}
        inputs = {name: tf.TensorSpec(x.shape, x.dtype, name) for name, x in inputs.items()}

        def serve(**tensors: Array) -> dict[str, Array]:
            observation = nest.pack(self.observations, [tensors[name] for name in seen])
            action, state = act(observation, {n: tensors[STATE + n] for n in self._state})
            outputs = dict(zip(self.action_names, nest.leaves(action), strict=True))
            return outputs | {STATE + name: tensor for name, tensor in state.items()}

        signature = tf.function(serve, autograph=False).get_concrete_function(**inputs)
        return Model(module, signature, sorted(filter(_UNREPEATABLE_OPS.search, kinds)))


def _refuse_reading(time_step: TimeStep) -> None:
    """Raises if the policy has computed with the reward or the discount, which are stand-ins."""
    for tensor in tf.nest.flatten((time_step.reward, time_step.discount)):
        if any(op.type not in _PASSING_OPS for op in tensor.consumers()):
            raise ValueError(
                "export_policy: the policy reads the reward or the discount, and an export is "
                "given only observations. Put what it needs into the observation."
            )


def _batched(spec: Leaf | tf.TensorSpec) -> tf.TensorSpec:
    return tf.TensorSpec([None, *spec.shape], tf.as_dtype(spec.dtype))


def in_containers_of(specs: Nest, value: Nest) -> Nest:
    """Returns the value in the dicts and tuples of the specs, without the keys they lack."""
    leaves = nest.describe_specs(specs, "observation")
    if isinstance(leaves, Mapping):  # a policy may ignore keys
        return nest.rebuild(
            leaves, {key: in_containers_of(specs[key], value[key]) for key in specs}
        )
    return nest.pack(leaves, nest.leaves(value))


def _names(structure: Nest) -> list[str]:
    """Returns the leaves' paths, as distinct names that a signature accepts."""
    names: list[str] = []
    for leaf in nest.leaves(structure):
        name = re.sub(r"[^a-z0-9]", "_", leaf.path.lower())
        while name in names:
            name += "_"
        names.append(name)
    return names


def _require_text_keys(structure: Nest, path: str) -> None:
    if isinstance(structure, Mapping) and not all(isinstance(key, str) for key in structure):
        raise ValueError(
            f"export_policy: expected strings as the keys in {path}, found "
            f"{show_some(structure)}. An export holds no others: rename them in the env."
        )
    for _, child in nest.children(structure):
        _require_text_keys(child, path)


def _kinds_of_ops(graph: tf.compat.v1.GraphDef) -> set[str]:
    bodies = [graph.node, *(function.node_def for function in graph.library.function)]
    return {node.op for body in bodies for node in body}
