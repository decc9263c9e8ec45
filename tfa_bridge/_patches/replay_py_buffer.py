"""Makes stock's `PyUniformReplayBuffer` work with a Python driver, a dataset and the Learner.

Its ring of steps stays as it is. A batch of lanes is written side by side, so the next step of a
lane is always `lanes` places on.
"""

import inspect
from collections.abc import Callable, Iterator
from functools import wraps

import numpy as np
import numpy.typing as npt

import tensorflow as tf
from tf_agents.replay_buffers.py_uniform_replay_buffer import PyUniformReplayBuffer as Buffer
from tf_agents.specs import tensor_spec
from tf_agents.train.learner import Learner
from tf_agents.trajectories.trajectory import Trajectory
from tf_agents.typing.types import NestedArray, NestedSpec
from tf_agents.utils import nest_utils

from .changes import Replacement

_MODULE = "replay_buffers.py_uniform_replay_buffer"
_HOOKS = "_encode", "_decode", "_on_delete"  # a subclass's, which take one step at a time
_LANE_METHODS = "_add_batch", "_get_next", "_as_dataset", "_gather_all"


def changes() -> Iterator[Replacement]:
    """Yields the replacements for the buffer's methods, and for the Learner's constructor."""
    methods = {
        "__init__": _taking_tensor_specs(Buffer.__init__),
        "_add_batch": _add_batch,
        "_get_next": _get_next,
        "_as_dataset": _as_dataset,
        "_gather_all": _gather_all,
        "_num_frames": lambda self: self.size,
    }
    for name, method in methods.items():
        yield _MODULE, f"PyUniformReplayBuffer.{name}", method
    yield "train.learner", "Learner.__init__", _taking_bare_trajectories(Learner.__init__)


def _taking_tensor_specs(stock: Callable[..., None]) -> Callable[..., None]:
    @wraps(stock)
    def __init__(self: Buffer, data_spec: NestedSpec, capacity: int) -> None:
        stock(self, tf.nest.map_structure(_as_array_spec, data_spec), capacity)

    return __init__


def _as_array_spec(spec: object) -> object:
    return tensor_spec.to_array_spec(spec) if isinstance(spec, tf.TensorSpec) else spec


def _taking_bare_trajectories(stock: Callable[..., None]) -> Callable[..., None]:
    """The Learner wants pairs of experience and info, and this buffer's dataset has no info."""

    @wraps(stock)
    def __init__(self: Learner, *arguments: object, **keywords: object) -> None:
        def make_pairs() -> tf.data.Dataset:
            dataset = make()
            is_bare = isinstance(getattr(dataset, "element_spec", None), Trajectory)
            if is_bare and not self._direct_sampling:
                return dataset.map(lambda experience: (experience, ()))
            return dataset

        call = inspect.signature(stock).bind_partial(self, *arguments, **keywords)
        make = call.arguments.get("experience_dataset_fn", ())
        if callable(make):
            call.arguments["experience_dataset_fn"] = make_pairs
        stock(*call.args, **call.kwargs)

    return __init__


def _lanes(self: Buffer) -> int:
    return int(getattr(self._np_state, "lanes", 1))  # absent from stock's checkpoints


def _has_hooks(self: Buffer) -> bool:
    return any(getattr(type(self), name) is not getattr(Buffer, name) for name in _HOOKS)


def _add_batch(self: Buffer, items: NestedArray) -> None:
    rows = _as_rows(self, items)
    count, state = len(rows[0]), self._np_state
    with self._lock:
        if count != _lanes(self):
            _set_lanes(self, count)
        places = (state.cur_id + np.arange(count)) % self._capacity
        if _has_hooks(self):
            for lane, place in enumerate(places):
                if state.size + lane >= self._capacity:
                    self._on_delete(self._storage.get(place))
                step = tf.nest.pack_sequence_as(items, [leaf[lane] for leaf in rows])
                self._storage.set(place, self._encode(step))
        else:
            self._storage.set(places, rows)
        state.size = np.minimum(state.size + count, self._capacity)
        state.cur_id = (state.cur_id + count) % self._capacity
        state.item_count += count


