"""What `evaluate` takes besides TF-Agents' policies: an export, a function and "random"."""

from __future__ import annotations

import glob
import os
import shutil
import tempfile
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

import tensorflow as tf
from tf_agents.environments import PyEnvironment, TFEnvironment
from tf_agents.policies import py_tf_eager_policy
from tf_agents.trajectories import PolicyStep, StepType, TimeStep

from .._envs.batch import BatchOfOne
from .._envs.tf_env import BridgeTFEnvironment
from .._sampling.arrays import random_stream
from .._sources.layers import all_layers, holds_adapted, is_py_env
from .._sources.masks import lane_masks
from .._spaces import nest
from .._spaces.casting import as_numbers, cast
from .._spaces.describe import describe_observation
from .._spaces.errors import SpaceError, show
from .._spaces.leaf import Leaf
from .._spaces.masks import MASK_KEY, FoundMask, Mask, find_mask
from .adapted import AdaptedEnvironment
from .export import FORMAT_VERSION, in_containers_of
from .masking import MaskedEnvironment, mask_form, with_mask_shown
from .ops import Array, Nest
from .policies import Actor, Policy, SavedPolicy, unbatched
from .saving import holds_saved_policy

RANDOM = "random"

Env: TypeAlias = PyEnvironment | TFEnvironment


def loaded(policy: Policy) -> Policy:
    """Loads a folder, and makes a policy of a loaded export. Anything else is returned as it is."""
    if isinstance(policy, (str, os.PathLike)) and policy != RANDOM:
        folder = os.path.expanduser(policy)
        if glob.has_magic(folder) and os.path.isfile(f"{folder}/saved_model.pb"):
            with tempfile.TemporaryDirectory() as copies:  # TensorFlow takes the path for a pattern
                return loaded(shutil.copytree(folder, f"{copies}/model"))
        if not tf.saved_model.contains_saved_model(folder):
            raise ValueError(
                f"evaluate: expected {RANDOM!r} or a folder with a saved_model.pb, found "
                f"{folder!r}. Pass the folder that export_policy or PolicySaver wrote, or the "
                "policy/ in a run's folder."
            )
        if holds_saved_policy(folder):
            return py_tf_eager_policy.SavedModelPyTFEagerPolicy(folder, load_specs_from_pbtxt=True)
        policy = tf.saved_model.load(folder)
    is_export = all(hasattr(policy, name) for name in ("act", "initial_state", "format_version"))
    return ExportedPolicy(policy) if is_export else policy


class ExportedPolicy(SavedPolicy):
    """A model from `export_policy`, with the methods and the specs of a TF policy."""

    def __init__(self, model: tf.Module) -> None:
        if (version := int(model.format_version)) > FORMAT_VERSION:
            raise ValueError(
                f"evaluate: expected an export of format {FORMAT_VERSION}, found format {version}. "
                "Upgrade tfa_bridge."
            )
        self._model, function = model, model.act.concrete_functions[0]
        self.time_step_spec = TimeStep(
            (), (), (), unbatched(function.structured_input_signature[0][0])
        )
        self.action_spec = unbatched(function.structured_outputs[0])

    def get_initial_state(self, batch_size: Array) -> Nest:
        """Returns the state at an episode's start."""
        return self._model.initial_state(batch_size)

    def action(self, time_step: TimeStep, state: Nest) -> PolicyStep:
        """Acts on a batch of the original env's time steps."""
        seen = in_containers_of(self.time_step_spec.observation, time_step.observation)
        if (
            isinstance(seen, dict) and MASK_KEY in seen
        ):  # it may allow nothing once an episode is over
            seen[MASK_KEY] = tf.nest.map_structure(
                lambda mask: tf.compat.v1.where(time_step.is_last(), tf.ones_like(mask), mask),
                seen[MASK_KEY],
            )
        return PolicyStep(*self._model.act(seen, state))


def env_for(policy: Policy, env: Env) -> Env:
    """Returns the env to step: for an export and for "random", the one inside `adapt`."""
    is_export = isinstance(policy, ExportedPolicy)
    if not is_export and not (isinstance(policy, str) and policy == RANDOM):
        return env
    see_through = (BridgeTFEnvironment, BatchOfOne, AdaptedEnvironment, MaskedEnvironment)
    inner = next(layer for layer in all_layers(env) if not isinstance(layer, see_through))
    if is_export and holds_adapted(inner):
        raise ValueError(
            "evaluate: an exported policy acts on the env inside adapt, and here a wrapper or a "
            "batch stands around the adapted env. Pass an env that is not adapted."
        )
    if is_export and is_py_env(inner) and find_mask(policy.time_step_spec.observation, None):
        return with_mask_shown(inner, describe_observation(inner).observation)
    return inner


def function_actor(function: Callable[[Nest], Nest], env: Env) -> Actor:
    """Returns an actor that calls a function with the observation of each lane that plays."""
    return _by_lane(lambda _, observation: function(observation), env)


def random_actor(env: Env, seed: int | None) -> Actor:
    """Returns an actor that draws each action at random, among those that a mask allows."""
    rng, actions = np.random.default_rng(seed), nest.describe_specs(env.action_spec(), "action")
    samples = random_stream(actions, rng, ())
    mask = Mask.of(actions, mask_form(env))
    masks: list[FoundMask | None] = []

    def choose(lane: int, observation: Nest) -> Nest:
        if mask is None or (found := masks[lane]) is None:
            return next(samples)
        return mask.obey(next(samples), mask.allowed(found[1], found[0]), rng)

    def act(time_step: TimeStep) -> Nest:
        masks[:] = lane_masks(env, time_step) if mask else []
        return choose_all(time_step)

    choose_all = _by_lane(choose, env)
    return act


def _by_lane(choose: Callable[[int, Nest], Nest], env: Env) -> Actor:
    """Returns an actor that asks `choose` for each lane's action, except where that is LAST."""
    actions = nest.describe_specs(env.action_spec(), "action")
    ignored = nest.map_leaves(Leaf.filler, actions)

    def action_of(lane: int, step_type: np.ndarray, observation: Nest) -> Nest:
        if step_type == StepType.LAST:
            return ignored
        return nest.map_parts(_as_spec, actions, choose(lane, observation), "action")

    def act(time_step: TimeStep) -> Nest:
        types, seen = time_step.step_type, time_step.observation
        if not env.batched:
            return action_of(0, types, seen)
        rows = (nest.pack(seen, row) for row in zip(*nest.leaves(seen), strict=True))
        return nest.stack(actions, list(map(action_of, range(len(types)), types, rows)))

    return act


def _as_spec(leaf: Leaf, value: object) -> np.ndarray:
    array, changed = cast(as_numbers(value, leaf.path), leaf.dtype)
    if array.shape != leaf.shape or changed is not None:
        expected, fix = f"{leaf.dtype} of shape {leaf.shape}", "Return one action of action_spec()."
        is_shaped = array.shape == leaf.shape
        raise SpaceError("dtype" if is_shaped else "shape", leaf.path, expected, show(value), fix)
    return array
