"""What each stock agent accepts. `adapt` and the checker both read this. No TensorFlow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._spaces import nest
from .._spaces.errors import SpaceError, show
from .._spaces.leaf import Leaf, largest_float
from .._spaces.masks import MASK_KEY, Mask, find_mask, part_sizes
from .._spaces.rewards import FLOAT32_MAX
from .actions import ActionMap, ActionPlan, Joined, Split, Unchanged, Vector
from .observations import ObservationPlan
from .ops import Nest
from .options import AdaptOptions

VALUE_AGENTS = ("dqn", "c51")  # one discrete action
POLICY_AGENTS = ("ppo", "reinforce")  # discrete scalars, a float vector, or both
CONTROL_AGENTS = ("sac", "td3", "ddpg")  # one float vector
AGENTS = VALUE_AGENTS + POLICY_AGENTS + CONTROL_AGENTS

MOST_ACTIONS = 65_536
WITH_BINS = "with bins="  # the detail of an agent that fits only so
_UNUSED = " To leave the mask unused, pass mask=False."

Bins = int | Sequence[int] | None


class Misfit(ValueError):
    """Raised when no transform fits the env to the agent, with the reason and the fix."""


class Plan(NamedTuple):
    """The transforms that fit one env to one agent."""

    observations: ObservationPlan
    actions: ActionPlan

    @property
    def changes(self) -> list[str]:
        """A line of text for each thing that the transforms change."""
        return self.observations.changes + self.actions.changes


def make_plan(
    agent: str,
    observation: Nest,
    action: Nest,
    reward: Nest,
    options: AdaptOptions,
    mask_form: object = None,
) -> Plan:
    """Returns the transforms for an env with these nests of leaves, or raises `Misfit`."""
    if not isinstance(reward, Leaf) or reward.shape:
        raise Misfit(
            "reward: the stock agents learn from one number, and this env has a reward_space. "
            "Combine the parts in a Gym wrapper, and set reward_space = None on it."
        )
    actions = _plan_actions(agent, action, options.bins)
    try:
        mask = _mask_to_obey(observation, actions, mask_form) if options.mask else None
        observations = ObservationPlan(observation, mask, agent in VALUE_AGENTS, options)
    except SpaceError as error:
        raise Misfit(f"{error}{_UNUSED * (MASK_KEY in error.path)}") from None
    if observations.mask and observations.mask.is_joint and agent not in VALUE_AGENTS:
        raise Misfit(
            f"observation/{MASK_KEY}: {agent} could not obey this mask. Only dqn and c51 can obey "
            "a mask of combinations."
        )
    return Plan(observations, actions)


def _mask_to_obey(observation: Nest, actions: ActionPlan, form: object) -> Mask | None:
    if find_mask(observation, None) is None:
        for leaf in nest.leaves(observation):
            if MASK_KEY in leaf.path.split("/"):
                raise Misfit(
                    f"{leaf.path}: no agent could obey this mask. Put {MASK_KEY!r} at the top of "
                    f"the observation, and pass no info_keys beside it.{_UNUSED}"
                )
        return None
    first = actions.maps[0]
    if isinstance(first, Joined):
        return Mask(actions.inner, form, first.sizes)
    if (mask := Mask.of(actions.inner, form)) is None:
        raise Misfit(
            f"observation/{MASK_KEY}: the agent could not obey this mask. A mask needs an action "
            f"that is all discrete, or dqn with bins=.{_UNUSED}"
        )
    return mask


def agent_fit(
    observation: Nest, action: Nest, reward: Nest, mask_form: object = None
) -> dict[str, tuple[str, str]]:
    """Returns for each agent "as is", "after adapt" or "no", and the changes or the reason."""
    fit = {}
    for agent in AGENTS:
        is_continuous = not all(leaf.is_discrete for leaf in nest.leaves(action))
        bins = 2 if agent in VALUE_AGENTS and is_continuous else None
        try:
            options = AdaptOptions(bins=bins, flatten=True)
            changes = make_plan(agent, observation, action, reward, options, mask_form).changes
        except Misfit as misfit:
            fit[agent] = "no", str(misfit)
        else:
            detail = WITH_BINS if bins else "; ".join(changes)
            fit[agent] = "after adapt" if changes else "as is", detail
    return fit


def _plan_actions(agent: str, action: Nest, bins: Bins) -> ActionPlan:
    leaves = nest.leaves(action)
    if not all(leaf.is_numeric for leaf in leaves) or not sum(leaf.size for leaf in leaves):
        raise Misfit(
            "action: the stock agents give numbers, and this action has none. Declare some."
        )
    discrete = [leaf for leaf in leaves if leaf.is_discrete]
    continuous = [leaf for leaf in leaves if not leaf.is_discrete]
    counted = leaves if agent in VALUE_AGENTS else discrete
    _require_few(sum(leaf.size for leaf in counted), "elements", "Make the action space smaller.")
    for leaf in continuous:
        limit = min(largest_float(leaf.dtype), FLOAT32_MAX)
        if (leaf.low <= -limit).any() or (leaf.high >= limit).any():
            raise Misfit(
                f"{leaf.path}: it is unbounded, which makes the losses NaN. Give the Box finite "
                "bounds."
            )
    if bins is not None and (agent not in VALUE_AGENTS or not continuous):
        raise Misfit("bins: it is for a continuous action under dqn or c51. Leave it out.")
    if agent in VALUE_AGENTS:
        return _one_scalar(agent, action, leaves, bins)
    if agent in CONTROL_AGENTS and discrete:
        raise Misfit(
            f"{discrete[0].path}: it is discrete, and {agent} gives continuous actions only. "
            "Choose another agent."
        )
    maps: list[ActionMap] = []
    changes = []
    if discrete:
        sizes = part_sizes(discrete)
        _require_few(sum(sizes), "values in all", "Declare a wide range as a float Box.")
        if all(map(_is_plain_index, discrete)):
            maps.append(Unchanged(discrete))
        else:
            maps.append(Split(discrete, sizes))
            changes.append(f"action: {len(sizes)} zero-based scalars, of sizes {_brief(sizes)}")
    if continuous:
        vector = Vector(continuous)
        if not vector.outer[0].size:
            raise Misfit("action: its continuous part has one possible value. Widen the bounds.")
        maps.append(vector)
        outer = vector.outer[0]
        if action is not continuous[0] or action.shape != outer.shape or action.dtype != np.float32:
            fixed = f", less {vector.fixed_count} fixed elements" if vector.fixed_count else ""
            changes.append(
                f"action: one float32 vector of {outer.size}{fixed}, clipped to its bounds"
            )
        elif agent in POLICY_AGENTS:  # the others squash their actions into the bounds
            changes.append("action: clipped to its bounds")
    elif not changes and len(leaves) == 1 and action is not leaves[0]:
        changes.append(f"{leaves[0].path}: taken out of its container")
    return ActionPlan(action, maps, changes)


def _is_plain_index(leaf: Leaf) -> bool:
    return not leaf.shape and leaf.dtype in (np.int32, np.int64) and leaf.low == 0


def _one_scalar(agent: str, action: Nest, leaves: list[Leaf], bins: Bins) -> ActionPlan:
    continuous = [leaf for leaf in leaves if not leaf.is_discrete]
    if continuous and bins is None:
        raise Misfit(
            f"{continuous[0].path}: it is continuous, and {agent} picks from a list. Pass bins=5, "
            "say, to give each element five values."
        )
    counts = iter(_bin_counts(bins, sum(leaf.size for leaf in continuous)) if continuous else ())
    sizes = []
    for leaf in leaves:
        if leaf.is_discrete:
            sizes += leaf.counts()
        else:
            sizes += [
                max(next(counts) * free, 1) for free in (leaf.low < leaf.high).ravel().tolist()
            ]
    count = math.prod(sizes)
    fix = "Use fewer bins" if continuous else "Make the action space smaller"
    _require_few(count, "combinations", f"{fix}, or choose another agent.")
    if action is leaves[0] and _is_plain_index(action):
        return ActionPlan(action, [Unchanged(leaves)], [])
    how = "shifted to start at zero" if len(sizes) == 1 else f"joined from {_brief(sizes)}"
    how = f"cut into bins, {_brief(sizes)}" if continuous else how
    return ActionPlan(action, [Joined(leaves, sizes)], [f"action: one of {count}, {how}"])


def _bin_counts(bins: Bins, elements: int) -> Sequence[int]:
    counts = [bins] * elements if isinstance(bins, int) else bins or ()
    if len(counts) != elements:
        raise Misfit(f"bins: expected one number, or {elements} of them, found {show(bins)}.")
    return counts


def _require_few(count: int, noun: str, fix: str) -> None:
    if count > MOST_ACTIONS:
        shown = f"{count:,}" if count < 10**15 else f"about 10^{round(math.log10(count))}"
        raise Misfit(f"action: it has {shown} {noun}, past the limit of {MOST_ACTIONS:,}. {fix}")


def _brief(sizes: Sequence[int]) -> str:
    return " x ".join(map(str, sizes[:8])) + (" x ..." if len(sizes) > 8 else "")
