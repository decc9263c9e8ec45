"""`adapt`, and the PyEnvironment that it returns."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import numpy as np

import tensorflow as tf
from tf_agents.environments import PyEnvironment, wrappers
from tf_agents.specs import ArraySpec
from tf_agents.trajectories import TimeStep

from .._envs.base import Layer, OrderCheck, specs_of
from .._envs.state import EnvState, open_state
from .._envs.stepping import needs_reset, new_tuple
from .._episodes.codecs import replace_ignored
from .._patches.fixes import UnnormalizedName
from .._patches.statistics import NormalizedName
from .._sources.layers import has_mask_method, holds_adapted, is_py_env, tf_agents_layers
from .._spaces import nest
from .._spaces.describe import Description, describe_observation, signature
from .._spaces.errors import show
from .._spaces.leaf import Leaf
from .._spaces.masks import MASK_KEY
from .masking import MaskedEnvironment, mask_form, refuse_unused_mask, with_mask_shown
from .networks import network_inputs
from .observations import ObservationPlan
from .ops import Nest
from .options import AdaptOptions
from .policies import outline
from .rules import AGENTS, WITH_BINS, Misfit, Plan, agent_fit, make_plan
from .statistics import Statistics
from .stream import Stream

_STATE_KEY = "adapt"
_CHECKPOINT_NAMES = {True: "statistics", False: "plain_values"}  # by whether the env normalises


def adapt_env(env: PyEnvironment, agent: str, options: AdaptOptions) -> AdaptedEnvironment:
    """Checks the arguments of `adapt`, and returns the adapted env."""
    _require_py_env("adapt", env)
    if not isinstance(agent, str) or (name := agent.lower()) not in AGENTS:
        raise ValueError(
            f"adapt: expected one of the agents {', '.join(AGENTS)}, found {show(agent)}."
        )
    settled = replace(options, flatten=options.flatten is not False)
    env = _with_mask(env, settled)
    leaves, form = _describe(env), mask_form(env)
    try:
        plan = make_plan(name, *leaves, settled, form)
    except Misfit as misfit:
        fitting = [
            f"{other} ({detail})" if detail == WITH_BINS else other
            for other, (verdict, detail) in agent_fit(*leaves, form).items()
            if verdict != "no"
        ]
        others = (
            f"Agents that fit: {', '.join(fitting)}." if fitting else "Until then no agent fits."
        )
        raise ValueError(f"adapt cannot fit this env to {name}. {misfit} {others}") from None
    if options.flatten is None:
        _refuse_channels_first(plan.observations)
    statistics = Statistics(plan.observations.new_moments())
    return AdaptedEnvironment(env, name, plan, statistics, learns=True)


def _require_py_env(caller: str, env: object) -> None:
    if not is_py_env(env):
        raise TypeError(
            f"{caller}: expected a PyEnvironment, found {show(env)}. Pass what wrap_env, load or "
            "load_batch returned, and call to_tf_env last."
        )
    if holds_adapted(env):
        raise ValueError(f"{caller}: this env is adapted already. Pass the one inside it.")


def _with_mask(env: PyEnvironment, options: AdaptOptions) -> PyEnvironment:
    """Moves a mask into the observation. An env whose action is all floats is not reset to look."""
    actions = nest.leaves(nest.describe_specs(env.action_spec(), "action"))
    may_have_mask = (
        options.bins or any(leaf.is_discrete for leaf in actions) or has_mask_method(env)
    )
    if options.mask and may_have_mask:
        return with_mask_shown(env, _describe_through_history(env))
    return env


def _describe(env: PyEnvironment) -> tuple[Nest, Nest, Nest]:
    return (
        _describe_through_history(env),
        nest.describe_specs(env.action_spec(), "action"),
        nest.describe_specs(env.time_step_spec().reward, "reward"),
    )


def _describe_through_history(env: PyEnvironment) -> Nest:
    """Returns the observation's leaves. A category under a `HistoryWrapper` is still one."""
    observation = describe_observation(env).observation
    history = next(
        (x for x in tf_agents_layers(env) if isinstance(x, wrappers.HistoryWrapper)), None
    )
    if history is None:
        return observation
    sources = nest.leaves(_describe_through_history(history.wrapped_env()))
    if history._include_actions:  # their key sorts first
        sources = nest.leaves(nest.describe_specs(history.action_spec(), "action")) + sources
    leaves = nest.leaves(observation)
    if [(x.shape[1:], x.dtype) for x in leaves] != [(x.shape, x.dtype) for x in sources]:
        return observation  # a wrapper further out has changed them again
    return nest.pack(observation, map(_with_kind_of, leaves, sources))


