"""The statistics and masks that the layers of an env keep, even in workers. No TensorFlow."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from .._sources.layers import envs_inside, inherits
from .._spaces.masks import MASK_KEY

_Result = TypeVar("_Result")


def in_each_layer(env: object, function: Callable[[Any], _Result | None]) -> list[_Result]:
    """Calls a function with each layer inside the env, and lists the results other than None."""
    results = []
    for layer in envs_inside(env):
        results.append(function(layer))
        if inherits(layer, "tfa_bridge", "BatchEnvironment") and layer.gym is None:
            lanes = layer._stepper.lanes
            with suppress(RuntimeError):  # the workers have ended, and their statistics with them
                for found in lanes.visit(in_each_layer, [(function,)] * lanes.env_count):
                    results += found
    return [result for result in results if result is not None]


def pause_statistics(layer: Any, is_paused: bool) -> str | None:
    """Stops or resumes an adapted env's counting, and gives its statistics as text."""
    if not inherits(layer, "tfa_bridge", "AdaptedEnvironment") or not layer._stream.moments:
        return None
    layer._stream.is_paused = is_paused
    return str(layer._statistics.serialize())


def refuse_foreign_statistics(caller: str, env: object, *, may_be_fixed: bool = False) -> None:
    """Raises for a Gym wrapper that normalises observations, since no policy has its statistics.

    With `may_be_fixed`, one that has stopped counting passes: the user has set it up for this.
    """
    for name in in_each_layer(env, partial(_normalizer_name, may_be_fixed=may_be_fixed)):
        other = " Or give it those of training, and stop their updates." * may_be_fixed
        raise ValueError(
            f"{caller}: {name} normalises observations by statistics that stay in that wrapper, "
            "so the policy would be evaluated or exported without those that it was trained with. "
            "Take it off: train scales observations itself, and so does adapt with "
            f"normalize=True.{other}"
        )


def hides_mask(layer: Any) -> str | None:
    """Names a Gym env or wrapper whose observation has a mask."""
    keys = getattr(inspect.getattr_static(layer, "observation_space", None), "spaces", None)
    return type(layer).__name__ if isinstance(keys, Mapping) and MASK_KEY in keys else None


def _normalizer_name(layer: Any, may_be_fixed: bool) -> str | None:
    """Knows the wrappers of Gym, Gymnasium and Stable-Baselines3 by what they all keep."""
    own = getattr(layer, "__dict__", {})
    if own.get("obs_rms") is None or not own.get("norm_obs", True):
        return None
    is_fixed = not own.get("_update_running_mean", own.get("training", True))
    return None if is_fixed and may_be_fixed else type(layer).__name__
