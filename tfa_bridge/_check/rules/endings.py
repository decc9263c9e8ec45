"""Checks on how episodes end."""

import math

from ..faults import Fault
from ..running.exploration import Exploration

_ENOUGH = 3  # equal lengths that are no longer taken for chance
_MOST_SKIPPED = 8  # frames


def check_endings(explored: Exploration) -> None:
    """Flags stacked time limits, episodes that never end, and a time-out given as a death."""
    context, seen, limits = explored.context, explored.statistics, explored.context.subject.limits
    if len(limits) > 1:
        message = (
            f"{len(limits)} time limits are stacked ({', '.join(map(str, limits))} steps), and "
            "only the first to run out ever applies"
        )
        context.add(Fault("time-limit/stacked", "", message, "warning"))
    if seen.episodes:
        _check_horizon(explored)
        return
    context.skip(["time-limit", "last-step"], "no episode end was reached")
    if explored.has_broken_runs or context.ran_out_of_time:
        cause = "by a fault" if explored.has_broken_runs else "to keep within max_seconds"
        context.skip(["never-ends"], f"episodes were cut short {cause}")
    elif limits and min(limits) > seen.longest:
        context.skip(["never-ends"], f"the time limit of {min(limits):,} is past the budget")
    else:
        message = f"no episode ended; the longest ran for {seen.longest:,} steps"
        context.add(Fault("never-ends", "", message, "warning"))


def _check_horizon(explored: Exploration) -> None:
    context, seen, subject = explored.context, explored.statistics, explored.context.subject
    horizon, limit = seen.longest, min(subject.limits, default=0)
    # Without a clock, fewer and fewer episodes last to each further step.
    needed = max(min(_ENOUGH, seen.episodes), 2, 3 * seen.terminated[horizon - 1])
    if horizon > 1 and seen.terminated[horizon] >= needed and not seen.truncated:
        message = (
            f"{seen.terminated[horizon]} episodes terminated at exactly step {horizon} and none "
            "ran longer, which is either a time-out reported as a termination, or a real ending "
            "that all this play ran into, such as a death at a wall"
        )
        context.add(Fault("time-limit/terminated", "terminated", message, "note"))
    # A limit under a wrapper that repeats each action runs out early. Only a single env tells.
    is_limit = seen.by_inner_limit or (
        (subject.outer or subject.is_native)
        and any(math.ceil(limit / n) == horizon for n in range(2, _MOST_SKIPPED + 1))
    )
    if horizon < limit and seen.truncated[horizon] >= _ENOUGH and not is_limit:
        message = f"the env truncates itself at step {horizon}, before its limit of {limit}"
        context.add(Fault("time-limit/truncated", "truncated", message, "note"))
