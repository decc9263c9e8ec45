"""The episode pipeline of one env. A single env, a batch, a worker and the checker all run it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from .._sources import Source
from .._sources.apis.single import SingleSource
from .._sources.apis.time_steps import PyEnvironmentSource
from .._sources.gym_wrappers import explain_unpacking
from .._sources.layers import (
    find_attribute,
    inherits,
    is_from_library,
    layers,
    mask_method,
    skips_frames,
    understands_return_info,
)
from .._sources.results import (
    FIRST,
    FLAGS,
    MID,
    RAISING,
    TERMINATED,
    TRUNCATED,
    Sink,
    final_info,
    final_key,
    read_discount,
    read_reset,
    read_step,
)
from .._spaces.casting import EXACT_IN_FLOAT32
from .._spaces.errors import SpaceError, show, whole_seed
from .._spaces.masks import MASK_KEY
from .codecs import Codecs
from .info_keys import with_mask
from .options import EnvOptions
from .time_limit import (
    TimeOutRelay,
    has_own_old_wrapper,
    limit_of,
    outcome_of,
    with_dropped_time_out,
)
from .watch import ObservationWatch

# A reward of these types and sizes needs no closer look.
_LEAST, _MOST = -float(EXACT_IN_FLOAT32), float(EXACT_IN_FLOAT32)
_PLAIN_REWARDS = frozenset({float, int, np.float64, np.float32, np.int64, np.int32})


class EnvRunner:
    """Holds one env or game, with its count of steps and what its next reset is given."""

    def __init__(self, source: Source, options: EnvOptions) -> None:
        self.source, self.gym = source, source.env
        self.options = options
        self.limit = limit_of(options)
        self.steps = 0  # of the whole game, where lives are episodes
        self.next_seed: int | None = None
        source.require_options(options.reset_options)

    def seed(self, seed: object) -> Any:
        """Seeds the next reset."""
        if seed is not None:
            self.source.require_seed()
        self.next_seed = None if seed is None else whole_seed(seed)

    def change_options(self, changes: Mapping[str, Any]) -> None:
        """Changes options that are read anew at each use."""
        options = replace(self.options, **changes)
        self.source.require_options(options.reset_options)
        self.options = options

    @property
    def reset_options(self) -> object:
        return self.options.reset_options

    @reset_options.setter
    def reset_options(self, value: object) -> None:
        self.change_options({"reset_options": value})

    def call_reset(self) -> Any:
        """Resets the env with the waiting seed and the options, and gives what it returns."""
        self.steps = 0
        return self.source.reset(self.next_seed, self.reset_options)

    def render(self, mode: str) -> Any:
        try:
            return self.source.render(mode, self.options.render_kwargs)
        except NotImplementedError as error:  # the base classes raise it without a word
            error.args = error.args or (f"render: {self.source.name} has no render method.",)
            raise

    def close(self) -> Any:
        return self.source.close()


class RawLane(EnvRunner):
    """Tracks one env's seed, steps and lives. Values pass just as the env gave them."""

    source: SingleSource
    # All that changes as the env runs, and so belongs in its state.
    PROGRESS = ("steps", "done", "info", "next_seed", "reset_options", "lives", "paused")

    def __init__(self, source: SingleSource, options: EnvOptions, sink: Sink = RAISING) -> None:
        super().__init__(source, options)
        self.done = True
        self.info: Any = None
        self.lives = 0
        self.paused: tuple[Any, Any] | None = None  # the observation and info at a lost life
        self._sink = sink

    def seed(self, seed: object, *, may_be_early: bool = False) -> Any:
        """Seeds the next reset. With `may_be_early`, an old `seed` method need not wait for it."""
        super().seed(seed)
        answer = None
        if self.next_seed is not None:
            is_early = may_be_early and self.done
            answer = self.source.prepare_seed(self.next_seed, between_episodes=is_early)
        return [self.next_seed] if answer is None else answer

    def resume(self, progress: Mapping[str, object]) -> None:
        """Takes saved values of what `PROGRESS` names."""
        for name, value in progress.items():
            setattr(self, name, value)
        self.source.seed_given = None

    def call_reset(self) -> Any:
        """Resets the env. After a lost life the game goes on instead, unless a seed is waiting."""
        paused, self.paused = self.paused, None
        if paused is not None and self.next_seed is None:
            return paused
        return super().call_reset()

    def begin(self, info: Any) -> None:
        """Marks the episode as started. A reset calls it last, so one that fails keeps its seed."""
        if self.options.terminal_on_life_loss:
            self.lives = self._count_lives(info)
        self.info, self.done, self.next_seed = info, False, None

    def read_result(self, result: Any) -> tuple[int, Any, Any] | None:
        """Reads what `step` returned as its outcome, reward and observation."""
        if (step := read_step(result, self._sink)) is None:
            return None
        observation, reward, terminated, truncated, self.info = step
        self.steps += 1
        outcome = outcome_of(terminated, truncated, self.steps, self.limit)
        if self.options.terminal_on_life_loss:
            before, self.lives = self.lives, self._count_lives(self.info)
            # Some games show zero lives for a few frames before they end: one loss, not two.
            is_lost = 0 < self.lives < before
            self.paused = (observation, self.info) if is_lost and outcome == MID else None
            outcome = TERMINATED if is_lost else outcome
        self.done = outcome != MID
        return outcome, reward, observation

    def _count_lives(self, info: object) -> int:
        if isinstance(info, Mapping) and "lives" in info:
            return int(info["lives"])
        if (emulator := find_attribute(self.source.env, "ale", None)) is None:
            raise ValueError(
                "terminal_on_life_loss: expected info['lives'] or an Atari emulator, found neither "
                f"in {self.source.name}. Put 'lives' into the info of reset and step, under "
                "wrappers that pass on a reset's info."
            )
        return int(emulator.lives())


