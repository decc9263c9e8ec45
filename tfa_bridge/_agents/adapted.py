"""The PyEnvironment that `adapt` returns."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._compat.patches import mend_categorical_projection
from .._envs.base import Layer
from .._envs.episodes import needs_reset, new_tuple
from .._envs.specs import specs_of
from .._episodes.codecs import replace_ignored
from .._sources.layers import declared_mask_form, inherits
from .._spaces import nest
from .._spaces.described import Description, describe_observation
from .._spaces.errors import show, warn
from .._spaces.leaf import Leaf
from .._spaces.masks import MASK_KEY
from .rules import AGENTS, POLICY_AGENTS, WITH_BINS, Misfit, Plan, agent_fit, make_plan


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
    observation, mask_form = describe_observation(env)
    leaves = (
        observation,
        nest.describe_specs(env.action_spec(), "action"),
        nest.describe_specs(env.time_step_spec().reward, "reward"),
    )
    try:
        plan = make_plan(name, *leaves, bins, mask_form or declared_mask_form(env))
    except Misfit as misfit:
        fitting = [
            f"{other} ({detail})" if detail == WITH_BINS else other
            for other, (verdict, detail) in agent_fit(*leaves).items()
            if verdict != "no"
        ]
        others = (
            f"Agents that fit: {', '.join(fitting)}." if fitting else "Until then no agent fits."
        )
        raise ValueError(f"adapt cannot fit this env to {name}. {misfit} {others}") from None
    if plan.observations.skips_mask:
        warn(
            f"observation/{MASK_KEY}: a dict or tuple of masks is taken for features, so it masks "
            f"nothing. Set metadata[{MASK_KEY!r}] = 'parts' on the env to use it as the mask."
        )
    if name in POLICY_AGENTS and any(leaf.is_discrete for leaf in nest.leaves(leaves[1])):
        mend_categorical_projection()
    return AdaptedEnvironment(env, name, plan)


class AdaptedEnvironment(Layer):
    """What `adapt` returns. Print it to see what changed.

    It also has whatever the env inside it has, such as `gym` and `set_reset_options`.
    """

    def __init__(self, env: Any, agent: str, plan: Plan) -> None:
        super().__init__(env)
        self._agent = agent
        self._plan = plan
        self._description = Description(plan.observations.outer)
        self._is_broken = False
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

    def _reset(self) -> Any:
        return self._convert(self._env.reset())

    def _step(self, action: Any) -> Any:
        if self._is_broken:
            raise needs_reset()
        actions = self._plan.actions
        try:
            inner = actions.to_env(action)
        except ValueError:
            last = np.asarray(self.current_time_step().is_last())
            if not last.shape and last:
                action = nest.map_leaves(Leaf.filler, actions.outer)
            inner = actions.to_env(replace_ignored(actions.outer, action, last))
        return self._convert(self._env.step(inner))

    def _convert(self, time_step: Any) -> Any:
        if not self._maps_observations:
            return time_step
        self._is_broken = True  # the env has moved, so a failure here loses a time step
        observation = self._plan.observations.to_agent(time_step[3])
        self._is_broken = False
        return new_tuple(type(time_step), (*time_step[:3], observation))

    def set_state(self, state: Any) -> None:
        self._env.set_state(state)
        restored = self._env._current_time_step
        self._current_time_step = restored and self._convert(restored)

    def __repr__(self) -> str:
        changes = self._plan.changes or ["nothing to change"]
        return "\n  ".join([f"<env adapted for {self._agent}:", *changes]) + ">"
