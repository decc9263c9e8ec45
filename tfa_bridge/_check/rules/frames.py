"""Checks that frames are what the metadata promises."""

import io
import traceback
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np

from ..._sources import rendering
from ..._sources.global_random import seed_globals
from ..._sources.layers import find_attribute
from ..._sources.tracebacks import ENV_ERRORS, describe_exception, is_library, users_frame
from ..._spaces.errors import show
from ..faults import Fault, crash, lacks_module
from ..hints import DM_ENV
from ..running.context import Context
from ..running.driver import Trace
from ..running.exploration import Exploration

_MOST_FRAMES = 3
_FRAME_SIZE = 240
_CODE = ("render-invalid",)
_CHECKED_MODES = ("rgb_array", "ansi")  # "human" would open a window


def check_rendering(explored: Exploration) -> None:
    """Draws a few frames in each declared mode that needs no window."""
    context, env = explored.context, explored.context.env
    if context.subject.is_native or context.subject.outer or context.api == DM_ENV:
        context.skip(_CODE, "it is checked on single Gym envs only")
        return
    current, modes = find_attribute(env, "render_mode", None), rendering.declared_modes(env) or []
    if isinstance(current, str) and current not in modes:
        message = f"render_mode is {current!r}, but metadata['render_modes'] is {modes}"
        context.add(Fault("render-invalid/mode", "render_mode", message, "warning"))
    if not (modes := [mode for mode in modes if mode in _CHECKED_MODES]):
        context.skip(_CODE, "the metadata declares neither rgb_array nor ansi")
    for mode in modes:
        is_ready = rendering.takes_mode(env) or current == mode
        make = context.target.with_render_mode
        new = (
            nullcontext(None)
            if is_ready or not make
            else context.extra_env(partial(make, render_mode=mode))
        )
        with rendering.without_display(), new as other:
            _draw(context, env if other is None else other, mode, is_ready or other is not None)


def _draw(context: Context, env: Any, mode: str, is_made_for_mode: bool) -> None:
    driver, frames = context.driver(env), []
    try:
        for _ in driver.play(Trace(0), driver.random_actions(0, 2), judge=False):
            frames.append(context.guard_slow("render", partial(rendering.render, env, mode)))
    except SystemExit as error:
        context.add(crash("render", error, env))
    except Exception as error:
        # This machine may be at fault, and lack a library or OpenGL.
        is_in_library = is_library(traceback.extract_tb(error.__traceback__)[-1].filename)
        is_envs = isinstance(error, NotImplementedError) or not (
            lacks_module(error) or is_in_library
        )
        text = describe_exception(error)
        if is_envs and is_made_for_mode:
            context.add(_invalid("raises", mode, f"raised {text}").at(users_frame(error, env)))
        else:
            context.skip(_CODE, f"no frame could be drawn here: {text}")
    if fault := _frame_fault(mode, frames):
        context.add(fault)


def draw_faults(context: Context) -> None:
    """Gives the first few findings the last frame of their replay, where the env can draw."""
    if _CODE[0] in context.skipped or "rgb_array" not in (
        rendering.declared_modes(context.env) or ()
    ):
        return
    target, is_ready = context.target, rendering.takes_mode(context.env)
    make = context.make if target.factory else lambda: context.env
    if target.with_render_mode and not is_ready:
        make = partial(target.with_render_mode, render_mode="rgb_array")
    for entry in context.with_runs()[:_MOST_FRAMES]:
        if entry.run is None or not context.has_time(1):
            return
        seed, actions = entry.run
        if entry.fault.code == "crash":  # the state that the step began in
            actions = actions[:-1]
        seed_globals(context.settings.seed)
        with rendering.without_display(), context.extra_env(make) as env, suppress(*ENV_ERRORS):
            driver = context.driver(env)
            for run in (*entry.history, (seed, actions)):
                driver.finish(Trace(run[0]), run[1])
            frame = context.guard_slow("render", partial(rendering.render, env, "rgb_array"))
            entry.frame = None if _frame_fault("rgb_array", [frame]) else _as_png(frame)


def _as_png(frame: np.ndarray) -> bytes:
    from PIL import Image  # comes with TF-Agents

    image, file = Image.fromarray(frame), io.BytesIO()
    scale = _FRAME_SIZE / max(image.size)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    way = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.LANCZOS
    image.resize(size, way).save(file, "PNG")
    return file.getvalue()


def _invalid(case: str, mode: str, message: str) -> Fault:
    return Fault(f"render-invalid/{case}", f"render/{mode}", message, "warning")


def _frame_fault(mode: str, frames: Sequence[Any]) -> Fault | None:
    for frame in frames:
        if mode == "ansi":
            if not isinstance(frame, (str, io.StringIO)):
                return _invalid("text", mode, f"expected a string, found {show(frame)}")
        elif (
            not isinstance(frame, np.ndarray) or frame.dtype != np.uint8 or frame.shape[2:] != (3,)
        ):
            message = f"expected a uint8 array of shape (height, width, 3), found {show(frame)}"
            return _invalid("frame", mode, message)
        elif frame.shape != frames[0].shape:
            message = f"expected shape {frames[0].shape} like the first frame, found {frame.shape}"
            return _invalid("size", mode, message)
    return None
