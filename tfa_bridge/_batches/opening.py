"""Checking `load_batch`'s arguments, and choosing where its lanes run."""

from __future__ import annotations

from numbers import Integral
from typing import Any

from .._spaces.errors import show
from .base import Lanes
from .plan import LanePlan
from .serial import SerialLanes


def open_lanes(plan: LanePlan, num_envs: Any, parallel: bool, timeout: float | None) -> Lanes:
    if not callable(plan.factory):
        raise TypeError(
            f"load_batch: expected an id, a class or a function, found {show(plan.factory)}. Each "
            "lane needs an env of its own: pass lambda: MyEnv(). A vector env goes to wrap_env."
        )
    if not isinstance(num_envs, Integral) or isinstance(num_envs, bool) or int(num_envs) < 1:
        raise ValueError(f"num_envs: expected a whole number, 1 or more, found {show(num_envs)}.")
    if not parallel:
        return SerialLanes(plan, int(num_envs))
    if timeout is not None and not timeout > 0:
        raise ValueError(f"step_timeout: expected seconds above 0, or None, found {timeout!r}.")
    from .parallel import ParallelLanes

    timeout = None if timeout == float("inf") else timeout

    return ParallelLanes(plan, int(num_envs), timeout)