def _with_kind_of(history: Leaf, source: Leaf) -> Leaf:
    if source.kind != "category" and not (source.path.startswith("action") and source.is_discrete):
        return history
    # The wrapper pads with zeros whatever the bounds are, so zero is one of the values.
    low, high = np.minimum(history.low, 0), np.maximum(history.high, 0)
    return Leaf.of(history.path, history.shape, history.dtype, low, high, "category")


def _refuse_channels_first(plan: ObservationPlan) -> None:
    for leaf, channels in plan.images.items():
        if channels == "first" and not plan.flattens:
            raise ValueError(
                f"{leaf.path}: this image of shape {leaf.shape} has its channels first, and a "
                f"stock network's conv_layer_params would take its width for {leaf.shape[-1]} "
                "channels. Pass flatten=False, and build the networks with "
                "**env.network_inputs(). For a network that reads it as it is, pass flatten=True."
            )


def _marked_for_ppo(specs: Nest, plan: ObservationPlan) -> Nest:
    """Marks the mask and the integer specs, such as pixels', for PPO's repaired normaliser."""
    mask = specs[MASK_KEY] if plan.has_mask else None

    def mark(spec: ArraySpec) -> ArraySpec:
        is_kept = spec is mask or spec.dtype.kind != "f"
        return spec.replace(name=UnnormalizedName(spec.name or "")) if is_kept else spec

    return nest.map_leaves(mark, specs)


def _with_statistics(spec: ArraySpec, statistics: Statistics) -> ArraySpec:
    """Marks a float spec, so that a policy that is built on it knows its statistics."""
    name = NormalizedName(spec.name or "")
    name.statistics = statistics
    return spec.replace(name=name) if spec.dtype.kind == "f" else spec


