"""Stacking the layers that `wrap_env` and `load_batch` return."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tf_agents.environments import py_environment, wrappers

from .._batches.plan import EnvPlan
from .._batches.serial import SerialLanes
from .._batches.vector import VectorLanes
from .._episodes.lane import Lane
from .._episodes.opponents import as_opponent
from .._episodes.options import EnvOptions
from .._episodes.seat import seated
from .._episodes.time_limit import warn_of_inner_limit
from .._sources.apis import open_source
from .._sources.layers import all_layers, find_attribute, is_tf_agents_env
from .batch import BatchEnvironment
from .single import GymWrapper, TimeLimit
from .state import WrapperState

_Base = wrappers.PyEnvironmentBaseWrapper
# TF-Agents' wrappers that would take a batch's first axis for a part of one env's value.
_FOR_ONE_ENV = (
    *(wrappers.TimeLimit, wrappers.FixedLength, wrappers.ActionRepeat, wrappers.HistoryWrapper),
    *(wrappers.RunStats, wrappers.PerformanceProfiler, wrappers.ObservationFilterWrapper),
    *(wrappers.FlattenActionWrapper, wrappers.ActionDiscretizeWrapper),
    wrappers.OneHotActionWrapper,
)


def assemble(
    gym_env: object,
    options: EnvOptions,
    discount: float = 1.0,
    auto_reset: bool = True,
    time_limit_wrapper: Callable[[Any, int], Any] | None = None,
    wrapped: object = None,
) -> Any:
    """Builds the PyEnvironment for an env. `wrapped` is the env under the `gym_env_wrappers`."""
    if opponent := as_opponent(options.opponent):
        options = replace(options, opponent=opponent)
    source = seated(open_source(gym_env), options)
    wrapped = wrapped if source.env is gym_env else None  # a game's wrappers know no time limit
    limit, kind = options.max_episode_steps or 0, source.abilities.kind
    custom_limit = limit and time_limit_wrapper is not wrappers.TimeLimit and time_limit_wrapper
    if kind != "single":
        if not auto_reset or custom_limit:
            argument = "time_limit_wrapper" if auto_reset else "auto_reset=False"
            raise ValueError(
                f"{argument}: this works on single envs only, since the lanes of a batch end "
                "and reset one at a time. Leave the argument out."
            )
        if kind == "game":
            lanes = SerialLanes([EnvPlan(lambda: gym_env, (), options)])
            return BatchEnvironment(lanes, discount, gym_env)
        batch = BatchEnvironment(VectorLanes(source, options), discount)
        # Its own keep their own arguments. Gym's `set_attr` has ours, but stops at a wrapper.
        is_ours = source.abilities.api == "vector" and (source.has_lane_envs or source.is_async)
        for name in ("call", "get_attr") if is_ours else ("call", "get_attr", "set_attr"):
            if (own := find_attribute(gym_env, name, None)) is not None:
                setattr(batch, name, own)
        return batch
    if custom_limit and not options.terminal_on_life_loss:  # whose limit counts a whole game
        options = replace(options, max_episode_steps=0)
    env = GymWrapper(Lane(source, options, wrapped), discount, auto_reset=auto_reset)
    warn_of_inner_limit(source, limit)
    if custom_limit:
        return apply_wrappers(env, [lambda inner: custom_limit(inner, limit)])
    return TimeLimit(env) if limit else env


def apply_wrappers(env: Any, env_wrappers: Sequence[Callable[[Any], Any]]) -> Any:
    """Applies `env_wrappers`, and gives TF-Agents' own the reward spec and state that they lack."""
    default = py_environment.PyEnvironment.reward_spec
    for wrapper in env_wrappers:
        inner, env = env, wrapper(env)
        under, stack = ([*filter(is_tf_agents_env, all_layers(x))] for x in (inner, env))
        added = stack[: -len(under)] if any(layer is inner for layer in stack) else []
        if added and inner.batched and (unfit := [x for x in added if type(x) in _FOR_ONE_ENV]):
            raise ValueError(
                f"env_wrappers: {type(unfit[0]).__name__} cannot handle a batch. Wrap each env, "
                "in load_batch's factory: lambda: tfa_bridge.load(id, env_wrappers=...)."
            )
        for layer in added:
            if type(layer).reward_spec is not default or inner.reward_spec() == default(inner):
                break
            layer.reward_spec = inner.reward_spec
        if added and all(type(layer).get_state is _Base.get_state for layer in added):
            state = WrapperState(added, under)
            env.get_state, env.set_state = state.get_state, state.set_state
    return env
