"""Ids that no longer work, and the ids that do. Nothing is swapped: results would differ."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Collection
from typing import Any

_MUJOCO_PY_VERSIONS = range(4)
_ATARI_VARIANT = re.compile(r"(.+?)(-ram)?(Deterministic|NoFrameskip)?(-v\d+)")


def stem(env_id: str) -> str:
    return re.sub(r"-v\d+$", "", env_id)


def version(env_id: str) -> int:
    return -1 if stem(env_id) == env_id else int(env_id.rpartition("-v")[2])


def newest(name: str, known: Collection[str]) -> str | None:
    return max((other for other in known if stem(other) == name), key=version, default=None)


def is_retired(spec: Any) -> bool:
    """Whether it is one of the MuJoCo tasks that are still registered, but need mujoco-py."""
    entry = spec.entry_point
    if not isinstance(entry, str):  # Gymnasium has put a function there that only raises
        return getattr(entry, "__module__", "") == "gymnasium.envs"
    return (
        entry.startswith(("gym.envs.mujoco", "gymnasium.envs.mujoco"))
        and version(spec.id) in _MUJOCO_PY_VERSIONS
        and importlib.util.find_spec("mujoco_py") is None
    )


def advice(name: str, known: Collection[str]) -> str | None:
    """What to load instead, if `name` is an id of the past."""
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
