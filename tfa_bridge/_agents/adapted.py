"""The PyEnvironment that `adapt` returns."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from .._compat.patches import mend_categorical_projection
from .._envs.base import Layer, new_tuple
from .._envs.specs import specs_of
from .._sources.layers import inherits
from .._spaces import nest
from .._spaces.describe import signature
from .._spaces.errors import SpaceError, show
from .._spaces.leaf import Leaf
from .rules import AGENTS, POLICY_AGENTS, Misfit, Plan, agent_fit, make_plan


def adapt_env(env: Any, agent: Any, bins: Any) -> AdaptedEnvironment:
    if not inherits(env, "tf_agents", "PyEnvironment"):
        raise TypeError(
            f"adapt: expected a PyEnvironment, found {show(env)}. Pass what wrap_env, load or "
            "load_batch returned, and call to_tf_env last."
        )
    name = agent.lower() if isinstance(agent, str) else None
    if name is None or name not in AGENTS:
        raise ValueError(
            f"adapt: expected one of the agents {', '.join(AGENTS)}, found {show(agent)}."
        )
    leaves = (
        _observation_leaves(env),
        nest.describe_specs(env.action_spec(), "action"),
        nest.describe_specs(env.time_step_spec().reward, "reward"),
    )
    try:
        plan = make_plan(name, *leaves, bins)
    except Misfit as misfit:
        fitting = [
            f"{other} ({detail})" if detail == "with bins=" else other
            for other, (verdict, detail) in agent_fit(*leaves).items()
            if verdict != "no"
        ]
        others = (
            f"Agents that fit: {', '.join(fitting)}." if fitting else "Until then no agent fits."
        )
        raise ValueError(f"adapt cannot fit this env to {name}. {misfit} {others}") from None
    if name in POLICY_AGENTS and any(leaf.is_discrete for leaf in nest.leaves(leaves[1])):
        mend_categorical_projection()
    return AdaptedEnvironment(env, name, plan)


def _observation_leaves(env: Any) -> Any:
    """The spec's leaves, with the kinds that their spaces gave them: a spec has no such field."""
    known = nest.leaves(getattr(env, "_observation_leaves", ()))

    def with_kind(leaf: Leaf, spec: Any) -> Leaf:
        for other in known:
            if other.path == spec.name and signature([other])[0][1:] == signature([leaf])[0][1:]:
                return replace(leaf, kind=other.kind)
        is_index = leaf.bounded and leaf.is_discrete and not leaf.shape
        return replace(leaf, kind="category") if is_index else leaf

    specs = env.observation_spec()
    structure = nest.describe_specs(specs, "observation")
    return nest.pack(structure, map(with_kind, nest.leaves(structure), nest.leaves(specs)))


class AdaptedEnvironment(Layer):
    def __init__(self, env: Any, agent: str, plan: Plan) -> None:
        super().__init__(env)
        self._agent = agent
        self._plan = plan
        self._observation_leaves = plan.observations.outer
        self._maps_observations = bool(plan.observations.changes)
        self._observation_spec = env.observation_spec()
        if self._maps_observations:
            self._observation_spec = specs_of(plan.observations.outer)
        self._action_spec = specs_of(plan.actions.outer)

    def observation_spec(self) -> Any:
        return self._observation_spec

    def action_spec(self) -> Any:
        return self._action_spec

    def to_env_action(self, action: Any) -> Any:
        """The original env's action for the agent's, under any outer axes."""
        return self._plan.actions.to_env(action)

    def to_agent_action(self, action: Any) -> Any:
        """The agent's action for the original env's; with bins, the nearest."""
        return self._plan.actions.to_agent(action)

    def to_agent_observation(self, observation: Any) -> Any:
        """The agent's observation for the original env's, under any outer axes."""
        return self._plan.observations.to_agent(observation)

    def should_reset(self, current_time_step: Any) -> bool:
        return False

    def _reset(self) -> Any:
        return self._convert(self._env.reset())

    def _step(self, action: Any) -> Any:
        try:
            inner = self._plan.actions.to_env(action)
        except SpaceError as error:
            if error.fault != "bounds":
                raise
            inner = self._plan.actions.to_env(self._without_ignored(action))
        return self._convert(self._env.step(inner))

    def _without_ignored(self, action: Any) -> Any:
        """The action after LAST is ignored, so it may be anything."""
        structure, last = self._plan.actions.outer, self.current_time_step().is_last()
        parts = []
        for leaf, part in zip(
            nest.leaves(structure), nest.flatten(structure, action, "action"), strict=True
        ):
            ignored = np.reshape(last, np.shape(last) + (1,) * (np.ndim(part) - np.ndim(last)))
            parts.append(np.where(ignored, leaf.filler(), part))
        return nest.pack(structure, parts)

    def _convert(self, time_step: Any) -> Any:
        if not self._maps_observations:
            return time_step
        observation = self._plan.observations.to_agent(time_step[3])
        return new_tuple(type(time_step), (*time_step[:3], observation))

    def set_state(self, state: Any) -> None:
        self._env.set_state(state)
        restored = self._env._current_time_step
        self._current_time_step = restored and self._convert(restored)

    def __repr__(self) -> str:
        changes = self._plan.changes or ["nothing to change"]
        return "\n  ".join([f"<env adapted for {self._agent}:", *changes]) + ">"
