"""`export_policy`: a policy and the transforms around it, as one plain SavedModel."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from itertools import takewhile

import tensorflow as tf
from tf_agents.environments import (
    BatchedPyEnvironment,
    ParallelPyEnvironment,
    PyEnvironment,
    TFEnvironment,
    wrappers,
)
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import StepType, TimeStep

from .._envs.batch import BatchOfOne
from .._sources.layers import envs_inside, is_tf_agents_env
from .._spaces import nest
from .._spaces.errors import show, show_some
from .._spaces.leaf import Leaf
from .._spaces.masks import MASK_KEY, Mask
from .adapted import AdaptedEnvironment
from .inside import refuse_foreign_statistics
from .ops import Array, Nest
from .policies import Policy, SavedPolicy, act_in_graph, open_policy, require_env
from .saving import save_model
from .statistics import own_statistics
from .tensor_ops import TENSORS, require

FORMAT_VERSION = 1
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


def export_policy(
    policy: Policy, env: PyEnvironment | TFEnvironment, folder: str | os.PathLike[str]
) -> None:
    """Checks the arguments of `tfa_bridge.export_policy`, and writes the model."""
    require_env("export_policy", env)
    given, policy = policy, open_policy("export_policy", policy, env)
    if not isinstance(policy, (TFPolicy, SavedPolicy)):
        raise TypeError(
            f"export_policy: expected a TFPolicy or one that PolicySaver saved, found "
            f"{show(policy)}. Of an agent, pass agent.policy; Python code cannot go into a "
            "SavedModel, and a saved policy must take time steps, not an input_fn's input."
        )
    if isinstance(policy, SavedPolicy) and policy.batch_size:
        raise ValueError(
            f"export_policy: expected a policy for batches of any size, found one that was saved "
            f"with batch_size={policy.batch_size}. Save it with batch_size=None."
        )
    server = _Server(policy, env)
    refuse_foreign_statistics("export_policy", env)
    with own_statistics("export_policy", given, env):
        save_model(*server.model(), folder)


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


class _Server:
    """Builds the graph. The state is a flat dict of tensors, all of which start as zeros."""

    def __init__(self, policy: Policy, env: PyEnvironment | TFEnvironment) -> None:
        self._policy, self._env = policy, env
        self._adapted = adapted = _find_adapted(env)
        original = env if adapted is None else adapted.wrapped_env()
        self._observations = nest.describe_specs(original.observation_spec(), "observation")
        self._actions = nest.describe_specs(original.action_spec(), "action")
        _require_text_keys(self._observations, "observation")
        _require_text_keys(self._actions, "action")
        stacks = [] if adapted is None else adapted._plan.observations.stacks
        memory = tf.nest.flatten(policy.policy_state_spec)
        self._state = {f"stack_{i}": _batched(stack.kept) for i, stack in enumerate(stacks)}
        self._state |= {f"policy_{i}": _batched(spec) for i, spec in enumerate(memory)}
        if self._state:
            self._state["started"] = tf.TensorSpec([None], tf.bool)

    def initial_state(self, batch_size: Array) -> State:
        """Returns the state of so many lanes at an episode's start."""
        specs = self._state.items()
        return {name: tf.zeros([batch_size, *spec.shape[1:]], spec.dtype) for name, spec in specs}

    def act(self, observation: Nest, state: State) -> tuple[Nest, State]:
        """Returns the env's action for the env's observation, and the next state."""
        arrays = nest.flatten(self._observations, observation, "observation")
        for leaf, array in zip(nest.leaves(self._observations), arrays, strict=True):
            if leaf.dtype.kind == "f":  # the largest of some NaNs is an ordinary discrete action
                TENSORS.refuse_nan(leaf, array, "Fix what makes the observation.")
        size = tf.shape(arrays[0])[:1]
        starts = ~state["started"] if state else tf.fill(size, False)
        following = {"started": tf.fill(size, True)} if state else {}
        adapted, policy = self._adapted, self._policy
        if adapted is not None and adapted._plan.observations.changes:
            plan = adapted._plan.observations
            encoded = plan.encode(observation, TENSORS)
            arrays = plan.arrange(encoded, adapted._stream.moments, TENSORS)
            for i, stack in enumerate(plan.stacks):
                name = f"stack_{i}"
                following[name] = stack.push(state[name], arrays[i], starts, TENSORS)
                arrays[i] = stack.show(following[name], TENSORS)
            observation = plan.finish(arrays, observation, TENSORS)
        if adapted is None or adapted._plan.observations.has_mask:
            observation = _refuse_empty_masks(observation, self._env.action_spec())
        specs = policy.time_step_spec
        time_step = TimeStep(
            tf.where(starts, StepType.FIRST, StepType.MID),
            tf.nest.map_structure(lambda s: tf.zeros([size[0], *s.shape], s.dtype), specs.reward),
            tf.ones(size, specs.discount.dtype),
            in_containers_of(specs.observation, observation),
        )
        names = [f"policy_{i}" for i in range(len(tf.nest.flatten(policy.policy_state_spec)))]
        memory = tf.nest.pack_sequence_as(policy.policy_state_spec, [state[n] for n in names])
        action, memory = act_in_graph(policy, time_step, memory)
        if tf.inside_function():
            _refuse_reading(time_step)
        following |= zip(names, tf.nest.flatten(memory), strict=True)
        if adapted is not None:
            action = adapted._plan.actions.to_env(action, TENSORS)
        parts = zip(nest.leaves(self._actions), nest.leaves(action), strict=True)
        action = nest.pack(self._actions, [TENSORS.cast(part, x.dtype) for x, part in parts])
        return action, following

    def model(self) -> tuple[tf.Module, tf.types.experimental.ConcreteFunction]:
        """Returns the module to save, and its serving signature.

        The module refers to the variables alone, so loading it needs none of their owners' classes.
        """
        model = tf.Module()
        observations = nest.map_leaves(_batched, self._observations)
        model.act = act = tf.function(
            lambda observation, state: self.act(observation, state),
            input_signature=[observations, self._state],
            autograph=False,
        )
        model.initial_state = tf.function(
            lambda batch_size: self.initial_state(batch_size),
            input_signature=[tf.TensorSpec((), tf.int32)],
            autograph=False,
        )
        traced = act.get_concrete_function()
        _refuse_python_ops(traced.graph.as_graph_def())
        model.weights = list(traced.variables)
        model.format_version = tf.Variable(FORMAT_VERSION, trainable=False, name="format_version")

        seen, taken = _names(self._observations), _names(self._actions)
        inputs = dict(zip(seen, nest.leaves(observations), strict=True))
        inputs |= {f"state_{name}": spec for name, spec in self._state.items()}

        def serve(**tensors: Array) -> dict[str, Array]:
            observation = nest.pack(self._observations, [tensors[name] for name in seen])
            action, state = act(observation, {n: tensors[f"state_{n}"] for n in self._state})
            outputs = dict(zip(taken, nest.leaves(action), strict=True))
            return outputs | {f"state_{name}": tensor for name, tensor in state.items()}

        named = {name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in inputs.items()}
        return model, tf.function(serve, autograph=False).get_concrete_function(**named)


