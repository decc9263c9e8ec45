"""Stacking the layers that `wrap_env` and `load_batch` return."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tf_agents.environments import py_environment, wrappers

from .._episodes.options import EnvOptions, warn_of_inner_limit
from .._gym_api.batches.vector import VectorLanes
from .._sources.layers import is_vector_env
from .batch import BatchEnvironment
from .single import GymWrapper
from .time_limit import TimeLimit

Wrapper = Callable[[Any], Any]


def assemble(
    gym_env: Any, options: EnvOptions, discount: Any, auto_reset: bool, time_limit_wrapper: Any
) -> Any:
    """`time_limit_wrapper` is None for the usual limit."""
    limit = options.max_episode_steps
    if time_limit_wrapper is wrappers.TimeLimit:
        time_limit_wrapper = None
    if is_vector_env(gym_env):
        if not auto_reset or (limit and time_limit_wrapper):
            argument = "time_limit_wrapper" if auto_reset else "auto_reset=False"
            raise ValueError(
                f"{argument}: this works on single envs only, since the lanes of a vector env end "
                "and reset one at a time. Leave the argument out."
            )
        return BatchEnvironment(VectorLanes(gym_env, options), discount)
    env = GymWrapper._with_options(gym_env, options, discount, auto_reset)
    if not limit:
        return env
    warn_of_inner_limit(gym_env, limit)
    return apply_wrappers(env, [lambda inner: (time_limit_wrapper or TimeLimit)(inner, limit)])


def apply_wrappers(env: Any, env_wrappers: Sequence[Wrapper]) -> Any:
    for wrapper in env_wrappers:
        inner, env = env, wrapper(env)
        _keep_reward_spec(env, inner)
    return env


def _keep_reward_spec(outer: Any, inner: Any) -> None:
    """TF-Agents' wrappers answer with the default reward spec, whatever they wrap."""
    default = py_environment.PyEnvironment.reward_spec
    while outer is not inner and isinstance(outer, wrappers.PyEnvironmentBaseWrapper):
        if type(outer).reward_spec is not default or inner.reward_spec() == default(inner):
            return
        outer.reward_spec = inner.reward_spec
        outer = outer.wrapped_env()
