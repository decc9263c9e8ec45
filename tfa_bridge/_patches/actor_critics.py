"""Repairs that make TD3, SAC and DDPG explore and learn as their papers say."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import tensorflow_probability as tfp

import tensorflow as tf
from tf_agents import agents
from tf_agents.networks import Network
from tf_agents.policies.gaussian_policy import GaussianPolicy
from tf_agents.policies.ou_noise_policy import OUNoisePolicy
from tf_agents.trajectories import PolicyStep, TimeStep
from tf_agents.utils import common, nest_utils

from .changes import Replacement
from .overlay import Function, Overlay, UnsavedVariable, around

_WEIGHTS = ("kernel", "recurrent_kernel", "embeddings", "bias")


def changes() -> Iterator[Replacement]:
    """Gives the replacements of the policies that add noise, and of the agents with two critics."""
    gaussian, ou = around(GaussianPolicy._action, _gaussian), around(OUNoisePolicy._action, _ou)
    yield "policies.gaussian_policy", "GaussianPolicy._action", gaussian
    yield "policies.ou_noise_policy", "OUNoisePolicy._action", ou
    yield "agents", "Td3Agent.critic_loss", around(agents.Td3Agent.critic_loss, _td3_critic_loss)
    for agent in (agents.SacAgent, agents.Td3Agent):
        yield "agents", f"{agent.__name__}.__init__", around(agent.__init__, _with_distinct_critics)


def _gaussian(
    stock: Function, policy: GaussianPolicy, time_step: TimeStep, policy_state: Any, seed: Any
) -> PolicyStep:
    """Draws noise for each lane. Stock adds one draw to them all."""
    lanes = nest_utils.get_outer_shape(time_step.step_type, policy.time_step_spec.step_type)
    noises = tf.nest.map_structure(
        lambda noise: Overlay(noise, sample=partial(noise.sample, lanes)),
        policy._noise_distribution,
    )
    return stock(Overlay(policy, _noise_distribution=noises), time_step, policy_state, seed)


def _ou(
    stock: Function, policy: OUNoisePolicy, time_step: TimeStep, policy_state: Any, seed: Any
) -> PolicyStep:
    """Gives each lane a process of its own. Stock has one for them all."""
    shape = tf.convert_to_tensor(time_step.step_type).shape
    if shape.rank != 1 or shape[0] == 1:
        return stock(policy, time_step, policy_state, seed)
    specs, lanes = tf.nest.flatten(policy.action_spec), tf.size(time_step.step_type)
    if not hasattr(policy, "_lane_noises"):
        policy._lane_noises = [
            UnsavedVariable(
                np.zeros((shape[0] or 0, *x.shape), x.dtype.as_numpy_dtype), [None, *x.shape]
            )
            for x in specs
        ]

    seeds = tfp.util.SeedStream(seed, salt="ou_noise")

    def advance(noise: tf.Variable) -> tf.Tensor:
        draw = tf.random.normal(
            [lanes, *noise.shape[1:]], 0, policy._ou_stddev, noise.dtype, seeds()
        )
        past = tf.concat([noise, tf.zeros_like(draw)], 0)[:lanes]  # a new lane starts from zero
        noise.assign(now := (1.0 - policy._ou_damping) * past + draw)
        return now

    processes = [partial(advance, noise.variable) for noise in policy._lane_noises]
    own = Overlay(policy, _ou_process=tf.nest.pack_sequence_as(policy.action_spec, processes))
    return stock(own, time_step, policy_state, seed)


class _BoundedCritic(Overlay):
    """A critic that is asked only about actions inside their bounds."""

    def __call__(self, inputs: tuple[Any, Any], *args: object, **kwargs: object) -> Any:
        observation, action = inputs
        action = tf.nest.map_structure(_clipped, action, self.bounds)
        return self._inner((observation, action), *args, **kwargs)


def _clipped(action: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    return common.clip_to_spec(action, spec) if hasattr(spec, "minimum") else action


def _td3_critic_loss(
    stock: Function, agent: agents.Td3Agent, *args: object, **kwargs: object
) -> Any:
    """Clips the smoothed target action. Stock values actions that no env would take."""
    names = "_target_critic_network_1", "_target_critic_network_2"
    bounded = {
        name: _BoundedCritic(getattr(agent, name), bounds=agent.action_spec) for name in names
    }
    return stock(Overlay(agent, **bounded), *args, **kwargs)


def _with_distinct_critics(stock: Function, agent: Any, *args: object, **kwargs: object) -> None:
    """Draws the second critic's weights anew if it is an untrained copy of the first.

    A copy of a `Sequential` has the same weights, and then gets the same updates for ever.
    """
    stock(agent, *args, **kwargs)
    first, second = agent._critic_network_1, agent._critic_network_2
    if not tf.executing_eagerly() or not _are_twins(first, second):
        return
    shared = {variable.ref() for variable in first.variables}
    for variable, initializer in _initialized(second):
        if variable.ref() not in shared:
            variable.assign(_reseeded(initializer)(variable.shape, dtype=variable.dtype))


def _are_twins(first: Network, second: Network) -> bool:
    """Tells whether two networks have equal weights, which no training has moved."""
    values = [[variable.numpy() for variable in each.variables] for each in (first, second)]
    if len(values[0]) != len(values[1]) or not all(map(np.array_equal, *values)):
        return False
    # Training would have moved a bias away from its constant.
    return all(
        np.array_equal(variable, initializer(variable.shape, dtype=variable.dtype))
        for variable, initializer in _initialized(second)
        if variable.shape.rank == 1 and "seed" not in _config(initializer)
    )


def _initialized(network: Network) -> Iterator[tuple[tf.Variable, Function]]:
    for layer in network._flatten_layers():
        for name in _WEIGHTS:
            variable, initializer = (getattr(layer, x, None) for x in (name, f"{name}_initializer"))
            if isinstance(variable, tf.Variable) and initializer is not None:
                yield variable, initializer


def _reseeded(initializer: Any) -> Any:
    """Gives an initialiser that draws other numbers. One of Keras repeats its own at each call."""
    if "seed" not in (config := _config(initializer)):
        return initializer
    seed = None if config["seed"] is None else config["seed"] + 1
    return type(initializer).from_config({**config, "seed": seed})


def _config(initializer: Any) -> dict[str, Any]:
    return dict(initializer.get_config()) if hasattr(initializer, "get_config") else {}
