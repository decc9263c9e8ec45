"""Comparing an export with its policy, on sample observations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

import tensorflow as tf
from tf_agents.trajectories import StepType

from ..._install.quiet import without_logs
from ..._spaces import nest
from ..._spaces.leaf import Leaf
from ..memory import Moments
from ..ops import Nest
from ..stream import Stream
from .server import STATE, Server, State

Arrays: TypeAlias = dict[str, np.ndarray]  # by their names in the serving signature
Runner: TypeAlias = Callable[[Arrays], Arrays]

_MOST_LANES, _FEWEST_LANES, _MOST_ELEMENTS = 96, 8, 2**17
_STEPS, _RESTART = 4, 2  # where there is a state, and the step at which some lanes start anew
_REACH = 1000  # of a sample, from the value nearest to zero
# Where two actions are almost equally good, rounding decides between them.
_LANES_FOR_A_TIE = 32


class _Step(NamedTuple):
    observation: list[np.ndarray]
    starts: np.ndarray
    action: Nest  # the agent's
    state: State


def compare(server: Server, name: str, run: Runner) -> None:
    """Raises ValueError unless an export gives the policy's actions and states."""
    # A GPU may round more than a CPU, and TF-Agents traces a function at each eager call.
    with tf.device("CPU:0"), without_logs(lambda text: "retracing" in text, "tensorflow"):
        steps = _play(server)
        lanes = len(steps[0].starts)
        state = {STATE + key: x.numpy() for key, x in server.initial_state(lanes).items()}
        is_off, ties = np.zeros(lanes, bool), min(math.ceil(lanes / _LANES_FOR_A_TIE), lanes - 1)
        for step in steps:
            action = server.adapted.to_env_action(step.action) if server.adapted else step.action
            expected = dict(zip(server.action_names, nest.leaves(action), strict=True))
            expected |= {STATE + key: part for key, part in step.state.items()}
            for part in state.values():
                part[step.starts] = 0
            inputs = dict(zip(server.observation_names, step.observation, strict=True)) | state
            for rows in (
                *(slice(i, i + 1) for i in range(ties + 1)),
                slice(None),
            ):  # alone, and all
                found = run({key: part[rows] for key, part in inputs.items()})
                for key, values in expected.items():
                    is_off[rows] |= (differs := _differs(found[key], values, rows))
                    if is_off.sum() > ties:
                        lane = int(differs.argmax())
                        raise _mismatch(name, key, values[rows][lane], found[key][lane : lane + 1])
            state = {key: np.array(found[key]) for key in state}


def _play(server: Server) -> list[_Step]:
    """Lets the policy act on samples, which go through the env's own transforms."""
    plan, moments = server.observation_plan, server.moments
    stream = Stream(plan, moments, learns=False) if plan else None
    leaves, rng = nest.leaves(server.observations), np.random.default_rng(0)
    size = max(sum(leaf.size for leaf in leaves), 1)
    lanes = int(np.clip(_MOST_ELEMENTS // size, _FEWEST_LANES, _MOST_LANES))
    by_path = {each.leaf.path: each for each in moments.values()}
    state, is_usable, steps = server.initial_state(lanes), np.ones(lanes, bool), []
    for step in range(_STEPS if state else 1):
        arrays = [_sample(x, lanes, rng, by_path.get(x.path), x in server.masks) for x in leaves]
        starts = np.full(lanes, bool(state) and step == 0)
        starts[::3] |= step == _RESTART
        seen = nest.pack(server.observations, arrays)
        if stream:
            seen = stream.convert(np.where(starts, StepType.FIRST, StepType.MID), seen)
        seen = nest.map_leaves(tf.constant, seen)
        action, state = server.decide(seen, tf.constant(starts), state)
        if stream and stream.past:
            state |= {f"stack_{i}": kept for i, kept in enumerate(stream.past.kept)}
        # An export refuses a whole batch for one lane that has no action.
        is_usable &= np.asarray(server.has_action(seen))
        for part in map(np.asarray, nest.leaves(action)):
            is_usable &= (part == part).reshape(lanes, -1).all(axis=1)
        steps.append(_Step(arrays, starts, action, state))
    if not is_usable.any():
        raise ValueError(
            "export_policy: expected an action, found NaN for every sample observation. The "
            "policy has diverged: look for a NaN in its loss or its observations."
        )
    return [nest.map_leaves(lambda x: np.asarray(x)[is_usable], step) for step in steps]


def _sample(
    leaf: Leaf, lanes: int, rng: np.random.Generator, moments: Moments | None, is_mask: bool
) -> np.ndarray:
    """Draws a value for each lane: like those that the statistics have seen, or near and far."""
    shape, each_lane = (lanes, *leaf.shape), (lanes, *[1] * len(leaf.shape))
    if not leaf.is_numeric:
        return np.full(shape, "0").astype(leaf.dtype)
    if is_mask:  # the first lanes allow all, since a mask of many parts is soon empty
        forbidden = np.linspace(-0.1, 0.5, lanes).reshape(each_lane)
        return np.asarray(rng.random(shape) > forbidden, leaf.dtype)
    low, high, zero = (x.astype(np.float64) for x in (leaf.low, leaf.high, leaf.nearest_to_zero))
    if moments:
        count, mean, squares = moments.totals
        values = rng.normal(mean, np.sqrt(squares / count), (lanes, leaf.size)).reshape(shape)
        return np.asarray(np.clip(values, low, high), leaf.dtype)
    reach = rng.permutation(np.geomspace(1, _REACH, lanes)).reshape(each_lane)
    offsets = rng.uniform(np.maximum(low - zero, -reach), np.minimum(high - zero, reach), shape)
    offsets = offsets.round() if leaf.is_discrete else offsets
    return np.asarray(leaf.nearest_to_zero + offsets.astype(leaf.dtype))


def _differs(found: np.ndarray, expected: np.ndarray, rows: slice) -> np.ndarray:
    """Marks those of the rows in which the values differ by more than rounding."""
    wanted = expected[rows]
    if found.shape != wanted.shape:
        return np.ones(len(wanted), bool)
    is_same = found == wanted
    if expected.dtype.kind == "f":
        finite = np.nan_to_num(expected.astype(np.float64), posinf=0, neginf=0)
        rounding = max(1e-4, 4 * float(np.finfo(expected.dtype).eps))
        tolerance = 1e-3 * np.ptp(finite, axis=0) + rounding * np.abs(finite).max(initial=0.1)
        is_same = np.isclose(found, wanted, 0, tolerance, equal_nan=True)
    return np.asarray(~is_same.reshape(len(wanted), -1).all(axis=1))


def _mismatch(name: str, key: str, *values: np.ndarray) -> ValueError:
    expected, found = (np.array2string(np.ravel(each), threshold=6) for each in values)
    return ValueError(
        f"export_policy: the {name} export does not act as the policy does, so it was not written. "
        f"For {key} on a sample observation, expected {expected}, found {found}. Look for a part "
        "of the policy that depends on the batch, on Python or on rounding, or try another format."
    )
