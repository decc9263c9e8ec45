"""Finding the action mask that an env offers, and moving it into the observation."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from tf_agents.environments import ParallelPyEnvironment, PyEnvironment
from tf_agents.trajectories import TimeStep

from .._envs.base import BridgeEnvironment, Layer, specs_of
from .._envs.stepping import BatchStepper, needs_reset, new_tuple
from .._episodes.info_keys import InfoObserver
from .._episodes.options import EnvOptions
from .._sources.global_random import borrowed_globals
from .._sources.layers import declared_mask_form, envs_inside, has_mask_method
from .._sources.masks import OutsideMasks, lane_infos, lane_masks
from .._sources.results import LAST, MID, TRUNCATED
from .._spaces import nest
from .._spaces.containers import NestCodec
from .._spaces.describe import Description, describe_observation
from .._spaces.errors import SpaceError
from .._spaces.leaf import Leaf
from .._spaces.masks import MASK_KEY, METHOD_PATH, FoundMask, Mask, find_mask
from .inside import hides_mask, in_each_layer
from .ops import Nest


def offered_mask(env: PyEnvironment) -> str | None:
    """Names the place of the env's mask, if it has one. It may have to reset the env to see."""
    if found := find_mask(env.observation_spec(), None):
        return found[0]
    if (found := _first_mask(env)) and (mask := _reader(env)):
        mask.allowed(found[1], found[0])  # it raises for a wrong size, with those that fit
    return found[0] if found else None


def has_joint_mask(env: PyEnvironment) -> bool:
    """Tells whether the env's mask has an entry for each combination of several parts."""
    env = with_mask_shown(env, describe_observation(env).observation)
    found, mask = find_mask(describe_observation(env).observation, None), _reader(env)
    if mask is None or found is None or not isinstance(found[1], Leaf):
        return False
    return len(mask.sizes) > 1 and mask.is_joint(found[1].shape, found[0])


def mask_form(env: PyEnvironment) -> object:
    """Gives what is known of how to read the env's masks; see `Mask`."""
    return describe_observation(env).mask_form or declared_mask_form(env)


def with_mask_shown(env: PyEnvironment, observation: Nest) -> PyEnvironment:
    """Returns the env with any mask that it offers in its observation, whose leaves are given."""
    found = None if find_mask(observation, None) else _first_mask(env)
    return env if found is None else MaskedEnvironment(env, observation, found)


def refuse_unused_mask(env: PyEnvironment, time_step: TimeStep) -> None:
    """Raises if an env that was adapted without a mask offers one after all."""
    if found := _any_mask(env, time_step):
        raise ValueError(
            f"{found[0]}: the agent could not obey this mask. A mask needs an action that is all "
            "discrete, or dqn with bins=, and must come with every reset and step. To leave it "
            "unused, pass mask=False."
        )


def _reader(env: PyEnvironment) -> Mask | None:
    return Mask.of(nest.describe_specs(env.action_spec(), "action"), mask_form(env))


def _first_mask(env: PyEnvironment) -> FoundMask | None:
    if isinstance(innermost := envs_inside(env)[-1], ParallelPyEnvironment):
        raise ValueError(
            "ParallelPyEnvironment: its workers cannot be asked for an action mask. Use "
            f"load_batch(workers=), or make each env with info_keys=[{MASK_KEY!r}]. If the env "
            "has no mask, pass mask=False."
        )
    time_step = env._current_time_step
    if time_step is None or np.all(time_step.is_last()):
        has_info = getattr(type(innermost), "get_info", 0) is not PyEnvironment.get_info
        if not (has_method := has_mask_method(env)) and not has_info:
            return None
        # Where no mask is known of, a fault is left for the user's own reset to raise.
        with suppress(*[Exception] * (not has_method)), _seeds_kept(env), borrowed_globals(None):
            time_step = env.reset()
    if time_step is None or (found := _any_mask(env, time_step)) is None:
        _refuse_near_miss(env, time_step)
        return None
    return found


