"""One module for each foreign env API. This one finds the API that an env follows."""

from __future__ import annotations

import inspect
from typing import Any, cast

from ..._spaces.errors import show
from .. import NotAnEnvError, Source
from ..layers import is_py_env, is_tf_agents_env
from .env_pool import EnvPoolSource
from .gym_vector import GymVectorSource
from .gymnasium_vector import GymnasiumVectorSource
from .petting_zoo import PettingZooSource, game_refusal
from .single import SingleSource
from .supersuit import SuperSuitSource
from .time_steps import DmEnvSource, PyEnvironmentSource
from .turns import TurnSource
from .vec_env import VecEnvSource

# The first that accepts an env is its source. Any other env is a single one.
_VECTOR_APIS: tuple[type[Source], ...] = (
    EnvPoolSource,
    SuperSuitSource,
    VecEnvSource,
    GymVectorSource,
    GymnasiumVectorSource,
)


_APIS: tuple[type[Source], ...] = (*_VECTOR_APIS, PettingZooSource, TurnSource, DmEnvSource)


def is_vector_env(env: object) -> bool:
    """Tells whether this is a vector env of any API."""
    return any(api.accepts(env) for api in _VECTOR_APIS)


def open_source(env: object) -> Any:
    """Gives the source for an env of any foreign API. Its `abilities.kind` says which it is."""
    for api in _APIS:
        if api.accepts(env):
            if api in _VECTOR_APIS and not DmEnvSource.accepts(env):
                require_gym_env(env)
            return api(env)
    require_gym_env(env)
    return SingleSource(env)


def open_lane_source(env: object) -> Source:
    """Gives the source for an env of `load_batch`, which may be a game or a PyEnvironment."""
    source: Source = (
        PyEnvironmentSource(env) if PyEnvironmentSource.accepts(env) else open_source(env)
    )
    return open_single_source(env) if source.abilities.kind == "vector" else source


def open_single_source(env: object) -> SingleSource:
    """Gives the source for one env, and refuses an env that has lanes."""
    source = open_source(env)
    if (kind := source.abilities.kind) != "single":
        found = f"{kind if kind == 'vector' else 'multi-agent'} env {type(env).__name__}"
        how = "with an opponent" if kind == "turns" else "which returns a batch"
        fix = f"Pass it to tfa_bridge.wrap_env, {how}."
        raise NotAnEnvError(f"Expected a single env, found the {found}", fix)
    return cast(SingleSource, source)


def require_gym_env(env: Any) -> None:
    """Raises a TypeError that says what to do, unless `env` can be wrapped."""
    found, fix, lacks_space = show(env), "", False
    if isinstance(env, type):
        found, fix = f"the class {env.__name__}", f"Pass an instance: {env.__name__}()."
    elif isinstance(env, str):
        fix = f"Make an env from its id with tfa_bridge.load({env!r})."
    elif is_tf_agents_env(env):
        kind = "PyEnvironment" if is_py_env(env) else "TFEnvironment"
        found = f"{type(env).__name__}, which is already a TF-Agents {kind}"
        fix = "Use it as it is, batch it with load_batch, or convert it with to_gymnasium."
    elif inspect.isroutine(env) or (callable(env) and not hasattr(env, "step")):
        found, fix = "a function", "Call it, and pass the env that it returns."
    elif not is_vector_env(env) and (refusal := game_refusal(env)):
        found, fix = f"{type(env).__name__}, {refusal[0]}", refusal[1]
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
