"""Reading what `reset` and `step` return, for one env and for the lanes of a vector env alike."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from .._sources.infos import lane_info
from .._sources.layers import TRUNCATED_KEY
from .._sources.protocol import Sink
from .._spaces.casting import as_numbers
from .._spaces.codec import Codec
from .._spaces.errors import SpaceError, show

NO_LIMIT = sys.maxsize

# What a call did to a lane. The first three are also TF-Agents' step types.
FIRST, MID, TRUNCATED, TERMINATED = range(4)

Step = tuple[Any, Any, Any, Any, Any]  # observation, reward, terminated, truncated, info
_Count = TypeVar("_Count", int, np.ndarray)
_BOOL = np.dtype(bool)


class _Raising:
    def fault(self, error: SpaceError) -> None:
        raise error

    def doubt(self, error: SpaceError) -> None:
        pass


RAISING: Sink = _Raising()


def outcome_of(terminated: Any, truncated: Any, steps: _Count, limit: int) -> _Count:
    """The time limit, and its precedence: a termination on the last step is still one."""
    ended = terminated | truncated
    if limit != NO_LIMIT:
        ended = ended | (steps >= limit)
    outcome: _Count = ended + MID + terminated
    return outcome


def read_step(result: Any, sink: Sink, outer: tuple[int, ...] = ()) -> Step | None:
    """A step's result in Gymnasium's form; None after a fault that leaves nothing to read."""
    if not isinstance(result, (tuple, list)) or len(result) not in (4, 5):
        expected = "five values, or old Gym's four"
        cure = "Return (observation, reward, terminated, truncated, info)."
        sink.fault(SpaceError("structure", "step", expected, show(result), cure))
        return None
    observation, reward, info = result[0], result[1], result[-1]
    if len(result) == 5:
        terminated = _read_flag(result[2], "terminated", outer, sink)
        return (
            observation,
            reward,
            terminated,
            _read_flag(result[3], "truncated", outer, sink),
            info,
        )
    done = _read_flag(result[2], "done", outer, sink)
    timed_out: Any
    if outer:
        timed_out = np.zeros(outer, bool)
        for lane in np.flatnonzero(done).tolist():
            timed_out[lane] = bool(lane_info(info, lane, *outer).get(TRUNCATED_KEY))
    else:
        timed_out = done and isinstance(info, Mapping) and bool(info.get(TRUNCATED_KEY))
    return observation, reward, done ^ timed_out, timed_out, info


def _read_flag(value: Any, name: str, outer: tuple[int, ...], sink: Sink) -> Any:
    """A bool, or an array with one for each lane."""
    if outer:
        if type(value) is np.ndarray and value.dtype is _BOOL and value.shape == outer:
            return value
    elif type(value) is bool or type(value) is np.bool_:
        return bool(value)
    flags, expected = np.zeros(outer, bool), f"{outer[0]} booleans" if outer else "a boolean"
    try:
        array = flags if value is None and not outer else as_numbers(value, name)
    except SpaceError:
        array = np.array(np.nan)
    if array.size != flags.size or (array != (array != 0)).any():
        cure = "Return True or False, and check the order of the values that step returns."
        sink.fault(SpaceError("dtype", name, expected, show(value), cure))
    else:
        flags = array.astype(bool).reshape(outer)
        if not outer:
            sink.doubt(SpaceError("dtype", name, expected, show(value), f"Return bool({name})."))
    return flags if outer else bool(flags)


def is_pair(result: Any, codec: Codec, outer: tuple[int, ...] = ()) -> bool:
    """Whether a reset's result is (observation, info), and not a Tuple observation."""
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        return False
    info = result[1]
    is_lane_infos = outer and isinstance(info, (tuple, list)) and info and isinstance(info[0], dict)
    if not (type(info) is dict or info is None or isinstance(info, Mapping) or is_lane_infos):
        return False
    if not (codec.may_be_pair(outer) and codec.fits(result, outer)):
        return True
    return codec.fits(result[0], outer)  # a custom space's encoder may take anything


def read_reset(result: Any, codec: Codec, outer: tuple[int, ...] = ()) -> tuple[Any, Any]:
    """The observation, and the info or None."""
    return (result[0], result[1]) if is_pair(result, codec, outer) else (result, None)
