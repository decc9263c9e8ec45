"""The PyEnvironment that `adapt` returns."""

from __future__ import annotations

import copy
from numbers import Integral
from typing import Any

import numpy as np

import tensorflow as tf
from tf_agents.environments import PyEnvironment
from tf_agents.trajectories import TimeStep

from .._compat.patches import repair_categorical_projection, repair_normalizer
from .._envs.base import Layer, specs_of
from .._envs.state import EnvState, open_state
from .._envs.stepping import needs_reset, new_tuple
from .._episodes.codecs import replace_ignored
from .._sources.layers import declared_mask_form, inherits
from .._spaces import nest
from .._spaces.describe import Description, describe_observation, signature
from .._spaces.errors import show, warn
from .._spaces.leaf import Leaf
from .._spaces.masks import MASK_KEY
from .checkpoints import SavedMoments
from .history import describe_through_history, env_layers
from .networks import network_inputs
from .observations import DEFAULTS, ObservationOptions, ObservationPlan
from .ops import Nest
from .policies import outline
from .rules import AGENTS, POLICY_AGENTS, WITH_BINS, Misfit, Plan, agent_fit, make_plan
from .stream import Stream

_STATE_KEY = "adapt"


def adapt_env(
    env: Any, agent: Any, bins: Any, options: ObservationOptions = DEFAULTS
) -> AdaptedEnvironment:
    _require_py_env("adapt", env)
    _require_options(options)
    if options != DEFAULTS:  # programs may rely on a second call with the defaults
        _require_unadapted("adapt", env)
    name = agent.lower() if isinstance(agent, str) else None
    if name is None or name not in AGENTS:
        raise ValueError(
            f"adapt: expected one of the agents {', '.join(AGENTS)}, found {show(agent)}."
        )
    leaves = _describe(env, options)
    mask_form = describe_observation(env).mask_form or declared_mask_form(env)
    try:
        plan = make_plan(name, *leaves, bins, mask_form, options)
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
    _warn_of_images(plan.observations)
    if name in POLICY_AGENTS and any(leaf.is_discrete for leaf in nest.leaves(leaves[1])):
        repair_categorical_projection()
    stream = Stream(plan.observations, plan.observations.new_moments(), learns=True)
    adapted = AdaptedEnvironment(env, name, plan, stream)
    if name == "ppo" and not options.flatten:
        repair_normalizer(adapted.observation_spec())
    return adapted


def _require_py_env(caller: str, env: object) -> None:
    if not inherits(env, "tf_agents", "PyEnvironment"):
        raise TypeError(
            f"{caller}: expected a PyEnvironment, found {show(env)}. Pass what wrap_env, load or "
            "load_batch returned, and call to_tf_env last."
        )


def _require_unadapted(caller: str, env: PyEnvironment) -> None:
    if any(isinstance(layer, AdaptedEnvironment) for layer in env_layers(env)):
        raise ValueError(f"{caller}: this env is adapted already. Pass the one inside it.")


def _require_options(options: ObservationOptions) -> None:
    for name in ("flatten", "normalize"):
        if not isinstance(value := getattr(options, name), (bool, np.bool_)):
            raise ValueError(f"adapt: expected True or False as {name}, found {show(value)}.")
    depth: object = options.stack
    if not isinstance(depth, Integral) or isinstance(depth, bool) or int(depth) < 1:
        raise ValueError(
            f"adapt: expected a whole number from 1 up as stack, found {show(depth)}. It is how "
            "many observations the agent sees at once."
        )


def _describe(env: PyEnvironment, options: ObservationOptions) -> tuple[Nest, Nest, Nest]:
    # Trained policies rely on a flattened history of categories being plain numbers.
    flat = options.flatten
    return (
        describe_observation(env).observation if flat else describe_through_history(env),
        nest.describe_specs(env.action_spec(), "action"),
        nest.describe_specs(env.time_step_spec().reward, "reward"),
    )


def _warn_of_images(plan: ObservationPlan) -> None:
    cure = "and build the networks with **env.network_inputs()."
    for leaf, channels in plan.images.items():
        if plan.flattens:
            warn(
                f"{leaf.path}: this image of shape {leaf.shape} is flattened into {leaf.size:,} "
                f"floats, so no convolution can read it. Pass flatten=False, {cure}"
            )
        elif channels == "first" and plan.options.flatten:
            warn(
                f"{leaf.path}: this image of shape {leaf.shape} has its channels first, and a "
                f"stock network's conv_layer_params would take its width for {leaf.shape[-1]} "
                f"channels. Pass flatten=False, {cure}"
            )


def _warn_of_stale_ending(env: PyEnvironment, restored: TimeStep | None) -> None:
    """PyEnvironment resets itself by its own last time step, which `set_state` may leave out."""
    current = env._current_time_step
    if restored is None or current is None or not env._handle_auto_reset:
        return
    if np.any(current.is_last() != restored.is_last()):
        warn(
            f"set_state: {type(env).__name__} did not put back its time step, so its episode will "
            "end in the wrong place. Keep self._current_time_step in its get_state and set_state."
        )


