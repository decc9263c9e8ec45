"""The leaves of a PyEnvironment's observation, with what its specs cannot say."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from . import nest
from .describe import signature
from .leaf import Leaf


class Description(NamedTuple):
    """What the bridge's envs keep as `_description`, which TF-Agents' wrappers forward."""

    observation: Any = ()  # the leaves, whose kinds came from their spaces
    mask_form: object = None


def describe_observation(env: Any) -> Description:
    known = getattr(env, "_description", None)
    if not isinstance(known, Description):
        known = Description()
    named = {leaf.path: leaf for leaf in nest.leaves(known.observation)}

    def with_kind(leaf: Leaf, spec: Any) -> Leaf:
        other = named.get(getattr(spec, "name", None))
        if other is not None and signature([other])[0][1:] == signature([leaf])[0][1:]:
            return replace(leaf, kind=other.kind)
        is_index = leaf.bounded and leaf.is_discrete and not leaf.shape
        return replace(leaf, kind="category") if is_index else leaf

    specs = env.observation_spec()
    structure = nest.describe_specs(specs, "observation")
    leaves = map(with_kind, nest.leaves(structure), nest.leaves(specs))
    return known._replace(observation=nest.pack(structure, leaves))
