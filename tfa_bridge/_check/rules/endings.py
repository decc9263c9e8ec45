"""Checks on how episodes end."""

from __future__ import annotations

from collections import Counter

from ..running.case import Case
from ..running.faults import Fault

_ENOUGH = 3  # equal lengths that are no longer taken for chance


class Endings:
    def __init__(self) -> None:
        self.terminated: Counter[int] = Counter()  # by episode length
        self.truncated: Counter[int] = Counter()
        self.longest = 0  # also of the episodes that did not end

    @property
    def count(self) -> int:
        return self.terminated.total() + self.truncated.total()

    def add(self, length: int, terminated: bool) -> None:
        (self.terminated if terminated else self.truncated)[length] += 1
        self.longest = max(self.longest, length)


def check_endings(case: Case, endings: Endings, *, was_cut_short: bool) -> None:
    limits = case.subject.limits
    if len(limits) > 1:
        message = (
            f"{len(limits)} time limits are stacked ({', '.join(map(str, limits))} steps), and "
            f"only the one of {min(limits)} ever applies"
        )
        hint = "Keep one. gymnasium.make(id, max_episode_steps=N) replaces the registered limit."
        case.add(Fault("time-limit", "warning", "", message, hint))
    if endings.count:
        _check_horizon(case, endings)
        return
    case.skip(("time-limit", "last-step"), "no episode end was reached")
    if limits and min(limits) > endings.longest:
        case.skip(("never-ends",), f"the time limit of {min(limits):,} is past the budget")
    elif was_cut_short:
        case.skip(("never-ends",), "episodes were cut short, by faults or for time")
    else:
        message = f"no episode ended; the longest ran for {endings.longest:,} steps"
        hint = (
            "Return truncated=True after some number of steps, or pass max_episode_steps. If "
            "episodes are just long, raise the budget of steps."
        )
        case.add(Fault("never-ends", "warning", "", message, hint))


def _check_horizon(case: Case, endings: Endings) -> None:
    horizon, limits = endings.longest, case.subject.limits
    at_horizon = endings.terminated[horizon]
    # Without a clock, fewer and fewer episodes last to each further step.
    stands_out = at_horizon >= max(
        min(_ENOUGH, endings.count), 2, 3 * endings.terminated[horizon - 1]
    )
    if horizon > 1 and stands_out and not endings.truncated:
        message = (
            f"{at_horizon} episodes terminated at exactly step {horizon} and none ran longer, "
            "which looks like a time-out reported as a termination"
        )
        hint = (
            "If it is a time-out, return truncated=True (in old Gym, info['TimeLimit.truncated']) "
            "so that the discount is kept. If the horizon is part of the task, all is well."
        )
        case.add(Fault("time-limit", "note", "terminated", message, hint))
    if limits and horizon < min(limits) and endings.truncated[horizon] >= _ENOUGH:
        message = f"the env truncates itself at step {horizon}, before its limit of {min(limits)}"
        case.add(Fault("time-limit", "note", "truncated", message, "Keep one of the two limits."))
