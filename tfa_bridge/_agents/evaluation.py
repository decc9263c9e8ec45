"""`evaluate`: whole episodes of a policy, in equal shares over the lanes."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial

import numpy as np

import tensorflow as tf
from tf_agents.environments import PyEnvironment, TFEnvironment
from tf_agents.trajectories import StepType, TimeStep

from .._envs.validation import seed_env
from .._episodes.seat import RESULT_KEY
from .._sources.global_random import borrowed_globals
from .._sources.layers import holds_seat, is_tf_env
from .._sources.masks import lane_infos
from .._sources.results import final_info, merge_infos
from .._spaces import nest
from .._spaces.errors import at_index, first_index, require_whole, show_some
from .inside import refuse_foreign_statistics
from .ops import Nest
from .other_policies import ExportedPolicy, env_for, function_actor, loaded, random_actor
from .policies import Actor, Policy, actor_for, require_env
from .results import Evaluation, VideoRecorder
from .statistics import own_statistics, paused_statistics

QUIET_SECONDS = 5.0  # a run shows its progress once it has taken this long
_REDRAW_SECONDS = 1.0

Info = dict[str, object]


def evaluate(
    policy: Policy,
    env: PyEnvironment | TFEnvironment,
    episodes: int,
    seed: int | None = None,
    video: bool = False,
    max_steps: int = 100_000,
    info_keys: str | Iterable[str] = (),
    cut_at: int | None = None,
    is_seed_promised: bool = False,
    optional_keys: Iterable[str] = (),
) -> Evaluation:
    """Checks the arguments of `tfa_bridge.evaluate`, and plays the episodes.

    With `cut_at`, an episode is scored as it stands after so many steps. With
    `is_seed_promised`, an env that the seed cannot make repeat is refused. `optional_keys` are
    `info_keys` that are left out if no episode has them.
    """
    require_whole("evaluate", episodes, name="episodes")
    require_whole("evaluate", max_steps, name="max_steps")
    require_whole("evaluate", 0 if seed is None else seed, 0, name="seed")
    require_env("evaluate", env)
    required = [info_keys] if isinstance(info_keys, str) else list(info_keys)
    keys = [*dict.fromkeys([*required, *optional_keys])]
    gathered = keys + [RESULT_KEY] * (is_game := holds_seat(env))
    given, env = env, env_for(policy := loaded(policy), env)
    with ExitStack() as stack:
        if seed is not None:
            stack.enter_context(borrowed_globals(seed))
        act, is_trained = _actor(policy, env, seed)
        if is_trained:
            refuse_foreign_statistics("evaluate", env, may_be_fixed=True)
        if isinstance(policy, (str, ExportedPolicy)):  # neither reads the env's statistics
            stack.enter_context(paused_statistics(env))
        else:
            stack.enter_context(own_statistics("evaluate", policy, env))
        show_progress = stack.enter_context(_progress_line())
        if seed is not None:
            seed_env(env, seed, is_promised=is_seed_promised)
        time_step, is_tf = _as_arrays(env, env.reset()), is_tf_env(env)
        tally = _Tally(time_step, episodes, max(max_steps, cut_at or 0), cut_at)
        require_numbers = _number_check(env, may_be_infinite=not is_trained)
        require_numbers(time_step)
        recorder = VideoRecorder(env) if video else None
        while tally.shares.any():
            if tally.needs_reset:
                time_step = _as_arrays(env, env.reset())
            elif is_tf:
                action = tf.nest.map_structure(tf.convert_to_tensor, act(time_step))
                time_step = _as_arrays(env, env.step(action))
            else:
                time_step = env.step(act(time_step))
            require_numbers(time_step)
            is_recorded = not tally.finished[0]
            tally.add(time_step, partial(_last_infos, env, gathered) if gathered else None)
            if recorder and is_recorded:
                recorder.add(is_final=bool(tally.finished[0]))
            show_progress(tally)
    if given is not env:  # the layers that were passed by must not go on from an old time step
        with paused_statistics(given):
            given.reset()
    returns, lengths, infos = tally.results()
    keys = [key for key in keys if key in required or any(key in info for info in infos)]
    result = Evaluation(returns, lengths, recorder, {key: _info_column(key, infos) for key in keys})
    result._cut = tally.cut
    if is_game:  # one that a time limit has cut is a draw
        ends = Counter(info.get(RESULT_KEY, "draw") for info in infos)
        result.wins, result.draws, result.losses = ends["win"], ends["draw"], ends["loss"]
    return result


def _actor(
    policy: Policy, env: PyEnvironment | TFEnvironment, seed: int | None
) -> tuple[Actor, bool]:
    """Returns the actor, and whether it is a policy of TF-Agents or an export."""
    if isinstance(policy, str):  # `loaded` has left no other
        return random_actor(env, seed), False
    is_function = callable(policy) and not isinstance(policy, (type, tf.Module))
    if is_function and not hasattr(policy, "action"):
        return function_actor(policy, env), False
    return actor_for(policy, env, seed), True


def _number_check(
    env: PyEnvironment | TFEnvironment, may_be_infinite: bool
) -> Callable[[TimeStep], None]:
    """Returns a function that raises for a NaN, of which a network makes an ordinary action."""
    leaves = nest.leaves(nest.describe_specs(env.time_step_spec(), ""))
    floats = [(i, leaf.path) for i, leaf in enumerate(leaves) if leaf.dtype.kind == "f"]

    def check(time_step: TimeStep) -> None:
        arrays = nest.leaves(time_step)
        for i, path in floats:
            array = np.asarray(arrays[i])
            if (is_bad := np.isnan(array) if may_be_infinite else ~np.isfinite(array)).any():
                index = first_index(is_bad)
                lane, own = (f"lane {index[0]}, ", index[1:]) if env.batched else ("", index)
                raise RuntimeError(
                    f"evaluate: {lane}{path}: expected a finite number, found {array[index]}"
                    f"{at_index(own)}. `tfa-bridge check` can find and replay the fault."
                )

    return check


def _last_infos(env: PyEnvironment | TFEnvironment, keys: list[str]) -> list[Info]:
    """Copies the wanted values, which the env may overwrite. Other keys are kept for a message."""
    infos = ({**info, **final_info(info)} for info in lane_infos(env))
    return [{key: deepcopy(x[key]) if key in keys else None for key in x} for x in infos]


def _info_column(key: str, infos: list[Info]) -> Nest:
    """Joins a key's values. Where an episode lacks it, that is NaN among numbers, or else None."""
    column = merge_infos([{key: info[key]} if key in info else {} for info in infos]).get(key)
    if column is None:
        found = show_some(dict.fromkeys(name for info in infos for name in info))
        raise ValueError(
            f"evaluate: expected {key!r} in the info of an episode's last step, found "
            f"{'only ' + found if found else 'no keys'}. Put it there, or take it out of info_keys."
        )
    is_missing = [key not in info for info in infos]
    if any(is_missing) and isinstance(column, np.ndarray) and column.dtype != object:
        column = column * 1.0
        column[is_missing] = np.nan
    return column


