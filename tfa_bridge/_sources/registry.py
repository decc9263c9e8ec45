"""Envs by id, from Gymnasium's registry or legacy Gym's, and advice for retired ids."""

from __future__ import annotations

import copy
import difflib
import importlib
import importlib.util
import inspect
import operator
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .._gym_notice import without_gym_notice
from .._spaces.errors import show
from .layers import has_old_gym_api, unwrapped
from .rendering import declared_modes, without_display

GYMNASIUM_FIRST = ("gymnasium", "gym")
GYM_FIRST = ("gym", "gymnasium")


class UnknownEnvError(ValueError):
    """No registry has this id."""


@dataclass(frozen=True)
class Recipe:
    """Makes a registered env, in any process: it carries the registry's entry with it."""

    spec: Any
    keywords: Mapping[str, Any]
    limit: int
    inner_limit: int  # the one that lies under the wrappers, and counts the env's own steps

    def __call__(self) -> Any:
        spec = copy.copy(self.spec)
        spec.max_episode_steps = self.inner_limit or None
        # The bridge does both jobs itself, for every generation of the API.
        spec.order_enforce, spec.disable_env_checker = False, True
        env = self._make_ready_to_render(spec)
        if env is None:
            env = spec.make(**self.keywords)
        with suppress(AttributeError):
            env.unwrapped.spec.max_episode_steps = self.limit or self.inner_limit or None
        return env

    def _make_ready_to_render(self, spec: Any) -> Any:
        """Makes the env with render_mode="rgb_array", and then turns that mode off.

        Some envs can draw only if they were made for it, and are slower while the mode is on. It
        gives None for an env that cannot be made so.
        """
        if "render_mode" in {**getattr(spec, "kwargs", {}), **self.keywords}:
            return None
        try:
            creator = spec.entry_point
            if isinstance(creator, str):
                module, name = creator.split(":")
                creator = getattr(importlib.import_module(module), name)
            # Up to gym 0.25, `render` takes the mode, and a render_mode draws on every step.
            takes_render_mode = hasattr(creator, "render_mode") and not has_old_gym_api(creator)
            if not takes_render_mode or "rgb_array" not in (declared_modes(creator) or ()):
                return None
            with without_display():
                env = spec.make(**self.keywords, render_mode="rgb_array")
        except Exception:
            return None  # a fault that has nothing to do with rendering is raised by the retry
        with suppress(AttributeError):
            unwrapped(env).render_mode = None
        return env


def step_limit(max_episode_steps: Any) -> int:
    """Reads `max_episode_steps` as an int, where 0 is no limit."""
    if max_episode_steps is None or max_episode_steps == float("inf"):
        return 0
    if isinstance(max_episode_steps, float) and max_episode_steps.is_integer():
        max_episode_steps = int(max_episode_steps)
    try:
        return max(operator.index(max_episode_steps), 0)
    except TypeError:
        raise TypeError(
            f"max_episode_steps: expected a whole number, found {show(max_episode_steps)}. "
            "Pass 0 for no limit."
        ) from None


def find_recipe(
    env_id: str,
    keywords: Mapping[str, Any] | None = None,
    max_episode_steps: Any = None,
    *,
    libraries: tuple[str, ...] = GYMNASIUM_FIRST,
    keep_registered_limit: bool = False,
) -> Recipe:
    """Looks an id up. With `keep_registered_limit`, a limit that is not replaced stays inside."""
    spec, keywords = _find_spec(env_id, libraries), dict(keywords or {})
    registered = spec.max_episode_steps
    library = importlib.import_module(type(spec).__module__.partition(".")[0])
    if "max_episode_steps" in inspect.signature(library.make).parameters:
        replacement = keywords.pop("max_episode_steps", None)
        registered = registered if replacement is None else replacement
    if max_episode_steps is not None:
        return Recipe(spec, keywords, step_limit(max_episode_steps), 0)
    limit = step_limit(registered)
    if getattr(spec, "additional_wrappers", ()):  # `make` puts the limit under these
        return Recipe(spec, keywords, 0, limit)
    return Recipe(spec, keywords, limit, limit if keep_registered_limit else 0)


