"""Checks that frames are what the metadata promises."""

from __future__ import annotations

import io
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np

from ..._sources import rendering
from ..._sources.global_random import seed_globals
from ..._sources.layers import find_attribute
from ..._spaces.errors import show
from ..running.context import Context
from ..running.exploration import Exploration
from ..running.faults import (
    ENV_ERRORS,
    Fault,
    crash,
    describe_exception,
    is_library,
    lacks_module,
    users_frame,
)
from ..running.rollouts import Trace

_MOST_FRAMES = 3
_FRAME_SIZE = 240
_CODE = ("render-invalid",)
_CHECKED_MODES = ("rgb_array", "ansi")  # "human" would open a window


def check_rendering(context: Context, explored: Exploration) -> None:
    env, make = context.env, context.target.with_render_mode
    if context.subject.is_native or context.subject.outer:
        context.skip(_CODE, "it is checked on single Gym envs only")
        return
    current, modes = find_attribute(env, "render_mode", None), rendering.declared_modes(env) or []
    if isinstance(current, str) and current not in modes:
        message = f"render_mode is {current!r}, but metadata['render_modes'] is {modes}"
        context.add(Fault(*_CODE, "warning", "render_mode", message, "List the mode there."))
    modes = [mode for mode in modes if mode in _CHECKED_MODES]
    if not modes:
        context.skip(_CODE, "the metadata declares neither rgb_array nor ansi")
    for mode in modes:
        is_ready = rendering.takes_mode(env) or current == mode
        with rendering.without_display(), ExitStack() as stack:
            other = None
            if make is not None and not is_ready:
                other = stack.enter_context(context.extra_env(partial(make, mode)))
            _draw(context, env if other is None else other, mode, is_ready or other is not None)


def _draw(context: Context, env: Any, mode: str, is_made_for_mode: bool) -> None:
    driver, drawn = context.driver(env), []
    try:
        for _ in driver.play(Trace(0), driver.random_actions(0, 2), judge=False):
            drawn.append(context.guard_slow("render", partial(rendering.render, env, mode)))
    except SystemExit as error:
        context.add(crash("render", error, env))
    except Exception as error:
        if fault := _judge_failure(mode, error, env) if is_made_for_mode else None:
            context.add(fault)
        else:
            context.skip(_CODE, f"no frame could be drawn here: {describe_exception(error)}")
    for fault in _check_frames(mode, drawn):
        context.add(fault)


def draw_faults(context: Context) -> None:
    """Gives the first few findings the last frame of their replay, where the env can draw."""
    subject, make = context.subject, context.target.with_render_mode
    entries = [entry for entry in context.collector.entries.values() if entry.run is not None]
    entries.sort(key=lambda entry: entry.fault.severity != "error")
    is_skipped = _CODE[0] in context.collector.skipped
    if subject.is_native or subject.outer or is_skipped:
        return
    if "rgb_array" not in (rendering.declared_modes(context.env) or ()):
        return
    for entry in entries[:_MOST_FRAMES]:
        if entry.run is None or not context.has_time(1):
            return
        seed, actions = entry.run
        if entry.fault.code == "crash":  # the state that the step began in
            actions = actions[:-1]
        with rendering.without_display(), ExitStack() as stack, suppress(*ENV_ERRORS):
            env = context.env
            if context.target.factory is not None:
                seed_globals(context.settings.seed)
                maker = (
                    context.make
                    if make is None or rendering.takes_mode(env)
                    else partial(make, "rgb_array")
                )
                env = stack.enter_context(context.extra_env(maker))
            driver = context.driver(env)
            for run in (*entry.history, (seed, actions)):
                driver.finish(Trace(run[0]), run[1])
            frame = context.guard_slow("render", partial(rendering.render, env, "rgb_array"))
            if not any(_check_frames("rgb_array", [frame])):
                entry.frame = _as_png(frame)


def _as_png(frame: np.ndarray) -> bytes:
    from PIL import Image  # comes with TF-Agents

    image, file = Image.fromarray(frame), io.BytesIO()
    scale = _FRAME_SIZE / max(image.size)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    way = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.LANCZOS
    image.resize(size, way).save(file, "PNG")
    return file.getvalue()


def _invalid(mode: str, message: str, hint: str) -> Fault:
    return Fault("render-invalid", "warning", f"render/{mode}", message, hint)


def _check_frames(mode: str, frames: Sequence[Any]) -> Iterator[Fault]:
    for frame in frames:
        is_array = isinstance(frame, np.ndarray)
        if mode == "ansi":
            if not isinstance(frame, (str, io.StringIO)):
                yield _invalid(mode, f"expected a string, found {show(frame)}", "Return the text.")
                return
        elif not is_array or frame.dtype != np.uint8 or frame.shape[2:] != (3,):
            message = f"expected a uint8 array of shape (height, width, 3), found {show(frame)}"
            yield _invalid(mode, message, "Return such an array, or take the mode out of metadata.")
            return
        elif frame.shape != frames[0].shape:
            message = f"expected shape {frames[0].shape} like the first frame, found {frame.shape}"
            yield _invalid(mode, message, "Draw every frame at one size; video needs that.")
            return


def _judge_failure(mode: str, error: Exception, env: Any) -> Fault | None:
    """None where this machine is at fault, lacking a library or OpenGL, and not the env."""
    is_in_library = is_library(traceback.extract_tb(error.__traceback__)[-1].filename)
    if not isinstance(error, NotImplementedError) and (lacks_module(error) or is_in_library):
        return None
    hint = "Make render work in this mode, or take it out of metadata."
    return _invalid(mode, f"raised {describe_exception(error)}", hint).at(users_frame(error, env))
