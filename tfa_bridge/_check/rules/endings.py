"""Checks on how episodes end."""

from __future__ import annotations

import math

from ..running.context import Context
from ..running.exploration import Endings, Exploration
from ..running.faults import Fault

_ENOUGH = 3  # equal lengths that are no longer taken for chance
_MOST_SKIPPED = 8  # frames


def check_endings(context: Context, explored: Exploration) -> None:
    endings, limits = explored.endings, context.subject.limits
    if len(limits) > 1:
        message = (
            f"{len(limits)} time limits are stacked ({', '.join(map(str, limits))} steps), and "
            "only the first to run out ever applies"
        )
        hint = "Keep one. gymnasium.make(id, max_episode_steps=N) replaces the registered limit."
        context.add(Fault("time-limit", "warning", "", message, hint))
    if endings.count:
        _check_horizon(context, endings)
        return
    context.skip(("time-limit", "last-step"), "no episode end was reached")
    if limits and min(limits) > endings.longest:
        context.skip(("never-ends",), f"the time limit of {min(limits):,} is past the budget")
    elif explored.has_broken_runs or context.ran_out_of_time:
        context.skip(("never-ends",), "episodes were cut short, by faults or for time")
    else:
        message = f"no episode ended; the longest ran for {endings.longest:,} steps"
        hint = (
            "Return truncated=True after some number of steps, or pass max_episode_steps. If "
            "episodes are just long, raise the budget of steps."
        )
        context.add(Fault("never-ends", "warning", "", message, hint))


def _check_horizon(context: Context, endings: Endings) -> None:
    horizon, limits = endings.longest, context.subject.limits
    at_horizon = endings.terminated[horizon]
    # Without a clock, fewer and fewer episodes last to each further step.
    needed = max(min(_ENOUGH, endings.count), 2, 3 * endings.terminated[horizon - 1])
    if horizon > 1 and at_horizon >= needed and not endings.truncated:
        message = (
            f"{at_horizon} episodes terminated at exactly step {horizon} and none ran longer, "
            "which is either a time-out reported as a termination, or a real ending that all this "
            "play ran into, such as a death at a wall"
        )
        hint = (
            "If it is a time-out, return truncated=True (in old Gym, info['TimeLimit.truncated']) "
            "so that the discount is kept. If it is a real ending, or the horizon is part of the "
            "task, all is well."
        )
        context.add(Fault("time-limit", "note", "terminated", message, hint))
    if limits and horizon < min(limits) and endings.truncated[horizon] >= _ENOUGH:
        if context.subject.has_reached_inner_limit() is None:
            # A limit under a wrapper that repeats each action would run out at such a step.
            is_limit = any(
                math.ceil(min(limits) / n) == horizon for n in range(2, _MOST_SKIPPED + 1)
            )
        else:
            is_limit = endings.by_inner_limit > 0
        if is_limit:
            return
        message = f"the env truncates itself at step {horizon}, before its limit of {min(limits)}"
        hint = "Keep one of the two limits."
        context.add(Fault("time-limit", "note", "truncated", message, hint))
