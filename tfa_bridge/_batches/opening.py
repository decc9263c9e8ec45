"""Checking `load_batch`'s arguments, and choosing where its lanes run."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from .._episodes.options import BatchOptions, EnvOptions
from .._sources.registry import find_recipe
from .._spaces.errors import require_whole, show
from . import Lanes
from .plan import EnvPlan
from .serial import SerialLanes


def _plan_envs(what: object, num_envs: object, options: BatchOptions) -> list[EnvPlan]:
    keywords, wrappers = options.gym_kwargs, options.gym_env_wrappers
    own = partial(EnvOptions.of, vars(options))  # the batch's wrappers must not go to a worker

    def plan(factory: object) -> EnvPlan:
        if isinstance(factory, str):
            limit, keep = options.max_episode_steps, bool(wrappers)
            recipe = find_recipe(factory, keywords, limit, keep_registered_limit=keep)
            return EnvPlan(recipe, wrappers, own(max_episode_steps=recipe.limit))
        if not callable(factory):
            raise TypeError(
                f"load_batch: expected an id, a class or a function, found {show(factory)}. Each "
                "lane needs an env of its own: pass lambda: MyEnv(). A vector env goes to wrap_env."
            )
        return EnvPlan(partial(factory, **keywords) if keywords else factory, wrappers, own())

    if not isinstance(what, (list, tuple)):
        return [plan(what)] * require_whole("num_envs", num_envs)
    if not what or num_envs not in (None, len(what)):
        raise ValueError(
            f"num_envs: expected one factory for each env, found {len(what)} for {num_envs}. "
            "Pass a list that is not empty, and leave num_envs out."
        )
    by_factory = {id(factory): plan(factory) for factory in what}
    return [by_factory[id(factory)] for factory in what]


def open_lanes(what: object, num_envs: object, options: BatchOptions) -> Lanes:
    """Makes the envs of an id, a factory or a list, in this process or among workers."""
    plans, parallel = _plan_envs(what, num_envs, options), options.parallel
    timeout = None if options.step_timeout == math.inf else options.step_timeout
    if options.cluster:
        from .cluster import ClusterLanes

        workers = None if options.workers == "auto" else options.workers
        return ClusterLanes(plans, workers, usable_cores(), timeout)
    wanted = usable_cores() if options.workers == "auto" else options.workers
    count = min(wanted or (len(plans) if parallel else 1), len(plans))
    if count == 1 and not parallel:
        return SerialLanes(plans)
    from .processes import ProcessLanes, cut_into_shares

    # With more processes than cores, one that spins would hold up one that works.
    shares, spins = cut_into_shares(len(plans), count), count + parallel <= usable_cores()
    return ProcessLanes(plans, shares, isolated=parallel, spins=spins, timeout=timeout)


def usable_cores() -> int:
    """Counts the cores that this process may run on, and that its container's quota allows."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for files in (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")):
        with suppress(OSError, ValueError):
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files)
            quota, period = map(int, text.split())
            if quota > 0:
                cores = min(cores or 1, math.ceil(quota / period))
    return cores or 1