class Lane(RawLane):
    """Steps one env, and gives its results as arrays that match the specs."""

    def __init__(self, source: SingleSource, options: EnvOptions, wrapped: object = None) -> None:
        """`wrapped` is the env under the `gym_env_wrappers`, which then hear of the time-out."""
        super().__init__(source, options)
        is_gym = source.abilities.is_gym  # its `step` only passes the call on
        self._relay = self._watch = None
        if is_gym and options.max_episode_steps and wrapped is not None and wrapped is not self.gym:
            self._relay = TimeOutRelay(source.env, wrapped, self._steps_left)
        if is_gym and not all(is_from_library(layer.step) for layer in layers(self.gym)[:-1]):
            self._watch = ObservationWatch(self.gym, self._relay or self.gym)
        self._step_target = self._watch or self._relay or (self.gym if is_gym else source)
        self._may_drop_time_out = is_gym and has_own_old_wrapper(self.gym)
        self._has_lives = options.terminal_on_life_loss
        source.wants_info = bool(options.info_keys) or (
            self._has_lives
            and (understands_return_info(self.gym) or find_attribute(self.gym, "ale", None) is None)
        )
        self._mask_method = self._find_mask_method() if MASK_KEY in options.info_spaces else None
        codecs = Codecs(source, options.spaces)
        self._gives_discount = codecs.gives_discount
        codecs.observe_info(options, lambda: self._first_info(codecs))
        self.use(codecs)

    def _find_mask_method(self) -> Callable[[], Any] | None:
        return mask_method(self.gym) if self.source.abilities.kind == "single" else None

    def _first_info(self, codecs: Codecs) -> Any:
        return self._info_to_observe(read_reset(self.call_reset(), codecs.observations)[1], FIRST)

    def use(self, codecs: Codecs) -> None:
        """Takes these codecs, which the lanes of a batch share."""
        self.codecs = codecs
        self._observations = codecs.observations
        self._observer = codecs.info
        self._plain_rewards = _PLAIN_REWARDS if codecs.rewards.is_scalar else frozenset()

    def reset(self) -> Any:
        return self._first(*read_reset(self.call_reset(), self._observations))

    def _first(self, observation: Any, info: Any) -> Any:
        observation = self._encode(observation, info, FIRST)
        self.begin(info)
        return observation

    def _encode(self, observation: Any, info: Any, outcome: int) -> Any:
        observation = self._observations.encode(observation)
        if self._observer is None:
            return observation
        return self._observer.attach(observation, self._info_to_observe(info, outcome), outcome)

    def step(self, action: Any) -> tuple[int, Any, Any]:
        """Takes an action in the env's own form; gives the outcome, reward and observation."""
        try:
            result = self._step_target.step(action)
        except ValueError as error:
            explain_unpacking(error, self.gym)
            raise
        steps = self.steps + 1
        size = len(result) if type(result) is tuple else 0
        if (  # nothing ends, as on most steps, so the flags need no reading
            (size == 4 or (size == 5 and result[3] is False))
            and result[2] is False
            and steps < self.limit
            and not self._has_lives
        ):
            outcome, reward, observation = MID, result[1], result[0]
            self.steps, self.info, self.done = steps, result[size - 1], False
        else:
            if self._may_drop_time_out and not (self._relay and self._relay.has_told):
                result = with_dropped_time_out(result, self.gym)
            outcome, reward, observation = self.read_result(result)  # type: ignore[misc]  # or it raises
            if outcome != MID and (key := final_key(self.info)) and any(result[FLAGS]):
                observation = self._final_observation(observation, key)
        if not (type(reward) in self._plain_rewards and reward >= _LEAST and reward <= _MOST):
            reward = self.codecs.rewards.encode(reward)
        if self._observer is None:  # a call less than `_encode`
            return outcome, reward, self._observations.encode(observation)
        return outcome, reward, self._encode(observation, self.info, outcome)

    def _final_observation(self, shown: Any, key: str) -> Any:
        """Chooses LAST's observation, for an env that has reset itself inside `step`."""
        abilities = self.source.abilities
        if not (abilities.is_gym or abilities.kind == "game") or self._gives_discount:
            return shown  # a PyEnvironment has put it in its time step, in its own encoding
        if (wrapper := wrapper_skipping(self.gym, key)) is not None:
            found = f"one that may not have been through {type(wrapper).__name__}"
        elif self._watch and self._watch.has_seen_change:
            found = "one that may not have been through the wrappers that change observations"
        elif self._observations.fits(self.info[key]):
            return self.info[key]
        else:
            found = show(self.info[key])
        fix = f"Leave the reset to the bridge, and take {key!r} out of the info."
        raise SpaceError("structure", f"info/{key}", "the final observation", found, fix)

    def _info_to_observe(self, info: Any, outcome: int) -> Any:
        """Gives the info that `info_keys` are read from, with the final info or the mask added."""
        if outcome >= TRUNCATED and (last := final_info(info)) is not info:
            return {**info, **last}
        # After a termination, or a reset inside `step`, the env has no mask for this step.
        if (
            self._mask_method is None
            or outcome == TERMINATED
            or (outcome > MID and final_key(info))
        ):
            return info
        return with_mask(info, self._mask_method)

    def start(self, _: object = None) -> tuple[int, Any, Any]:
        """Resets the env, and gives the result in the form of a step's."""
        return FIRST, self._no_reward(), self.reset()

    def advance(self, action: Any) -> tuple[int, Any, Any]:
        """As `step`, but the call after LAST ignores its action and gives FIRST."""
        return self.start() if self.done else self.step(action)

    def own_discount(self) -> float:
        """Gives the latest step's discount where the env has its own, and else 1."""
        return read_discount(self.info) if self.steps and self._gives_discount else 1.0

    def _no_reward(self) -> Any:
        return 0.0 if self.codecs.rewards.is_scalar else self.codecs.rewards.zero()

    def _steps_left(self) -> int:
        return self.limit - self.steps

    def get_info(self) -> Any:
        return self.info


