"""The episode pipeline of one env. A single env, a batch, a worker and the checker all run it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._sources import Sink
from .._sources.apis.single import SingleSource
from .._sources.apis.time_steps import PyEnvironmentSource
from .._sources.layers import find_attribute, understands_return_info
from .._sources.registry import whole_seed
from .._sources.results import FIRST, MID, RAISING, TERMINATED, read_discount, read_reset, read_step
from .._spaces.rewards import FLOAT32_MAX
from .codecs import Codecs
from .options import EnvOptions
from .time_limit import NO_LIMIT, TimeOutRelay, outcome_of

_LEAST = -FLOAT32_MAX
_PLAIN_REWARDS = frozenset({float, int, np.float64, np.int64, np.int32})


class RawLane:
    """Where an env stands: its seed, its steps and its lives. Values pass as the env gave them."""

    # All that changes as the env runs, and so belongs in its state.
    PROGRESS = ("steps", "done", "info", "next_seed", "reset_options", "lives", "paused")

    def __init__(self, source: SingleSource, options: EnvOptions, sink: Sink = RAISING) -> None:
        self.source = source
        self.options = options
        self.limit = options.max_episode_steps or NO_LIMIT
        self.steps = 0  # of the whole game, where lives are episodes
        self.done = True
        self.info: Any = None
        self.next_seed: int | None = None
        self.reset_options: object = None
        self.lives = 0
        self.paused: tuple[Any, Any] | None = None  # the observation and info at a lost life
        self._sink = sink
        self.set_reset_options(options.reset_options)

    def seed(self, seed: object, *, may_be_early: bool = False) -> Any:
        """Seeds the next reset. With `may_be_early`, an old `seed` method need not wait for it."""
        self.next_seed = None if seed is None else whole_seed(seed)
        answer = None
        if self.next_seed is not None:
            is_early = may_be_early and self.done
            answer = self.source.announce_seed(self.next_seed, between_episodes=is_early)
        return [self.next_seed] if answer is None else answer

    def set_reset_options(self, options: object) -> None:
        self.source.require_options(options)
        self.reset_options = options

    def resume(self, progress: Mapping[str, object]) -> None:
        """Takes saved values of what `PROGRESS` names."""
        for name, value in progress.items():
            setattr(self, name, value)
        self.source.told_seed = None

    def call_reset(self) -> Any:
        """What `reset` returns. After a lost life the game goes on, unless a seed is waiting."""
        paused, self.paused = self.paused, None
        if paused is not None and self.next_seed is None:
            return paused
        self.steps = 0
        return self.source.reset(self.next_seed, self.reset_options)

    def begin(self, info: Any) -> None:
        """Comes last in a reset, so that one that fails keeps its seed."""
        if self.options.terminal_on_life_loss:
            self.lives = self._count_lives(info)
        self.info, self.done, self.next_seed = info, False, None

    def judge(self, result: Any) -> tuple[int, Any, Any] | None:
        """The outcome, reward and observation of what `step` returned."""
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
    """An episode in arrays that match the specs."""

    def __init__(self, source: SingleSource, options: EnvOptions, wrapped: object = None) -> None:
        """`wrapped` is the env under the `gym_env_wrappers`, which then hear of the time-out."""
        super().__init__(source, options)
        is_gym = type(source) is SingleSource  # whose `step` only passes the call on
        self.gym, self._step_target = source.env, source.env if is_gym else source
        if is_gym and options.max_episode_steps and wrapped is not None and wrapped is not self.gym:
            self._step_target = TimeOutRelay(source.env, wrapped, self._steps_left)
        self._has_lives = options.terminal_on_life_loss
        source.wants_info = bool(options.info_keys) or (
            self._has_lives
            and (understands_return_info(self.gym) or find_attribute(self.gym, "ale", None) is None)
        )
        codecs = Codecs(source, options.spaces)
        self._gives_discount = codecs.gives_discount
        codecs.observe_info(options, lambda: self._first_info(codecs))
        self.use(codecs)

    def _first_info(self, codecs: Codecs) -> Any:
        return read_reset(self.call_reset(), codecs.observations)[1]

    def use(self, codecs: Codecs) -> None:
        self.codecs = codecs
        self._observations = codecs.observations
        self._observer = codecs.info
        self._plain_rewards = _PLAIN_REWARDS if codecs.rewards.is_scalar else frozenset()

    def reset(self) -> Any:
        return self._first(*read_reset(self.call_reset(), self._observations))

    def _first(self, observation: Any, info: Any) -> Any:
        observation = self._observations.encode(observation)
        if self._observer is not None:
            observation = self._observer.attach(observation, info, FIRST)
        self.begin(info)
        return observation

    def step(self, action: Any) -> tuple[int, Any, Any]:
        """Takes an action in the env's own form; gives the outcome, reward and observation."""
        result = self._step_target.step(action)
        steps = self.steps + 1
        size = len(result) if type(result) is tuple else 0
        if (  # nothing ends, as on most steps, so there is nothing to judge
            (size == 4 or (size == 5 and result[3] is False))
            and result[2] is False
            and steps < self.limit
            and not self._has_lives
        ):
            outcome, reward, observation = MID, result[1], result[0]
            self.steps, self.info, self.done = steps, result[size - 1], False
        else:
            outcome, reward, observation = self.judge(result)  # type: ignore[misc]  # or it raises
        if not (type(reward) in self._plain_rewards and reward >= _LEAST and reward <= FLOAT32_MAX):
            reward = self._encode_reward(reward)
        observation = self._observations.encode(observation)
        if self._observer is not None:
            observation = self._observer.attach(observation, self.info, outcome)
        return outcome, reward, observation

    def start(self, _: object = None) -> tuple[int, Any, Any]:
        """A reset, in the form of a step."""
        return FIRST, self._no_reward(), self.reset()

    def advance(self, action: Any) -> tuple[int, Any, Any]:
        """As `step`, but the call after LAST ignores its action and gives FIRST."""
        return self.start() if self.done else self.step(action)

    def own_discount(self) -> float:
        """Of the latest step, where the env gives discounts."""
        return read_discount(self.info) if self.steps and self._gives_discount else 1.0

    def _no_reward(self) -> Any:
        return 0.0 if self.codecs.rewards.is_scalar else self.codecs.rewards.zero()

    def _encode_reward(self, reward: Any) -> Any:
        if type(reward) is np.float32 and self._plain_rewards and abs(float(reward)) <= FLOAT32_MAX:
            return reward
        return self.codecs.rewards.encode(reward)

    def _steps_left(self) -> int:
        return self.limit - self.steps

    def get_info(self) -> Any:
        return self.info

    def render(self, mode: str) -> Any:
        try:
            return self.source.render(mode, self.options.render_kwargs)
        except NotImplementedError as error:  # the base classes raise it without a word
            error.args = error.args or (f"render: {self.source.name} has no render method.",)
            raise

    def close(self) -> Any:
        return self.source.close()


class TimeStepLane(Lane):
    """A PyEnvironment is stepped after its own LAST, as in stock's batch, and says what follows."""

    source: PyEnvironmentSource

    def advance(self, action: Any) -> tuple[int, Any, Any]:
        needs_reset = self.next_seed is not None or self.reset_options is not None
        if not (self.done and self.source.has_ended) or needs_reset:
            return super().advance(action)
        result = self.source.step(action)
        if self.source.has_ended:
            outcome, reward, observation = self.judge(result)  # type: ignore[misc]  # or it raises
            observation = self._observations.encode(observation)
            if self._observer is not None:
                observation = self._observer.attach(observation, self.info, outcome)
            return outcome, self._encode_reward(reward), observation
        self.steps = 0
        return FIRST, self._no_reward(), self._first(*result)