def _spec_of(leaf: Leaf) -> Any:
    spec = specs_of(leaf)
    if not leaf.size:  # stock's sampler fails on empty bounds
        return spec.replace(minimum=0, maximum=1)
    if leaf.dtype != np.uint8:
        return spec
    # Networks are built from a sample, and on NumPy 2 stock's sampler wraps a scalar 255 to 0.
    return spec.replace(minimum=spec.minimum.reshape(1), maximum=spec.maximum.reshape(1))


class AdaptedEnvironment(Layer, tf.__internal__.tracking.Trackable):
    """What `adapt` returns. Print it to see what changed.

    It also has whatever the env inside it has, such as `gym` and `set_reset_options`. Given to a
    `Checkpointer`, it saves and restores the statistics of `normalize=True`.
    """

    def __init__(self, env: Any, agent: str, plan: Plan, stream: Stream) -> None:
        super().__init__(env)
        self._agent = agent
        self._plan = plan
        self._stream = stream
        self._description = Description(plan.observations.outer)
        self._is_broken = False
        self._maps_observations = bool(plan.observations.changes)
        self._observation_spec = env.observation_spec()
        if self._maps_observations:
            self._observation_spec = nest.map_leaves(_spec_of, plan.observations.outer)
        self._action_spec = specs_of(plan.actions.outer)
        if stream.moments:
            self._track_trackable(SavedMoments(stream.moments), "statistics")

    def network_inputs(self) -> dict[str, Any]:
        """New `preprocessing_layers` and `preprocessing_combiner` keywords for a stock network.

        Each image gets convolutions that fit it. A mask gets no layer: build the network on the
        spec that `mask_splitter` leaves.
        """
        return network_inputs(self._plan.observations)

    def for_evaluation(self, other_env: PyEnvironment) -> AdaptedEnvironment:
        """Adapts another env in the same way. It follows our statistics, and never adds to them."""
        _require_py_env("for_evaluation", other_env)
        _require_unadapted("for_evaluation", other_env)
        plan = self._plan
        ours = nest.leaves((plan.observations.inner, plan.actions.inner))
        theirs = nest.leaves(_describe(other_env, plan.observations.options)[:2])
        cure = "Make both envs with the same spaces and options."
        if (paths := [leaf.path for leaf in ours]) != (found := [leaf.path for leaf in theirs]):
            raise ValueError(f"for_evaluation: expected the leaves {paths}, found {found}. {cure}")
        for leaf, other in zip(ours, theirs, strict=True):
            if signature([leaf]) != signature([other]):
                raise ValueError(
                    f"for_evaluation: expected {leaf.path} to be {outline(leaf)}, found "
                    f"{outline(other)}. {cure}"
                )
        stream = Stream(plan.observations, self._stream.moments, learns=False)
        return AdaptedEnvironment(other_env, self._agent, plan, stream)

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
        """The agent's observation for the original env's, under any outer axes.

        It uses the statistics as they are, and does not add to them.
        """
        plan = self._plan.observations
        if plan.stacks:
            raise ValueError(
                f"to_agent_observation: with stack={plan.options.stack}, the agent also sees "
                "earlier observations. Step an env from for_evaluation(), or use export_policy."
            )
        return plan.finish(
            plan.arrange(plan.encode(observation), self._stream.moments), observation
        )

    def _reset(self) -> Any:
        time_step = self._env.reset()
        self._stream.past = None
        return self._convert(time_step)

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

    def _convert(self, time_step: Any, learn: bool = True) -> Any:
        if not self._maps_observations:
            return time_step
        self._is_broken = True  # the env has moved, so a failure here loses a time step
        observation = self._stream.convert(time_step[0], time_step[3], learn=learn)
        self._is_broken = False
        return new_tuple(type(time_step), (*time_step[:3], observation))

    def get_state(self) -> Any:
        """The state of the env inside, with the stacked observations and the statistics."""
        state, stream = self._env.get_state(), self._stream
        if not stream.has_memory:
            return state
        own, saved = open_state(state)
        memory = stream.past, stream.totals, copy.deepcopy(self._current_time_step)
        ours: Any = state, stream.plan.options, memory
        return EnvState(own, {**saved, _STATE_KEY: ours})

    def set_state(self, state: Any) -> None:
        stream = self._stream
        ours: Any = open_state(state)[1].get(_STATE_KEY) if stream.has_memory else None
        if ours is None:  # the state holds no past, so a stack starts afresh
            self._env.set_state(state)
            restored, stream.past = self._env._current_time_step, None
            self._current_time_step = restored and self._convert(restored, learn=False)
            return
        state, options, (past, totals, time_step) = ours
        if options != stream.plan.options:
            raise ValueError(
                f"set_state: expected the state of an env adapted with {stream.plan.options}, "
                f"found one with {options}. Adapt both envs with the same options."
            )
        self._env.set_state(state)
        _warn_of_stale_ending(self._env, time_step)
        stream.past, self._current_time_step = past, copy.deepcopy(time_step)
        self._is_broken = False
        if stream.learns:
            stream.set_totals(totals)

    def __repr__(self) -> str:
        changes = self._plan.changes or ["nothing to change"]
        return "\n  ".join([f"<env adapted for {self._agent}:", *changes]) + ">"