def _refuse_near_miss(env: PyEnvironment, time_step: TimeStep | None) -> None:
    """Raises for what is surely meant as a mask, in a form that no agent would be given."""
    holders, unused = [env.observation_spec()], "To leave it unused, pass mask=False."
    with suppress(SpaceError):  # the info cannot leave its worker
        holders += [] if time_step is None else lane_infos(env)
    if any(isinstance(x, Mapping) and "action_masks" in x for x in holders):
        raise ValueError(f"action_masks: as a key, expected {MASK_KEY!r}. Rename it. {unused}")
    is_buried = any(MASK_KEY in x.path for x in nest.leaves(describe_observation(env).observation))
    if not is_buried and (names := in_each_layer(env, hides_mask)):
        raise ValueError(
            f"observation/{MASK_KEY}: {names[-1]} gives this mask, and a wrapper hides it from the "
            f"agent. Take that wrapper off; adapt flattens the rest. {unused}"
        )


def _any_mask(env: PyEnvironment, time_step: TimeStep) -> FoundMask | None:
    try:
        masks = lane_masks(env, time_step)
    except SpaceError:  # the info cannot leave its worker
        masks = OutsideMasks(env, METHOD_PATH).read(time_step) if has_mask_method(env) else []
    return next((found for found in masks if found and found[1] is not None), None)


@contextmanager
def _seeds_kept(env: PyEnvironment) -> Iterator[None]:
    """Lets the seeds that wait for the next reset wait on, after a reset in the block."""
    steppers: set[Any] = {x._stepper for x in envs_inside(env) if isinstance(x, BridgeEnvironment)}
    waiting = {x: x._seeds if isinstance(x, BatchStepper) else x.lanes.next_seed for x in steppers}
    try:
        yield
    finally:
        for stepper, seed in waiting.items():
            if seed is not None:
                stepper.seed(seed)


class MaskedEnvironment(Layer):
    """Shows the mask from the info or from `action_masks()` as `info_keys=["action_mask"]` does."""

    def __init__(self, env: PyEnvironment, observation: Nest, first: FoundMask) -> None:
        super().__init__(env)
        self._place, value = first
        self._masks = OutsideMasks(env, self._place)
        mask, form = _reader(env), mask_form(env)
        if mask is not None:
            form = "joint" if len(mask.allowed(value, self._place)) < len(mask.sizes) else "parts"
        options, codec = EnvOptions(info_keys=MASK_KEY), NestCodec("observation", observation)
        self._observer = InfoObserver(options, codec, mask, lambda: {MASK_KEY: value})
        self._description = Description(self._observer.structure, form)
        self._observation_spec, self._is_broken = specs_of(self._observer.structure), False
        self._is_built = True

    def observation_spec(self) -> Nest:
        """Returns the specs of the env's observation and of the mask."""
        return self._observation_spec

    def _reset(self) -> TimeStep:
        return self._with_masks(self._env.reset())

    def _step(self, action: Nest) -> TimeStep:
        if self._is_broken:
            raise needs_reset()
        return self._with_masks(self._env.step(action))

    def set_state(self, state: object) -> None:
        """Puts back the state of the env inside."""
        self._env.set_state(state)
        restored = self._env._current_time_step
        self._current_time_step = restored and self._with_masks(restored)

    def _with_masks(self, time_step: TimeStep) -> TimeStep:
        self._is_broken = True  # the env has moved, so a failure here loses a time step
        infos = [{MASK_KEY: found[1]} if found else {} for found in self._masks.read(time_step)]
        outcomes = [TRUNCATED if x == LAST else MID for x in np.ravel(time_step[0]).tolist()]
        if np.ndim(time_step[0]):
            seen = self._observer.attach_batch(time_step[3], infos, outcomes)
        else:
            seen = self._observer.attach(time_step[3], infos[0], outcomes[0])
        self._is_broken = False
        return new_tuple(TimeStep, (*time_step[:3], seen))
