"""Frames under either convention: `render(mode)`, or a `render_mode` fixed beforehand."""

from __future__ import annotations

import ctypes.util
import io
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import cache
from typing import Any

import numpy as np

from .layers import find_attribute, has_old_gym_api, layers, takes, unwrapped


def declared_modes(env: Any) -> list[str] | None:
    """Lists the render modes in the env's metadata, under either spelling."""
    metadata = find_attribute(env, "metadata", None)
    if not isinstance(metadata, Mapping):
        return None
    modes = metadata.get("render_modes") or metadata.get("render.modes")
    return [modes] if isinstance(modes, str) else list(modes) if modes else None


def takes_mode(env: Any) -> bool:
    """Tells whether the env's `render` takes the mode as an argument, as old Gym's does."""
    base = unwrapped(env)
    is_unset = getattr(base, "render_mode", None) is None
    is_old = not hasattr(base, "render_mode") or (is_unset and has_old_gym_api(type(base)))
    return takes(env, "render", "mode", named=not is_old)


def render(env: Any, mode: str, keywords: Mapping[str, Any] | None = None) -> Any:
    """Renders in `mode`, whatever mode the env was made with."""
    keywords = keywords or {}
    if not hasattr(env, "render"):
        raise NotImplementedError(f"{type(env).__name__} has no render method. Give it one.")
    env = next(layer for layer in layers(env) if not _only_forwards_mode(layer))
    with nullcontext() if mode == "human" else without_display():
        if takes_mode(env):
            return _render_by_argument(env, mode, keywords)
        if refused := [name for name in keywords if not takes(env, "render", name)]:
            raise TypeError(
                f"render_kwargs: this env's render() does not take {refused}. Gymnasium envs take "
                "such settings when they are made: pass them as gym_kwargs."
            )
        if find_attribute(env, "render_mode", mode) == mode:
            return env.render(**keywords)
        return _render_switched(env, mode, keywords)


def _only_forwards_mode(layer: object) -> bool:
    """Tells whether `render` is that of Gym's base wrapper, which always passes a mode on."""
    method = getattr(layer, "render", None)
    home = getattr(method, "__module__", None), getattr(method, "__qualname__", None)
    return home == ("gym.core", "Wrapper.render") and len(layers(layer)) > 1


def _render_by_argument(env: Any, mode: str, keywords: Mapping[str, Any]) -> Any:
    if mode == "human" or mode in (modes := declared_modes(env) or [mode]):
        return env.render(mode, **keywords)
    # Many give frames all the same. Gym's text games print to sys.stdout instead, and close it.
    with redirect_stdout(io.StringIO()):
        frame = env.render(mode, **keywords)
    if isinstance(frame, str) and mode == "rgb_array":
        name = type(unwrapped(env)).__name__
        raise NotImplementedError(f"render: {name} has the modes {modes}, not {mode!r}.")
    return frame


def stack_frames(frames: Any) -> Any:
    """Joins the lanes' frames, into one array where they are images."""
    if frames is None or all(frame is None for frame in frames):
        return None
    return np.stack(frames) if all(isinstance(f, np.ndarray) for f in frames) else list(frames)


def _render_switched(env: Any, mode: str, keywords: Mapping[str, Any]) -> Any:
    """Renders with the env's `render_mode` set to `mode` for this one call."""
    base, modes = unwrapped(env), declared_modes(env)
    name = type(base).__name__
    if modes is not None and mode not in modes:
        raise NotImplementedError(f"render: {name} has the modes {modes}, not {mode!r}.")
    fix = (
        f"render: {name} was made without render_mode={mode!r} and gave no frame. Make it with "
        f"that mode, for instance load(id, gym_kwargs={{'render_mode': {mode!r}}})."
    )
    holders = (layer for layer in layers(env) if hasattr(type(layer), "holds_render_mode"))
    try:
        with _render_mode(next(holders, base), mode):
            frame = env.render(**keywords)
    except (AttributeError, AssertionError) as error:
        raise RuntimeError(fix) from error
    if frame is None and mode != "human":
        raise RuntimeError(fix)
    return frame


@contextmanager
def _render_mode(env: Any, mode: str) -> Iterator[None]:
    previous = env.render_mode
    env.render_mode = mode
    try:
        yield
    finally:
        env.render_mode = previous


@contextmanager
def without_display() -> Iterator[None]:
    """Points SDL and MuJoCo at off-screen drivers, where there is no screen and no choice made."""
    drivers = {}
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        drivers = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
        if "mujoco" in sys.modules and (backend := _offscreen_opengl()):
            drivers["MUJOCO_GL"] = backend
    drivers = {name: value for name, value in drivers.items() if name not in os.environ}
    os.environ.update(drivers)
    try:
        yield
    finally:
        for name in drivers:
            os.environ.pop(name, None)


@cache
def _offscreen_opengl() -> str | None:
    backends = (("egl", "EGL"), ("osmesa", "OSMesa"))
    return next((name for name, library in backends if ctypes.util.find_library(library)), None)
