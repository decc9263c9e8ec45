"""Finding the API that an env follows."""

from __future__ import annotations

import inspect
from typing import Any

from ..._spaces.errors import show
from .. import NotAnEnvError, VectorSource
from ..layers import inherits, is_tf_agents_env
from .dm_env import DmEnvSource
from .env_pool import EnvPoolSource
from .gym_vector import GymVectorSource
from .gymnasium_vector import GymnasiumVectorSource
from .petting_zoo import PettingZooSource
from .single import SingleSource
from .time_steps import PyEnvironmentSource
from .vec_env import VecEnvSource

# The first that accepts an env is its source. Any other env is a single one.
_VECTOR_APIS: tuple[type[VectorSource], ...] = (
    EnvPoolSource,
    VecEnvSource,
    GymVectorSource,
    GymnasiumVectorSource,
)
_APIS: tuple[type[SingleSource | VectorSource | PettingZooSource], ...] = (
    *_VECTOR_APIS,
    PettingZooSource,
    DmEnvSource,
)


def _is_vector_env(env: object) -> bool:
    return any(api.accepts(env) for api in _VECTOR_APIS)


def open_source(env: object) -> SingleSource | VectorSource | PettingZooSource:
    for api in _APIS:
        if api.accepts(env):
            if api in _VECTOR_APIS:
                require_gym_env(env)
            return api(env)
    require_gym_env(env)
    return SingleSource(env)


def open_lane_source(env: object) -> SingleSource | PettingZooSource:
    """For `load_batch`, whose envs may be TF-Agents' own."""
    source = PyEnvironmentSource(env) if PyEnvironmentSource.accepts(env) else open_source(env)
    if not isinstance(source, (SingleSource, PettingZooSource)):
        raise _has_lanes(env, "vector")
    return source


def open_single_source(env: object) -> SingleSource:
    if not isinstance(source := open_source(env), SingleSource):
        raise _has_lanes(env, "multi-agent" if isinstance(source, PettingZooSource) else "vector")
    return source


def _has_lanes(env: object, kind: str) -> NotAnEnvError:
    problem = f"Expected a single env, found the {kind} env {type(env).__name__}"
    return NotAnEnvError(problem, "Pass it to tfa_bridge.wrap_env, which returns a batch.")


def require_gym_env(env: Any) -> None:
    """Raises a TypeError that says what to do, unless `env` can be wrapped."""
    found, fix, lacks_space = show(env), "", False
    if isinstance(env, type):
        found, fix = f"the class {env.__name__}", f"Pass an instance: {env.__name__}()."
    elif isinstance(env, str):
        fix = f"Make an env from its id with tfa_bridge.load({env!r})."
    elif is_tf_agents_env(env):
        kind = "PyEnvironment" if inherits(env, "tf_agents", "PyEnvironment") else "TFEnvironment"
        found = f"{type(env).__name__}, which is already a TF-Agents {kind}"
        fix = "Use it as it is, batch it with load_batch, or convert it with to_gymnasium."
    elif inspect.isroutine(env) or (callable(env) and not hasattr(env, "step")):
        found, fix = "a function", "Call it, and pass the env that it returns."
    elif not _is_vector_env(env) and _is_petting_zoo(env):
        found = f"{type(env).__name__}, a turn-based or incomplete PettingZoo env"
        fix = (
            "Make it with parallel_env(), or convert it with pettingzoo.utils.aec_to_parallel. If "
            "its agents must take turns, wrap it so that one agent acts and it plays the others."
        )
    else:
        prefix = "single_" if hasattr(env, "single_observation_space") else ""
        step = "step_wait" if hasattr(env, "step_wait") else "step"
        needed = (f"{prefix}observation_space", f"{prefix}action_space", "reset", step)
        if missing := [name for name in needed if getattr(env, name, None) is None]:
            found = f"{found} with no {' and no '.join(missing)}"
            fix = "An env sets its two spaces in __init__, and has reset and step methods."
            lacks_space = missing[0] in needed[:2]
    if fix:
        raise NotAnEnvError(f"Expected a Gym or Gymnasium env, found {found}", fix, lacks_space)


def _is_petting_zoo(env: Any) -> bool:
    space = getattr(env, "observation_space", None)
    has_agents = hasattr(env, "possible_agents") or hasattr(env, "agents")
    return has_agents and (inspect.isroutine(space) or space is None or isinstance(space, dict))