def _as_rows(self: Buffer, items: NestedArray) -> list[npt.NDArray[np.generic]]:
    """The leaves of one step or of a batch, each with a row for each lane."""
    leaves = [np.asarray(leaf) for leaf in tf.nest.flatten(items)]
    specs = tf.nest.flatten(self._data_spec)
    if len(leaves) != len(specs):
        tf.nest.assert_same_structure(self._data_spec, items, check_types=False)
    outer = leaves[0].shape[:1] if leaves[0].ndim > len(specs[0].shape) else ()
    rows = []
    for index, (leaf, spec) in enumerate(zip(leaves, specs, strict=True)):
        expected = (*outer, *spec.shape)
        if _without_ones(leaf.shape) != _without_ones(expected):  # stock lets axes of 1 differ
            path = nest_utils.flatten_with_joined_paths(self._data_spec)[index][0]
            raise ValueError(
                f"PyUniformReplayBuffer.add_batch: {path or 'the step'} should have the shape "
                f"{expected}, and has {leaf.shape}. Pass one step, or one step for each lane."
            )
        rows.append(leaf.reshape(*(outer or (1,)), *spec.shape))
    return rows


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _set_lanes(self: Buffer, count: int) -> None:
    if self.size:
        raise ValueError(
            f"This PyUniformReplayBuffer holds batches of {_lanes(self)}, and was given a batch of "
            f"{count}, which would mix the lanes. Call clear() first, or use another buffer."
        )
    if not 0 < count <= self._capacity:
        raise ValueError(
            f"This PyUniformReplayBuffer takes batches of 1 to {self._capacity}, its capacity, and "
            f"was given a batch of {count}. The capacity counts the steps of all lanes."
        )
    self._np_state.lanes = np.int64(count)
    # They outlast `unpatch`, since stock's methods would mix these lanes in silence.
    vars(self).update({name: getattr(self, name) for name in _LANE_METHODS})


def _get_next(
    self: Buffer,
    sample_batch_size: int | None = None,
    num_steps: int | None = None,
    time_stacked: bool = True,
) -> NestedArray:
    with self._lock:
        size, lanes = int(self.size), _lanes(self)
        offsets = lanes * np.arange(num_steps or 1)
        if size <= offsets[-1]:  # of an empty buffer, stock gives whatever its memory held
            raise ValueError(
                f"This PyUniformReplayBuffer has {size // lanes} steps in each lane, and num_steps "
                f"is {num_steps or 1}. Collect more steps before you sample."
            )
        starts = np.random.randint(size - offsets[-1], size=sample_batch_size)
        steps = _read(self, starts if num_steps is None else np.add.outer(starts, offsets))
    if time_stacked or num_steps is None:
        return steps
    return [
        tf.nest.map_structure(lambda leaf, t=t: leaf.take(t, axis=np.ndim(starts)), steps)
        for t in range(num_steps)
    ]


def _gather_all(self: Buffer) -> NestedArray:
    with self._lock:
        size, lanes = int(self.size), _lanes(self)
        return _read(self, np.arange(size % lanes, size).reshape(-1, lanes).T)


def _read(self: Buffer, ages: npt.ArrayLike) -> NestedArray:
    """Copies of the steps at these distances from the oldest, in the shape of `ages`."""
    places = np.asarray((self._np_state.cur_id - self.size + np.asarray(ages)) % self._capacity)
    if not places.size:
        return tf.nest.map_structure(
            lambda spec: np.zeros((*places.shape, *spec.shape), spec.dtype), self._data_spec
        )
    if not _has_hooks(self):
        return self._storage.get(places)
    steps = [self._decode(self._storage.get(place)) for place in places.flat]
    return tf.nest.map_structure(
        lambda *leaves: np.stack(leaves).reshape((*places.shape, *np.shape(leaves[0]))), *steps
    )


def _as_dataset(
    self: Buffer,
    sample_batch_size: int | None = None,
    num_steps: int | None = None,
    sequence_preprocess_fn: object = None,
    num_parallel_calls: int | None = None,  # a batch is one gather, so threads would gain nothing
) -> tf.data.Dataset:
    if sequence_preprocess_fn is not None:
        raise NotImplementedError(
            "PyUniformReplayBuffer takes no sequence_preprocess_fn. Call map() on its dataset."
        )
    outer = [size for size in (sample_batch_size, num_steps) if size is not None]
    specs = tf.nest.flatten(self._data_spec)
    signature = tuple(tf.TensorSpec((*outer, *spec.shape), spec.dtype) for spec in specs)

    def batches() -> Iterator[tuple[object, ...]]:
        while True:
            yield tuple(tf.nest.flatten(self._get_next(sample_batch_size, num_steps)))

    dataset = tf.data.Dataset.from_generator(batches, output_signature=signature)
    return dataset.map(lambda *leaves: tf.nest.pack_sequence_as(self._data_spec, leaves))