class AdaptedEnvironment(Layer, tf.__internal__.tracking.Trackable):
    """An env whose observations and actions fit one stock agent. `adapt` returns it.

    Print it to see what changed. It also has whatever the env inside it has, such as `gym` and
    `set_reset_options`. Given to a `Checkpointer`, it saves and restores the statistics of
    `normalize=True`.

    Example:
        >>> import tfa_bridge
        >>> tfa_bridge.adapt(tfa_bridge.load("FrozenLake-v1"), "dqn")
        <env adapted for dqn:
          observation: one-hot, 16 wide>
    """

    def __init__(
        self, env: PyEnvironment, agent: str, plan: Plan, statistics: Statistics, learns: bool
    ) -> None:
        super().__init__(env)
        self._agent = agent
        self._plan = plan
        self._statistics = statistics
        self._stream = Stream(plan.observations, statistics.moments, learns)
        self._description = Description(plan.observations.outer)
        self._is_broken = False
        may_hide_mask = plan.observations.options.mask and not plan.observations.has_mask
        self._looks_for_mask = 2 * may_hide_mask  # in the infos of the first reset and step
        self._order = OrderCheck(env)
        self._maps_observations = bool(plan.observations.changes)
        self._observation_spec = env.observation_spec()
        if self._maps_observations:
            self._observation_spec = specs_of(plan.observations.outer)
        if agent == "ppo":
            self._observation_spec = _marked_for_ppo(self._observation_spec, plan.observations)
        self._action_spec = specs_of(plan.actions.outer)
        if normalizes := bool(statistics.moments):
            self._observation_spec = nest.map_leaves(
                lambda spec: _with_statistics(spec, statistics), self._observation_spec
            )
        saved = statistics if normalizes else tf.__internal__.tracking.Trackable()
        self._track_trackable(saved, _CHECKPOINT_NAMES[normalizes])
        self._is_built = True

    def _lookup_dependency(self, name: str, *arguments: object) -> object:
        """Is asked for each part of a checkpoint, where TensorFlow would skip an unknown one."""
        normalizes = bool(self._statistics.moments)
        if name == _CHECKPOINT_NAMES[not normalizes]:
            raise ValueError(
                f"checkpoint: it was saved from an env with normalize={not normalizes}, so its "
                "policy would not get the statistics that it was trained with. Adapt this env "
                f"with normalize={not normalizes} too."
            )
        return super()._lookup_dependency(name, *arguments)

    def network_inputs(self) -> dict[str, Nest]:
        """Makes the layers through which a stock network reads this env's observation.

        Each image gets convolutions that fit it. A mask gets no layer: build the network on the
        spec that `mask_splitter` leaves.

        Returns:
            The keywords `preprocessing_layers` and `preprocessing_combiner`, new at each call.

        Example:
            >>> import tfa_bridge
            >>> from tf_agents.networks.q_network import QNetwork
            >>> env = tfa_bridge.adapt(tfa_bridge.load("Blackjack-v1"), "dqn", flatten=False)
            >>> tf_env = tfa_bridge.to_tf_env(env)
            >>> specs = tf_env.observation_spec(), tf_env.action_spec()
            >>> QNetwork(*specs, **env.network_inputs()).create_variables().shape
            TensorShape([2])
        """
        return network_inputs(self._plan.observations)

    def for_evaluation(self, other_env: PyEnvironment) -> AdaptedEnvironment:
        """Adapts another env in the same way, so that a policy of this env can be judged on it.

        Args:
            other_env: A PyEnvironment, batched or not, with the spaces of the env inside this one.

        Returns:
            An adapted env that reads this one's statistics as they change, and never adds to them.

        Raises:
            TypeError: `other_env` is no PyEnvironment.
            ValueError: It has other spaces, or is adapted already.

        Example:
            >>> import tfa_bridge
            >>> env = tfa_bridge.adapt(tfa_bridge.load("CartPole-v1"), "dqn", normalize=True)
            >>> env.for_evaluation(tfa_bridge.load_batch("CartPole-v1", 5)).batch_size
            5
        """
        _require_py_env("for_evaluation", other_env)
        plan = self._plan
        other_env = _with_mask(other_env, plan.observations.options)
        ours = nest.leaves((plan.observations.inner, plan.actions.inner))
        theirs = nest.leaves(_describe(other_env)[:2])
        fix = "Make both envs with the same spaces and options."
        if (paths := [leaf.path for leaf in ours]) != (found := [leaf.path for leaf in theirs]):
            raise ValueError(f"for_evaluation: expected the leaves {paths}, found {found}. {fix}")
        for leaf, other in zip(ours, theirs, strict=True):
            if signature([leaf]) != signature([other]):
                raise ValueError(
                    f"for_evaluation: expected {leaf.path} to be {outline(leaf)}, found "
                    f"{outline(other)}. {fix}"
                )
        if {mask_form(other_env), mask_form(self._env)} == {"parts", "joint"}:
            raise ValueError(f"for_evaluation: expected masks of one form, found both. {fix}")
        return AdaptedEnvironment(other_env, self._agent, plan, self._statistics, learns=False)

    def observation_spec(self) -> Nest:
        """Returns the specs of the observation that the agent sees."""
        return self._observation_spec

    def action_spec(self) -> Nest:
        """Returns the specs of the action that the agent gives."""
        return self._action_spec

    def to_env_action(self, action: Nest) -> Nest:
        """Converts the agent's action to the original env's.

        Args:
            action: An action that matches `action_spec()`, under any outer axes.

        Returns:
            The action that the original env would be given, with floats clipped to its bounds.

        Raises:
            SpaceError: The action has another shape, an index out of range, or a NaN.

        Example:
            >>> import tfa_bridge
            >>> env = tfa_bridge.adapt(tfa_bridge.load("Pendulum-v1"), "dqn", bins=5)
            >>> env.to_env_action(3).tolist()
            [1.0]
        """
        return self._plan.actions.to_env(action)

    def to_agent_action(self, action: Nest) -> Nest:
        """Converts the original env's action to the agent's, as for a demonstration.

        Args:
            action: An action of the original env, under any outer axes.

        Returns:
            The agent's action. With `bins`, it is the nearest.

        Raises:
            SpaceError: The action has another shape, a discrete value out of range, or a NaN.

        Example:
            >>> import tfa_bridge
            >>> env = tfa_bridge.adapt(tfa_bridge.load("Pendulum-v1"), "dqn", bins=5)
            >>> int(env.to_agent_action([0.9]))
            3
        """
        return self._plan.actions.to_agent(action)

    def to_agent_observation(self, observation: Nest) -> Nest:
        """Converts the original env's observation to the agent's, and adds to no statistics.

        Args:
            observation: An observation of the original env, under any outer axes. With a mask from
                the info or a method, it is `{"observation": ..., "action_mask": ...}`.

        Returns:
            The observation that the agent would see.

        Raises:
            SpaceError: The observation has another shape, or a category out of range.
            ValueError: The env has a `stack`, so the agent also sees earlier observations.

        Example:
            >>> import tfa_bridge
            >>> env = tfa_bridge.adapt(tfa_bridge.load("FrozenLake-v1"), "dqn")
            >>> env.to_agent_observation(2)[:4].tolist()
            [0.0, 0.0, 1.0, 0.0]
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

    def _reset(self) -> TimeStep:
        time_step = self._env.reset()
        self._stream.past, self._is_broken = None, False
        return self._convert(time_step)

    def _step(self, action: Nest) -> TimeStep:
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
        return self._convert((self._order if self._order.is_needed else self._env).step(inner))

    def _convert(self, time_step: TimeStep, learn: bool = True) -> TimeStep:
        mask = self._plan.observations.mask
        observation = time_step[3]
        try:
            if self._looks_for_mask:
                refuse_unused_mask(self._env, time_step)
                self._looks_for_mask -= 1
            if self._maps_observations:
                observation = self._stream.convert(time_step[0], observation, learn=learn)
            if mask and not mask.is_plainly_fine(shown := observation[MASK_KEY]):
                checked = mask.checked(time_step[3][MASK_KEY], shown, time_step[0])
                observation = nest.rebuild(observation, {**observation, MASK_KEY: checked})
        except BaseException:
            self._is_broken = True  # the env has moved, so a time step is lost
            raise
        if observation is time_step[3]:
            return time_step
        return new_tuple(type(time_step), (*time_step[:3], observation))

    def get_state(self) -> object:
        """Returns the state of the env inside, with the stacked observations and statistics."""
        state, stream = self._env.get_state(), self._stream
        if not stream.has_memory:
            return state
        own, saved = open_state(state)
        time_steps = [layer._current_time_step for layer in tf_agents_layers(self)]
        memory = stream.past, stream.totals, copy.deepcopy(time_steps)
        ours: Any = state, stream.plan.options, memory
        return EnvState(own, {**saved, _STATE_KEY: ours})

    def set_state(self, state: object) -> None:
        """Puts back a state from `get_state`, or raises ValueError if its options differ."""
        stream = self._stream
        ours: Any = open_state(state)[1].get(_STATE_KEY) if stream.has_memory else None
        if ours is None:  # the state holds no past, so a stack starts afresh
            self._env.set_state(state)
            restored, stream.past, self._is_broken = self._env._current_time_step, None, False
            self._current_time_step = restored and self._convert(restored, learn=False)
            return
        state, options, (past, totals, time_steps) = ours
        if options != stream.plan.options:
            raise ValueError(
                f"set_state: expected the state of an env adapted with {stream.plan.options}, "
                f"found one with {options}. Adapt both envs with the same options."
            )
        self._env.set_state(state)
        # A native env resets itself by its time step, which its own state may leave out.
        for layer, time_step in zip(
            tf_agents_layers(self), copy.deepcopy(time_steps), strict=False
        ):
            layer._current_time_step = time_step
        stream.past, self._is_broken = past, False
        if stream.learns:
            stream.set_totals(totals)

    def __repr__(self) -> str:
        place = isinstance(self._env, MaskedEnvironment) and self._env._place
        moved = [f"{place}: moved into the observation, for mask_splitter"] * bool(place)
        changes = moved + self._plan.changes or ["nothing to change"]
        return "\n  ".join([f"<env adapted for {self._agent}:", *changes]) + ">"
