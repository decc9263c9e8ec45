"""`validate_py_environment`: random episodes, with every time step held against the specs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import tensorflow as tf

from .._sampling.arrays import random_stream
from .._sources import NoSeedError
from .._sources.apis.time_steps import require_time_step
from .._sources.global_random import borrowed_globals, generator_owner
from .._sources.layers import envs_inside, is_tf_agents_env, is_tf_env
from .._sources.results import LAST
from .._spaces import nest
from .._spaces.arrays import ArrayCheck
from .._spaces.errors import SpaceError, show
from .._spaces.leaf import Leaf
from .._spaces.masks import Mask


def validate(
    env: Any, episodes: int, splitter: Callable[[Any], Any] | None, seed: int | None, max_steps: int
) -> None:
    """Does the work of `validate_py_environment`."""
    if not is_tf_agents_env(env):
        raise TypeError(
            f"validate_py_environment: expected a PyEnvironment or TFEnvironment, found "
            f"{show(env)}. Wrap a Gym env with tfa_bridge.wrap_env, or pass it to check_env."
        )
    with borrowed_globals(seed):
        if seed is not None:
            seed_env(env, seed, is_promised=True)
        _Validation(env, splitter, np.random.default_rng(seed)).run(episodes, max_steps)


def seed_env(env: Any, seed: int, *, is_promised: bool = False) -> None:
    """Seeds a TF-Agents env, or the lanes of a stock batch, for a caller who seeds the globals.

    An env that takes no seed still repeats then, unless it has a generator of its own. If the user
    was promised that it repeats, such an env is refused.
    """
    try:
        env.seed(seed)
    except (NotImplementedError, AttributeError) as error:
        lanes = getattr(env, "envs", ())  # stock batches have no `seed`
        for lane, inner in enumerate(lanes):
            seed_env(inner, seed + lane, is_promised=is_promised)
        if is_promised and not lanes and (owner := generator_owner(envs_inside(env))):
            problem = f"seed: {type(owner).__name__} has its own generator, and cannot be seeded"
            fix = "Give it a seed(n) method or reset(seed=), or pass no seed."
            raise NoSeedError(problem, fix) from error


def first_mismatch(env: Any, time_step: Any) -> SpaceError | None:
    """Finds the first part of a time step that breaks the env's specs, or gives None."""
    try:
        _Validation(env, None, np.random.default_rng(0)).check(time_step)
    except SpaceError as error:
        return error
    return None


class _Validation:
    def __init__(self, env: Any, splitter: Any, rng: np.random.Generator) -> None:
        self._env = env
        self._splitter = splitter
        self._rng = rng
        self._is_tf = is_tf_env(env)
        self._outer = (env.batch_size,) if env.batched else ()
        self._structure = nest.describe_specs(env.time_step_spec(), "")
        self._actions = nest.describe_specs(env.action_spec(), "action")
        self._mask = Mask(self._actions)
        self._checks = [ArrayCheck(leaf, self._outer) for leaf in nest.leaves(self._structure)]
        self._is_flat = all(type(part) is Leaf for part in self._structure)
        if splitter and not (
            isinstance(self._actions, Leaf)
            and self._actions.is_discrete
            and self._actions.size == 1
        ):
            raise ValueError(
                "observation_and_action_constraint_splitter: expected one discrete action, found "
                f"{env.action_spec()}. Join the parts with tfa_bridge.adapt(env, 'dqn')."
            )

    def run(self, episodes: int, max_steps: int) -> None:
        env, random_actions = self._env, random_stream(self._actions, self._rng, self._outer)
        lanes = math.prod(self._outer)
        self._episode, self._began = [0] * lanes, [0] * lanes
        self._calls = ended = last_end = 0
        self._ended: list[int] = []
        try:
            time_step = self.check(env.reset())
            while ended < episodes:
                if self._calls - last_end >= max_steps:
                    raise ValueError(
                        f"No episode ended within {max_steps:,} steps ({ended} of {episodes} had "
                        "ended before). Give the env a time limit with max_episode_steps, or pass "
                        "a larger max_steps."
                    )
                action = next(random_actions)
                if self._splitter:
                    action = self._mask.obey(action, [self._allowed(time_step)], self._rng)
                self._calls += 1
                for lane in self._ended:
                    self._episode[lane] += 1
                    self._began[lane] = self._calls
                if self._is_tf:
                    action = tf.nest.map_structure(tf.constant, action)
                time_step = self.check(env.step(action))
                types = time_step[0].tolist() if self._outer else [int(time_step[0])]
                self._ended = [i for i, t in enumerate(types) if t == LAST] if LAST in types else []
                if self._ended:
                    ended, last_end = ended + len(self._ended), self._calls
        except SpaceError as error:
            raise ValueError(f"{self._place(error)}: {error}") from None

    def _place(self, error: SpaceError) -> str:
        lane = error.lane or 0
        place = f"episode {self._episode[lane]}, step {self._calls - self._began[lane]}"
        return f"In {place}" + (
            f" of lane {lane}" if self._outer and error.lane is not None else ""
        )

    def check(self, time_step: Any) -> Any:
        require_time_step(time_step, "time_step")
        if self._is_tf:
            time_step = tf.nest.map_structure(_to_numpy, time_step)
        parts = time_step
        if not self._is_flat:
            parts = nest.flatten(self._structure, time_step, "")
            nest.require_same_containers(self._structure, time_step, "")
        for check, part in zip(self._checks, parts, strict=True):
            check(part)
        return time_step

    def _allowed(self, time_step: Any) -> np.ndarray:
        allowed: np.ndarray = np.asarray(self._splitter(time_step.observation)[1]) != 0
        shape = (*self._outer, *self._mask.sizes)
        if allowed.shape != shape:
            fix = "Give the mask one entry for each action."
            raise SpaceError(
                "shape", "action mask", f"shape {shape}", f"shape {allowed.shape}", fix
            )
        if (~allowed.any(axis=-1) & (time_step.step_type != LAST)).any():
            fix = "Allow an action, or end the episode."
            raise SpaceError("bounds", "action mask", "an allowed action", "none", fix)
        return allowed


def _to_numpy(value: Any) -> Any:
    return np.asarray(value) if tf.is_tensor(value) else value