def _as_arrays(env: PyEnvironment | TFEnvironment, time_step: TimeStep) -> TimeStep:
    return tf.nest.map_structure(np.asarray, time_step) if is_tf_env(env) else time_step


class _Tally:
    """The episodes of each lane. A lane that has played its share runs on, and is not counted.

    Not every batch can reset one lane. So once an episode is cut, each lane ends the one that it
    is in and then waits, until all can be reset together.
    """

    def __init__(self, first: TimeStep, episodes: int, max_steps: int, cut_at: int | None) -> None:
        lanes = np.size(first.step_type)
        self._cut_at, self.cut = cut_at or np.inf, 0
        self._waits = np.zeros(lanes, bool)
        self._like = first.reward
        self._rank = np.ndim(first.step_type)
        self._max_steps = max_steps
        self.shares = episodes // lanes + (np.arange(lanes) < episodes % lanes)  # still to play
        self._sums = [np.zeros(part.shape) for part in self._rewards(first)]
        self._lengths = np.zeros(lanes, np.int64)
        self._began_at = np.zeros(lanes, np.int64)
        self.was_last = np.ravel(first.step_type) == StepType.LAST
        self.finished: list[list[tuple[int, list[np.ndarray], Info]]] = [[] for _ in range(lanes)]
        self.steps = 0

    def __str__(self) -> str:
        done = sum(map(len, self.finished))
        return f"evaluate: {done} of {done + self.shares.sum()} episodes, {self.steps:,} steps"

    @property
    def needs_reset(self) -> bool:
        """Whether all lanes wait, or a single env has ended, which may not reset itself."""
        return self.was_last.tolist() == [True] or bool((self._waits | (self.shares == 0)).all())

    def _rewards(self, time_step: TimeStep) -> list[np.ndarray]:
        parts = map(np.asarray, tf.nest.flatten(time_step.reward))
        return [part if self._rank else part[None] for part in parts]

    def add(self, time_step: TimeStep, read_infos: Callable[[], list[Info]] | None) -> None:
        """Counts one step of every lane, and raises RuntimeError for an episode with no end."""
        if self.needs_reset:  # the caller has just done so
            self._waits[:], self.was_last[:] = False, True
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
        is_counted = (self.shares > 0) & ~self._waits
        is_cut = is_counted & ~is_last & (self._lengths >= self._cut_at)
        ended = np.flatnonzero(is_cut | (has_ended & is_counted))
        self.cut += int(is_cut.sum())
        if is_cut.any() or self._waits.any():
            self._waits |= is_cut | is_last
        infos = read_infos() if read_infos and ended.size else None
        for lane in ended:
            returns = [np.array(total[lane]) for total in self._sums]
            self.finished[lane].append(
                (int(self._lengths[lane]), returns, infos[lane] if infos else {})
            )
            self.shares[lane] -= 1
        is_endless = (self.steps - self._began_at >= self._max_steps) & (self.shares > 0)
        if (is_endless := is_endless & ~self._waits).any():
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

    def results(self) -> tuple[Nest, np.ndarray, list[Info]]:
        """Returns the returns, the lengths and the last infos of the episodes, lane by lane."""
        lengths, returns, infos = zip(*(one for lane in self.finished for one in lane), strict=True)
        columns = [np.stack(column) for column in zip(*returns, strict=True)]
        return tf.nest.pack_sequence_as(self._like, columns), np.array(lengths), list(infos)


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
