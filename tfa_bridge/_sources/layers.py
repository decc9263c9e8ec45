"""Looking through a stack of Gym wrappers, by structure and not by version."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

from .._spaces.errors import show

_MISSING: Any = object()


def layers(env: Any) -> Iterator[Any]:
    """The env and all that it wraps, outermost first."""
    seen = set()
    while env is not None and id(env) not in seen:
        seen.add(id(env))
        yield env
        own = getattr(env, "__dict__", {})
        env = next((own[name] for name in ("env", "venv") if hasattr(own.get(name), "reset")), None)


def innermost(env: Any) -> Any:
    return list(layers(env))[-1]


def unwrapped(env: Any) -> Any:
    """Stops at an env that merely contains another, where `innermost` goes on."""
    return env.unwrapped if hasattr(env, "unwrapped") else innermost(env)


def find_attribute(env: Any, name: str, default: Any = _MISSING) -> Any:
    """Like `getattr`, but through Gymnasium's wrappers, which forward nothing."""
    for layer in layers(env):
        value = getattr(layer, name, _MISSING)
        if value is not _MISSING:
            return value
    if default is _MISSING:
        raise AttributeError(f"Neither the bridge nor {type(innermost(env)).__name__} has {name!r}")
    return default


def inherits(value: Any, library: str, name: str) -> bool:
    """`isinstance` against a library that may not be imported."""
    bases = type(value).__mro__
    return any(c.__name__ == name and c.__module__.partition(".")[0] == library for c in bases)


def takes(env: Any, method: str, argument: str, *, named: bool = False) -> bool:
    """Whether `argument` reaches a layer that accepts it; with `named`, not just as **kwargs."""
    for layer in layers(env):
        try:
            parameters = inspect.signature(getattr(layer, method)).parameters
        except (AttributeError, TypeError, ValueError):
            return False
        if argument in parameters:
            return True
        if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            return False
    return not named


def inner_time_limits(env: Any) -> list[int]:
    limits = (getattr(layer, "__dict__", {}).get("_max_episode_steps") for layer in layers(env))
    return [int(limit) for limit in limits if limit and limit != float("inf")]


def is_vector_env(env: Any) -> bool:
    if hasattr(env, "all_env_ids"):  # EnvPool
        return True
    is_vec_env = hasattr(env, "step_async") and hasattr(env, "step_wait")
    return hasattr(env, "num_envs") and (is_vec_env or hasattr(env, "single_observation_space"))


def is_tf_agents_env(env: Any) -> bool:
    return any(inherits(env, "tf_agents", name) for name in ("PyEnvironment", "TFEnvironment"))


def require_gym_env(env: Any) -> None:
    """Raises a TypeError that says what to do, unless `env` can be wrapped."""
    found, cure = show(env), ""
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
    elif not is_vector_env(env) and _is_petting_zoo(env):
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
    if cure:
        raise TypeError(f"Expected a Gym or Gymnasium env, found {found}. {cure}")


def _is_petting_zoo(env: Any) -> bool:
    space = getattr(env, "observation_space", None)
    has_agents = hasattr(env, "possible_agents") or hasattr(env, "agents")
    return has_agents and (inspect.isroutine(space) or space is None or isinstance(space, dict))
