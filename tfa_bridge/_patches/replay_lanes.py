"""Lets TF-Agents' Reverb observers take a batch of lanes, with real Reverb or the embedded store.

An observer that is given a batch makes a copy of itself for each lane, each with its own writer.
So every lane follows stock's rules for windows, strides and padding.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

import tensorflow as tf
from tf_agents.replay_buffers.reverb_utils import (
    ReverbAddEpisodeObserver,
    ReverbAddTrajectoryObserver,
    ReverbTrajectorySequenceObserver,
)
from tf_agents.trajectories.time_step import StepType
from tf_agents.trajectories.trajectory import Trajectory
from tf_agents.utils import nest_utils

from .changes import Replacement
from .idle_lanes import is_idle

Observer: TypeAlias = ReverbAddEpisodeObserver | ReverbAddTrajectoryObserver
Observe: TypeAlias = Callable[[Observer, Trajectory], None]

_MODULE = "replay_buffers.reverb_utils"
_LANES = "_tfa_bridge_lanes"  # the observer's attribute for its `_Lanes`
_TAKES_WHOLE_BATCHES = "_tfa_bridge_takes_whole_batches"


def changes() -> Iterator[Replacement]:
    """Yields the replacements for the methods of the three observers."""
    roots = ReverbAddEpisodeObserver, ReverbAddTrajectoryObserver
    for cls in roots:
        yield _MODULE, f"{cls.__name__}.flush", _in_every_lane(cls.flush)
        yield _MODULE, f"{cls.__name__}.close", _closing_lanes(cls.close)
        yield _MODULE, f"{cls.__name__}.reset", _resetting_lanes(cls.reset)
    for cls in *roots, ReverbTrajectorySequenceObserver:
        yield _MODULE, f"{cls.__name__}.__call__", _taking_lanes(cls.__call__)


class _Lanes:
    """The observers of a batch's lanes."""

    def __init__(self, parent: Observer, count: int) -> None:
        parent._get_writer()  # raises if it is closed
        self.observers = [_copy_for_lane(parent) for _ in range(count)]
        self._has_ended = np.zeros(count, bool)  # the last step ended an episode

    def observe(self, batch: Trajectory, observe: Observe, priority: float) -> None:
        batch, is_played = self._without_idle_steps(batch)
        leaves = tf.nest.flatten(batch)
        for lane in np.flatnonzero(is_played):
            observer = self.observers[lane]
            observer._priority = priority
            observe(observer, tf.nest.pack_sequence_as(batch, [leaf[lane] for leaf in leaves]))

    def _without_idle_steps(self, batch: Trajectory) -> tuple[Trajectory, npt.NDArray[np.bool_]]:
        """Which lanes have a step to write, so that an idle lane reads as any other env's.

        The first step from LAST has the final observation, and becomes the usual step to FIRST.
        """
        discount = batch.discount  # a game's is one float32 for each lane
        is_plain = getattr(discount, "shape", None) == batch.step_type.shape
        idles = is_idle(discount) if is_plain and discount.dtype == np.float32 else False
        waits = (batch.step_type == StepType.LAST) & (
            idles | (batch.next_step_type == StepType.FIRST)
        )
        is_played = ~waits | self._has_ended
        self._has_ended = (batch.next_step_type == StepType.LAST) & ~waits
        following = np.where(waits, StepType.FIRST, batch.next_step_type)
        return batch._replace(
            next_step_type=following.astype(batch.next_step_type.dtype)
        ), is_played


def _copy_for_lane(parent: Observer) -> Observer:
    observer = copy.copy(parent)
    vars(observer).pop(_LANES, None)
    observer._writer = None
    observer._writer_has_data = False
    observer.reset(write_cached_steps=False)  # forgets the parent's steps, and opens a writer
    return observer


def _taking_lanes(stock: Observe) -> Observe:
    @wraps(stock)
    def __call__(self: Observer, trajectory: Trajectory) -> None:
        shape: Sequence[int] = getattr(getattr(trajectory, "step_type", None), "shape", ())
        if len(shape) != 1 or _takes_whole_batches(self):
            return stock(self, trajectory)
        batch = _as_arrays(trajectory, shape[0])
        _lanes_for(self, shape[0]).observe(batch, stock, self._priority)

    return __call__


def _takes_whole_batches(observer: Observer) -> bool:
    """Whether the table's signature has an axis of lanes, after that of time. Stock fills those."""
    if _TAKES_WHOLE_BATCHES not in vars(observer):
        table = observer.py_client.server_info().get(observer._table_names[0])
        step_type = tf.nest.flatten(getattr(table, "signature", None))[0]
        setattr(observer, _TAKES_WHOLE_BATCHES, step_type is not None and step_type.shape.rank == 2)
    return bool(getattr(observer, _TAKES_WHOLE_BATCHES))


def _as_arrays(batch: Trajectory, count: int) -> Trajectory:
    leaves = [np.asarray(leaf) for leaf in tf.nest.flatten(batch)]
    for index, leaf in enumerate(leaves):
        if leaf.shape[:1] != (count,):
            path = nest_utils.flatten_with_joined_paths(batch)[index][0]
            raise ValueError(
                f"A Reverb observer was given {count} lanes, but {path} has the shape "
                f"{leaf.shape}. Give every array of the trajectory a first axis of {count}."
            )
    return tf.nest.pack_sequence_as(batch, leaves)


def _lanes_for(observer: Observer, count: int) -> _Lanes:
    held = _lane_observers(observer)
    if not held or len(held) != count:
        if any(lane._cached_steps for lane in held):
            raise ValueError(
                f"This Reverb observer is inside the episodes of {len(held)} lanes, and was given "
                f"{count}. Give each env its own observer, or call reset(write_cached_steps=False)."
            )
        for lane in held:
            lane.close()
        setattr(observer, _LANES, _Lanes(observer, count))
    lanes: _Lanes = getattr(observer, _LANES)
    return lanes


def _lane_observers(observer: Observer) -> list[Observer]:
    lanes: _Lanes | None = vars(observer).get(_LANES)
    return lanes.observers if lanes else []


def _in_every_lane(stock: Callable[[Observer], None]) -> Callable[[Observer], None]:
    @wraps(stock)
    def method(self: Observer) -> None:
        for observer in self, *_lane_observers(self):
            stock(observer)

    return method


def _closing_lanes(stock: Callable[[Observer], None]) -> Callable[[Observer], None]:
    @wraps(stock)
    def close(self: Observer) -> None:
        _in_every_lane(stock)(self)
        vars(self).pop(_LANES, None)

    return close


def _resetting_lanes(stock: Callable[[Observer, bool], None]) -> Callable[..., None]:
    @wraps(stock)
    def reset(self: Observer, write_cached_steps: bool = True) -> None:
        stock(self, write_cached_steps)
        for lane in _lane_observers(self):
            lane._priority = self._priority
            stock(lane, write_cached_steps and not _is_short_of_a_window(lane))

    return reset


def _is_short_of_a_window(observer: Observer) -> bool:
    """Stock's `reset` raises for such a stream, but some lane of a batch nearly always is one."""
    if isinstance(observer, ReverbAddEpisodeObserver):
        return False
    return not (observer._pad_end_of_episodes or observer._sequence_lengths_reached())