def _find_spec(env_id: str, libraries: tuple[str, ...]) -> Any:
    if not isinstance(env_id, str):
        raise TypeError(
            f"Expected an env id such as 'CartPole-v1', found {show(env_id)}. "
            "Pass an env that is already made to tfa_bridge.wrap_env, as in wrap_env(MyEnv())."
        )
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UnknownEnvError(
                f"{env_id!r}: cannot import {module!r} ({error}). Install it, or put its folder "
                "on PYTHONPATH."
            ) from error
    if (spec := _look_up(name, libraries)) is None and _import_atari():
        spec = _look_up(name, libraries)
    if spec is None:
        known = [env_id for library in libraries for env_id in registered_specs(library)]
        raise UnknownEnvError(_unknown_message(name, known))
    return spec


def _look_up(name: str, libraries: tuple[str, ...]) -> Any:
    for library in libraries:
        specs = registered_specs(library)
        if found := name if name in specs else newest(name, specs):
            return specs[found]
    return None


def _import_atari() -> bool:
    """Imports ale-py, which registers Atari's ids, and tells whether it is installed."""
    try:
        importlib.import_module("ale_py")
    except ImportError:
        return False
    return True


def registered_specs(library: str) -> dict[str, Any]:
    """Gives a library's registry by id, without the ids that cannot be made."""
    if importlib.util.find_spec(library) is None:
        return {}
    # TF-Agents gives its workers the parent's registry by rebinding it in this module.
    with without_gym_notice():
        registry = importlib.import_module(f"{library}.envs.registration").registry
    specs = registry.values() if isinstance(registry, dict) else registry.all()
    return {spec.id: spec for spec in specs if not is_retired(spec)}


def _unknown_message(name: str, known: list[str]) -> str:
    if instead := advice(name, known):
        return instead
    by_lower_case = {other.lower(): other for other in known}
    near = [other for other in known if stem(other).lower() == stem(name).lower()]
    near += [by_lower_case[o] for o in difflib.get_close_matches(name.lower(), by_lower_case, 5)]
    matches = f" Near matches: {', '.join(list(dict.fromkeys(near))[:5])}." if near else ""
    fix = (
        "If a package registers it, import that package first, or name it in the id: "
        f"'its_module:{name}'."
        + ("" if _import_atari() else " Atari games need: pip install ale-py")
    )
    return f"No env {name!r} is registered in Gymnasium or Gym.{matches} {fix}"


_MUJOCO_PY_VERSIONS = range(4)
_ATARI_VARIANT = re.compile(r"(.+?)(-ram)?(Deterministic|NoFrameskip)?(-v\d+)")


def stem(env_id: str) -> str:
    """Gives an id without its version."""
    return re.sub(r"-v\d+$", "", env_id)


def version(env_id: str) -> int:
    """Gives an id's version, or -1 if it has none."""
    return -1 if stem(env_id) == env_id else int(env_id.rpartition("-v")[2])


def newest(name: str, known: Collection[str]) -> str | None:
    """Finds the latest version of an id that is given without one."""
    return max((other for other in known if stem(other) == name), key=version, default=None)


def is_retired(spec: Any) -> bool:
    """Tells whether it is one of the MuJoCo tasks that are registered, but need mujoco-py."""
    entry = spec.entry_point
    if not isinstance(entry, str):  # Gymnasium has put a function there that only raises
        return getattr(entry, "__module__", "") == "gymnasium.envs"
    return (
        entry.startswith(("gym.envs.mujoco", "gymnasium.envs.mujoco"))
        and version(spec.id) in _MUJOCO_PY_VERSIONS
        and importlib.util.find_spec("mujoco_py") is None
    )


def advice(name: str, known: Collection[str]) -> str | None:
    """Says what to load in place of a retired id. Nothing is swapped: results would differ."""
    successor = newest(stem(name), known)
    if successor and 0 <= version(name) < version(successor):
        return (
            f"{name!r} is retired. Use {successor!r}, whose observations and rewards may differ, "
            "so results are not comparable."
        )
    if not (match := _ATARI_VARIANT.fullmatch(name)):
        return None
    game, ram, mode, ending = match.groups()
    settings: dict[str, object] = {"obs_type": "ram"} if ram else {}
    if mode == "Deterministic":
        settings["frameskip"], mode = 4, None
    plain = f"{game}{mode or ''}{ending}"
    if not settings or plain not in known:
        return None
    unskipped = f"{game}NoFrameskip{ending}"
    return (
        f"{name!r} is retired from ale-py. Use {plain!r} with gym_kwargs={settings}, in load or "
        "suite_gym.load." + (f" For suite_atari, use {unskipped!r}." if not ram else "")
    )
