"""Finding the API that an env follows."""

from __future__ import annotations

import inspect
from typing import Any

from .._spaces.errors import show
from .env_pool import EnvPoolSource
from .gym_vector import GymVectorSource
from .gymnasium_vector import GymnasiumVectorSource
from .layers import inherits, is_tf_agents_env
from .protocol import NotAnEnvError, VectorSource
from .single import SingleSource
from .vec_env import VecEnvSource

# The first that accepts an env is its source. Any other env is a single one.
_VECTOR_APIS: tuple[type[VectorSource], ...] = (
    EnvPoolSource,
    VecEnvSource,
    GymVectorSource,
    GymnasiumVectorSource,
)


def _is_vector_env(env: object) -> bool:
    return any(api.accepts(env) for api in _VECTOR_APIS)


def open_source(env: object) -> SingleSource | VectorSource:
    require_gym_env(env)
    return next((api(env) for api in _VECTOR_APIS if api.accepts(env)), None) or SingleSource(env)


def open_single_source(env: object) -> SingleSource:
    if not isinstance(source := open_source(env), SingleSource):
        problem = f"Expected a single env, found the vector env {type(env).__name__}"
        raise NotAnEnvError(problem, "Pass it to tfa_bridge.wrap_env, which returns a batch.")
    return source


def require_gym_env(env: Any) -> None:
    """Raises a TypeError that says what to do, unless `env` can be wrapped."""
    found, cure, lacks_space = show(env), "", False
    if isinstance(env, type):
        found, cure = f"the class {env.__name__}", f"Pass an instance: {env.__name__}()."
    elif isinstance(env, str):
        cure = f"Make an env from its id with tfa_bridge.load({env!r})."
    elif is_tf_agents_env(env):
        kind = "PyEnvironment" if inherits(env, "tf_agents", "PyEnvironment") else "TFEnvironment"
        found = f"{type(env).__name__}, which is already a TF-Agents {kind}"
        cure = "Use it as it is, or call tfa_bridge.to_gymnasium to go the other way."
    elif inspect.isroutine(env) or (callable(env) and not hasattr(env, "step")):
        found, cure = "a function", "Call it, and pass the env that it returns."
    elif not _is_vector_env(env) and _is_petting_zoo(env):
        found = f"{type(env).__name__}, a PettingZoo multi-agent env"
        cure = (
            "Wrap it so that one agent acts and the env plays the others, or make its agents the "
            "lanes of a vector env (SuperSuit's pettingzoo_env_to_vec_env_v1)."
        )
    else:
        prefix = "single_" if hasattr(env, "single_observation_space") else ""
        step = "step_wait" if hasattr(env, "step_wait") else "step"
        needed = (f"{prefix}observation_space", f"{prefix}action_space", "reset", step)
        if missing := [name for name in needed if getattr(env, name, None) is None]:
            found = f"{found} with no {' and no '.join(missing)}"
            cure = "An env sets its two spaces in __init__, and has reset and step methods."
            lacks_space = missing[0] in needed[:2]
    if cure:
        raise NotAnEnvError(f"Expected a Gym or Gymnasium env, found {found}", cure, lacks_space)


def _is_petting_zoo(env: Any) -> bool:
    space = getattr(env, "observation_space", None)
    has_agents = hasattr(env, "possible_agents") or hasattr(env, "agents")
    return has_agents and (inspect.isroutine(space) or space is None or isinstance(space, dict))