def _refuse_empty_masks(observation: Nest, action_spec: Nest) -> Nest:
    """Returns the observation, whose mask fails to compute if it leaves a part no value."""
    mask: Array = observation.get(MASK_KEY) if isinstance(observation, Mapping) else None
    actions = Mask.of(nest.describe_specs(action_spec, "action"))
    if not tf.is_tensor(mask) or actions is None:
        return observation
    size = mask.shape[1:].num_elements()
    flags = tf.cast(tf.cast(tf.reshape(mask, [-1, size]), tf.bool), tf.float32)
    parts = tf.split(flags, actions.sizes if sum(actions.sizes) == size else [size], axis=1)
    is_valid = tf.reduce_min(tf.stack([tf.reduce_max(part, axis=1) for part in parts])) > 0
    message = (
        f"observation/{MASK_KEY}: expected a mask that allows a value for each part of the action, "
        "found one that allows none. Allow one; where an episode has ended, pass all ones."
    )
    # TFLite drops an assertion, but it does stop at an index that is out of range.
    with tf.control_dependencies([require(is_valid, message)]):
        mask = tf.gather(mask[None], 1 - tf.cast(is_valid, tf.int32))
    return nest.rebuild(observation, {**observation, MASK_KEY: mask})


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
            f"{show_some(structure)}. A SavedModel holds no others: rename them in the env."
        )
    for _, child in nest.children(structure):
        _require_text_keys(child, path)


def _refuse_python_ops(graph: tf.compat.v1.GraphDef) -> None:
    bodies = [graph.node, *(function.node_def for function in graph.library.function)]
    if any(node.op in _PYTHON_OPS for body in bodies for node in body):
        raise ValueError(
            "export_policy: the policy calls Python through tf.py_function or tf.numpy_function, "
            "which no other process could run. Write that part in TensorFlow ops."
        )
