"""The env as `wrap_env` and `train` would run it, so that none passes which they refuse."""

from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._batches.plan import EnvPlan
from ..._batches.serial import SerialLanes
from ..._batches.vector import VectorLanes
from ..._sources import Refusal
from ..._sources.apis import open_source
from ..._sources.tracebacks import ENV_ERRORS
from ..._spaces import nest
from ..._spaces.errors import SpaceError, without_warnings
from ..._spaces.masks import MASK_KEY, find_mask
from ..faults import Fault, from_error
from ..running.actions import ActionSpace
from ..running.context import Context
from ..running.exploration import Exploration

_FEWEST_CALLS = 200
_EPISODES = 3
# Errors that must be mended first.
_OBSTACLES = {"space-invalid", "api-invalid", "turn-invalid", "memory-growth"}


def check_wrapping(explored: Exploration) -> None:
    """Plays a few episodes on the bridge's own lanes, and flags what those refuse."""
    context, seen = explored.context, explored.statistics
    _require_mask_at_top(context)
    if context.subject.is_native or context.options.guessed_paths or context.errors & _OBSTACLES:
        return
    wanted = max(_EPISODES * (seen.longest + 1) * bool(seen.episodes), _FEWEST_CALLS)
    new = context.extra_env(context.make) if context.target.factory else nullcontext(None)
    # What the env itself raises is for the other rules.
    with new as env, suppress(*ENV_ERRORS), without_warnings():
        try:
            _play(context, context.env if env is None else env, min(wanted, explored.calls))
        except Refusal as error:
            values = {"fix": error.fix}
            context.add(Fault("api-invalid/refused", "wrap_env", error.problem, values=values))
        except SpaceError as error:
            if not context.errors:  # or it is one of those again
                context.add(from_error("api-invalid/refused", error))


def _require_mask_at_top(context: Context) -> None:
    observation = context.subject.observation_leaves
    for leaf in () if find_mask(observation, None) else nest.leaves(observation):
        if MASK_KEY in leaf.path.split("/"):
            message = "expected the mask at the top of the observation, where an agent can obey it"
            context.add(Fault("mask-invalid/nested", leaf.path, message))


def _play(context: Context, env: Any, calls: int) -> None:
    options = replace(context.target.options, max_size=context.settings.max_size)
    options = context.subject.for_wrapping(options)
    if context.main.has_seen_mask and not find_mask(context.subject.observation_leaves, None):
        options = replace(options, info_keys=MASK_KEY)
    source, seed = open_source(env), context.settings.seed
    if source.abilities.kind == "vector":
        make: Any = partial(VectorLanes, source, options)
    else:
        make = partial(SerialLanes, [EnvPlan(lambda: env, (), options)])
    lanes = context.guard_slow("reset", make)
    if context.subject.is_seedable:
        lanes.seed(list(range(seed, seed + lanes.env_count)))
    mask, outer, rng = context.subject.mask, (lanes.size,), np.random.default_rng(seed)
    actions = ActionSpace(lanes.codecs.actions.structure, outer).random(seed)
    observations = context.guard_slow("reset", lanes.reset, 0)[2]
    for _, action in zip(range(calls), actions, strict=False):
        if not context.has_time(1):
            return
        if mask and (found := find_mask(observations, None)):
            action = mask.obey(action, mask.allowed(found[1], found[0], outer), rng)
        step = partial(lanes.step, lanes.decode(nest.map_leaves(np.array, action)))
        observations = context.guard_slow("step", step, 0)[2]
