"""`evaluate`: whole episodes of a policy, in equal shares over the lanes."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress

import numpy as np

import tensorflow as tf
from tf_agents.environments import PyEnvironment, TFEnvironment
from tf_agents.trajectories import StepType, TimeStep

from .._envs.batch import BatchEnvironment
from .._envs.tf_env import is_tf_env
from .._envs.validation import seed_env
from .._sources.global_random import borrowed_globals
from .._sources.layers import envs_inside
from .._spaces.errors import warn
from .adapted import AdaptedEnvironment, require_count
from .ops import Nest
from .policies import Policy, actor_for
from .results import Evaluation, VideoRecorder

QUIET_SECONDS = 5.0  # a run shows its progress once it has taken this long
_REDRAW_SECONDS = 1.0


def evaluate(
    policy: Policy,
    env: PyEnvironment | TFEnvironment,
    episodes: int,
    seed: int | None,
    video: bool,
    max_steps: int,
) -> Evaluation:
    """Checks the arguments of `tfa_bridge.evaluate`, and plays the episodes."""
    require_count("evaluate", "episodes", episodes)
    require_count("evaluate", "max_steps", max_steps)
    require_count("evaluate", "seed", 0 if seed is None else seed, 0)
    seeded = nullcontext() if seed is None else borrowed_globals(seed)
    with seeded, _fixed_statistics(env), _progress_line() as show_progress:
        act = actor_for(policy, env, seed)
        if seed is not None:
            seed_env(env, seed)
        time_step = _as_arrays(env, env.reset())
        tally = _Tally(time_step, env.batch_size if env.batched else 1, episodes, max_steps)
        recorder = VideoRecorder(env) if video else None
        while tally.shares.any():
            if tally.was_last.tolist() == [True]:  # a single env may be made not to reset itself
                time_step = _as_arrays(env, env.reset())
            elif is_tf_env(env):
                action = tf.nest.map_structure(tf.convert_to_tensor, act(time_step))
                time_step = _as_arrays(env, env.step(action))
            else:
                time_step = env.step(act(time_step))
            is_recorded = not tally.finished[0]
            tally.add(time_step)
            if recorder and is_recorded:
                recorder.add(is_final=bool(tally.finished[0]))
            show_progress(tally)
    return Evaluation(*tally.results(), recorder)


def _as_arrays(env: PyEnvironment | TFEnvironment, time_step: TimeStep) -> TimeStep:
    return tf.nest.map_structure(np.asarray, time_step) if is_tf_env(env) else time_step


@contextmanager
def _fixed_statistics(env: PyEnvironment | TFEnvironment) -> Iterator[None]:
    """Keeps the env's statistics as they are for the block, even if it is the training env."""
    try:
        if _pause_statistics(env, True):
            warn(
                "evaluate: this env has normalize=True but has seen no observation, so the policy "
                "gets plain values. Pass an env from the training env's for_evaluation()."
            )
        yield
    finally:
        _pause_statistics(env, False)


def _pause_statistics(env: object, is_paused: bool) -> bool:
    """Pauses or resumes each adapted env inside. Returns whether one has no statistics yet."""
    is_blank = False
    for inner in envs_inside(env):
        if isinstance(inner, AdaptedEnvironment) and (stream := inner._stream).learns:
            stream.is_paused = is_paused
            is_blank |= stream.is_blank
        elif isinstance(inner, BatchEnvironment) and inner.gym is None and inner._holds_adapted:
            lanes = inner._stepper.lanes
            with suppress(RuntimeError):  # the workers have ended, and their statistics with them
                is_blank |= any(lanes.visit(_pause_statistics, [is_paused] * lanes.env_count))
    return is_blank


class _Tally:
    """The episodes of each lane. A lane that has played its share runs on, and is not counted."""

    def __init__(self, first: TimeStep, lanes: int, episodes: int, max_steps: int) -> None:
        self._like = first.reward
        self._rank = np.ndim(first.step_type)
        self._max_steps = max_steps
        self.shares = episodes // lanes + (np.arange(lanes) < episodes % lanes)  # still to play
        self._sums = [np.zeros(part.shape) for part in self._rewards(first)]
        self._lengths = np.zeros(lanes, np.int64)
        self._began_at = np.zeros(lanes, np.int64)
        self.was_last = np.ravel(first.step_type) == StepType.LAST
        self.finished: list[list[tuple[int, list[np.ndarray]]]] = [[] for _ in range(lanes)]
        self.steps = 0

    def __str__(self) -> str:
        done = sum(map(len, self.finished))
        return f"evaluate: {done} of {done + self.shares.sum()} episodes, {self.steps:,} steps"

    def _rewards(self, time_step: TimeStep) -> list[np.ndarray]:
        parts = map(np.asarray, tf.nest.flatten(time_step.reward))
        return [part if self._rank else part[None] for part in parts]

    def add(self, time_step: TimeStep) -> None:
        """Counts one step of every lane, and raises RuntimeError for an episode with no end."""
        types = np.ravel(time_step.step_type)
        is_first, is_last = types == StepType.FIRST, types == StepType.LAST
        # A LAST after a LAST is a lane that waits for the others, and no new end.
        has_moved = ~is_first & ~(is_last & self.was_last)
        has_ended, is_new = is_last & has_moved, is_first | self.was_last
        self.steps += 1
        self._began_at[has_ended | (is_first & self.was_last)] = self.steps
        self.was_last = is_last
        self._lengths[is_new] = 0
        self._lengths += has_moved
        for total, reward in zip(self._sums, self._rewards(time_step), strict=True):
            total[is_new] = 0
            total[has_moved] += reward[has_moved]
        for lane in np.flatnonzero(has_ended & (self.shares > 0)):
            returns = [np.array(total[lane]) for total in self._sums]
            self.finished[lane].append((int(self._lengths[lane]), returns))
            self.shares[lane] -= 1
        is_endless = (self.steps - self._began_at >= self._max_steps) & (self.shares > 0)
        if is_endless.any():
            lane = is_endless.argmax()
            if is_last[lane]:
                raise RuntimeError(
                    f"evaluate: lane {lane} has only repeated LAST for {self._max_steps:,} steps, "
                    "so it cannot play its share. Make each of possible_agents join the game "
                    "before it ends, or pass a larger max_steps."
                )
            place = f" in lane {lane}" if types.size > 1 else ""
            raise RuntimeError(
                f"evaluate: an episode{place} has not ended after {self._max_steps:,} steps. Give "
                "the env a time limit with max_episode_steps, or pass a larger max_steps."
            )

    def results(self) -> tuple[Nest, np.ndarray]:
        """Returns the returns and the lengths of the episodes, lane by lane."""
        lengths, returns = zip(*(one for lane in self.finished for one in lane), strict=True)
        columns = [np.stack(column) for column in zip(*returns, strict=True)]
        return tf.nest.pack_sequence_as(self._like, columns), np.array(lengths)


@contextmanager
def _progress_line() -> Iterator[Callable[[_Tally], None]]:
    """Yields a function that shows a tally on stderr, in one line that is drawn over itself."""
    due, shown = time.monotonic() + QUIET_SECONDS, None

    def show(tally: _Tally) -> None:
        nonlocal due, shown
        if (now := time.monotonic()) >= due:
            due, shown = now + _REDRAW_SECONDS, tally
            print(f"\r{tally}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if shown:
            print(f"\r{shown}", file=sys.stderr, flush=True)