class TimeStepLane(Lane):
    """The lane of a PyEnvironment, which is stepped after its own LAST, as in stock's batch."""

    source: PyEnvironmentSource

    def advance(self, action: Any) -> tuple[int, Any, Any]:
        needs_reset = self.next_seed is not None or self.reset_options is not None
        if not (self.done and self.source.has_ended) or needs_reset:
            return super().advance(action)
        result = self.source.step(action)
        if not self.source.has_ended:
            self.steps = 0
            return FIRST, self._no_reward(), self._first(*result)
        outcome, reward, observation = self.read_result(result)  # type: ignore[misc]  # or it raises
        observation = self._encode(observation, self.info, outcome)
        return outcome, self.codecs.rewards.encode(reward), observation


def wrapper_skipping(env: Any, key: str) -> Any:
    """Finds a wrapper that changes observations but perhaps not the one in `info[key]`, or None.

    Unless Gym's own wrapper does the reset, the env at the bottom may be the one that does.
    """
    above = takewhile(lambda x: not inherits(x, "gym", "AutoResetWrapper"), layers(env)[:-1])
    return next((layer for layer in above if _changes_observations(layer)), None)


def _changes_observations(wrapper: Any) -> bool:
    if inherits(wrapper, "tfa_bridge", "Adapter"):  # it has the same space, in the other library
        return False
    spaces = (getattr(env, "observation_space", None) for env in layers(wrapper)[:2])
    if hasattr(type(wrapper), "observation") or operator.ne(*spaces):
        return True
    if is_from_library(wrapper.step):
        return skips_frames(wrapper)
    # A wrapper that changes observations has to change the first one too.
    return not is_from_library(wrapper.reset)
