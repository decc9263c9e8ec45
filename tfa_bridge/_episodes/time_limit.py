"""The time limit: the one rule that applies it, and how Gym wrappers hear of it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np

from .._sources import Source, UnfitEnvError
from .._sources.layers import (
    TRUNCATED_KEY,
    has_old_gym_api,
    has_twin_time_limit,
    inherits,
    is_from_library,
    is_old_time_limit,
    layers,
    shadowed,
    skips_frames,
)
from .._sources.results import FLAGS, MID, RAISING, STEP_SIZES, Step, read_step, write_step
from .._spaces.errors import warn
from .options import EnvOptions

NO_LIMIT = sys.maxsize
_Count = TypeVar("_Count", int, np.ndarray)
_WATCHED_STEPS = 16  # before the last, to learn how many calls each layer gets in a step


def limit_of(options: EnvOptions) -> int:
    """Gives the most steps that an episode may have, which is NO_LIMIT if none was asked for."""
    return options.max_episode_steps or NO_LIMIT


def outcome_of(terminated: Any, truncated: Any, steps: _Count, limit: int) -> _Count:
    """Applies the time limit to a step's flags. A termination on the last step is still one."""
    ended = terminated | truncated
    if limit != NO_LIMIT:
        ended = ended | (steps >= limit)
    outcome: _Count = ended + MID + terminated
    return outcome


def warn_of_inner_limit(source: Source, limit: int) -> None:
    """Warns of a limit inside the env that defeats ours. Refuses one that hides a time-out."""
    if has_twin_time_limit(source.env):
        raise UnfitEnvError(
            f"{source.name}: Gym's TimeLimit lies over another of the same length, and so would "
            "report the time-out as a termination",
            "Take the wrapper out, and pass max_episode_steps.",
        )
    limits = source.time_limits()
    # A limit that is inside too is the registered one, which a wrapper may shorten on purpose.
    if limit not in limits and (inner := min(limits, default=limit)) < limit:
        warn(
            f"max_episode_steps: {limit} is above the limit of {inner} that is already inside the "
            f"env, so episodes still end after {inner} steps. tfa_bridge.load(id, "
            f"max_episode_steps={limit}) replaces a registered limit."
        )


def has_own_old_wrapper(env: object) -> bool:
    """Tells whether one of the env's wrappers is of old Gym, with a `step` that its user wrote."""
    return any(has_old_gym_api(type(x)) and not is_from_library(x.step) for x in layers(env)[:-1])


def with_dropped_time_out(result: Any, env: object) -> Any:
    """Puts a time-out back into a step's result, where an old wrapper has left it out of the info.

    Old Gym tells of one only there, so the ending would be read as a termination.
    """
    step = cast(Step, read_step(result, RAISING))
    if not step[2] or TRUNCATED_KEY in (step[4] or ()):
        return result
    for layer in layers(env):
        if inherits(layer, "tfa_bridge", "AsGym") and layer.has_timed_out:
            return write_step((*step[:2], False, True, step[4]), 5)
        if is_old_time_limit(layer) and layer._elapsed_steps >= layer._max_episode_steps:
            raise UnfitEnvError(
                f"info/{TRUNCATED_KEY}: a wrapper has dropped it, so this time-out cannot be told "
                "from a termination",
                "Have the wrapper's step pass the info on, or pass max_episode_steps to load.",
            )
    return result


class TimeOutRelay:
    """Steps an env so that its `gym_env_wrappers` hear of the bridge's time limit.

    The limit counts the agent's steps, so it cannot simply lie under the wrappers. On the last
    step, each layer's `step` is shadowed instead, to report a truncation on its last call. A
    wrapper that skips frames is not told, since it would stop early and give other results. Nor is
    a user's wrapper of old Gym, whose one flag would hide a termination that it adds on that step.
    """

    def __init__(self, env: Any, wrapped: object, steps_left: Callable[[], int]) -> None:
        stack = [layer for layer in layers(env) if hasattr(layer, "__dict__")]
        depth = next((i for i, layer in enumerate(stack) if layer is wrapped), len(stack))
        self._env = env
        self._layers = stack[: depth + 1]
        # By layer: whether the wrapper above it is known to add no termination.
        self._is_known = [True, *(is_from_library(x.step) for x in self._layers[:-1])]
        self._steps_left = steps_left
        self._seen: list[set[int]] = [set() for _ in self._layers]
        self._calls: list[int] = []
        self.has_told = False  # whether it has added a truncation on the latest step
        self._has_terminated = False  # by a wrapper that has heard of our truncation
        self._is_ours = False  # whether the truncation on its way up is one that we added

    def step(self, action: Any) -> Any:
        self.has_told = False
        if (left := self._steps_left()) > _WATCHED_STEPS:
            return self._env.step(action)
        self._calls, self._is_ours, self._has_terminated = [0] * len(self._layers), False, False
        last_calls = self._last_calls() if left <= 1 else None
        with ExitStack() as hooks:
            for depth, layer in enumerate(self._layers):
                hook = partial(self._relay, depth, layer.step, last_calls)
                hooks.enter_context(shadowed(layer, "step", hook))
            result = self._env.step(action)
        if self._is_ours or not _has_ended(result):  # a real ending cuts a skip short
            for seen, calls in zip(self._seen, self._calls, strict=True):
                seen.add(calls)
        return result

    def _last_calls(self) -> list[int]:
        """Gives, for each layer, the number of the call to truncate, or 0 to truncate none."""
        if not any(self._seen):  # a limit of one step: no step has been watched
            return [1] + [int(not skips_frames(wrapper)) for wrapper in self._layers[:-1]]
        pairs = zip(self._seen, [{1}, *self._seen], strict=False)
        return [max(seen) if len(seen) == 1 and seen == above else 0 for seen, above in pairs]

    def _relay(
        self,
        depth: int,
        step: Callable[..., Any],
        last_calls: list[int] | None,
        /,
        *a: Any,
        **k: Any,
    ) -> Any:
        """Stands for one layer's `step`: it counts the call, and marks the last as truncated."""
        result = step(*a, **k)
        self._calls[depth] += 1
        is_step = isinstance(result, (tuple, list)) and len(result) in STEP_SIZES
        if last_calls is None or not is_step:
            return result
        may_hear = len(result) == 5 or self._is_known[depth]
        is_last = may_hear and self._calls[depth] == last_calls[depth]
        if self._is_ours or (is_last and not _has_ended(result)):
            self._is_ours, self.has_told = is_last, True
            # Written anew at each layer, since old Gym's four values cannot hold both endings.
            self._has_terminated |= len(result) == 5 and bool(result[2])
            step_values = result[0], result[1], self._has_terminated, is_last, result[-1]
            return write_step(step_values, len(result))
        return result


def _has_ended(result: Any) -> bool:
    return isinstance(result, (tuple, list)) and any(result[FLAGS])
