"""Seeing through TF-Agents' wrappers, to what their specs no longer say."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tf_agents.environments import PyEnvironment, TFEnvironment, wrappers

from .._spaces import nest
from .._spaces.describe import describe_observation
from .._spaces.leaf import Leaf
from .ops import Nest


def env_layers(env: PyEnvironment | TFEnvironment) -> Iterator[PyEnvironment | TFEnvironment]:
    """The env and those that it wraps, outermost first."""
    while isinstance(env, (PyEnvironment, TFEnvironment)):
        yield env
        env = vars(env).get("_env")


def describe_through_history(env: PyEnvironment) -> Nest:
    """The observation's leaves. A category under a `HistoryWrapper` is still a category."""
    observation = describe_observation(env).observation
    history = next((x for x in env_layers(env) if isinstance(x, wrappers.HistoryWrapper)), None)
    if history is None:
        return observation
    sources = nest.leaves(describe_through_history(history.wrapped_env()))
    are_categories = [source.kind == "category" for source in sources]
    if history._include_actions:  # their key sorts first
        actions = nest.leaves(nest.describe_specs(history.action_spec(), "action"))
        sources, are_categories = (
            actions + sources,
            [x.is_discrete for x in actions] + are_categories,
        )
    leaves = nest.leaves(observation)
    if [(x.shape[1:], x.dtype) for x in leaves] != [(x.shape, x.dtype) for x in sources]:
        return observation  # a wrapper further out has changed them again
    pairs = zip(leaves, are_categories, strict=True)
    return nest.pack(observation, [_as_category(x) if is_one else x for x, is_one in pairs])


def _as_category(leaf: Leaf) -> Leaf:
    """The wrapper pads with zeros whatever the bounds are, so zero is one of the values."""
    low, high = np.minimum(leaf.low, 0), np.maximum(leaf.high, 0)
    return Leaf.of(leaf.path, leaf.shape, leaf.dtype, low, high, "category")
