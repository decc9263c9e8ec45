"""Reading what `reset` and `step` return, for one env and for the lanes of a vector env.

A batch's infos are a list with a dict for each lane, or Gymnasium's dict of columns, in which
`"_key"` marks the lanes that have `"key"`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Number, Real
from typing import Any, cast

import numpy as np

from .._spaces import nest
from .._spaces.casting import as_numbers
from .._spaces.codec import Codec
from .._spaces.errors import SpaceError, show
from .layers import TRUNCATED_KEY

# What a call did to a lane. The first three are also TF-Agents' step types. An IDLE lane is that
# of an agent who is not playing.
FIRST, MID, TRUNCATED, TERMINATED, IDLE = range(5)
LAST = TRUNCATED  # the step type of every outcome from TRUNCATED on

STEP_SIZES = (4, 5)  # how many values `step` returns: in old Gym, and in Gymnasium
FLAGS = slice(2, -1)  # of those values: (done,), or (terminated, truncated)
Step = tuple[Any, Any, Any, Any, Any]  # observation, reward, terminated, truncated, info
_BOOL = np.dtype(bool)


class Sink:
    """Receives each fault in an env's results, and raises it. The checker's collects them."""

    def fault(self, error: SpaceError) -> None:
        raise error

    def warning(self, error: SpaceError) -> None:
        """Receives what is wrong, but has a clear meaning."""


RAISING = Sink()


def read_step(result: Any, sink: Sink, outer: tuple[int, ...] = ()) -> Step | None:
    """Reads four or five values as Gymnasium's five; None after a fault that leaves nothing."""
    if not isinstance(result, (tuple, list)) or len(result) not in STEP_SIZES:
        expected = "five values, or old Gym's four"
        fix = "Return (observation, reward, terminated, truncated, info)."
        sink.fault(SpaceError("structure", "step", expected, show(result), fix))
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


def write_step(step: Step, size: int) -> tuple[Any, ...]:
    """Gives a step as `size` values: Gymnasium's five, or old Gym's four."""
    observation, reward, terminated, truncated, info = step
    if size == 5:
        return observation, reward, terminated, truncated, {} if info is None else info
    if truncated or (info and TRUNCATED_KEY in info):
        info = {**(info or {}), TRUNCATED_KEY: truncated and not terminated}
    return observation, reward, terminated or truncated, info


def convert_step(result: Any, size: int) -> Any:
    """Gives what `step` returned as `size` values, and leaves it alone if it has them."""
    if isinstance(result, (tuple, list)) and len(result) == size:
        return result
    return write_step(cast(Step, read_step(result, RAISING)), size)


def _read_flag(value: Any, name: str, outer: tuple[int, ...], sink: Sink) -> Any:
    """Reads a step's flag as a bool, or for a batch as an array with one for each lane."""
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
        fix = "Return True or False, and check the order of the values that step returns."
        sink.fault(SpaceError("dtype", name, expected, show(value), fix))
    else:
        flags = array.astype(bool).reshape(outer)
        if not outer:
            sink.warning(SpaceError("dtype", name, expected, show(value), f"Return bool({name})."))
    return flags if outer else bool(flags)


def is_pair(result: Any, codec: Codec | None, outer: tuple[int, ...] = ()) -> bool:
    """Tells whether a reset's result is (observation, info), and not a Tuple observation."""
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        return False
    info = result[1]
    is_lane_infos = outer and isinstance(info, (tuple, list)) and info and isinstance(info[0], dict)
    if not (type(info) is dict or info is None or isinstance(info, Mapping) or is_lane_infos):
        return False
    if not (codec and codec.may_be_pair(outer) and codec.fits(result, outer)):
        return True
    return codec.fits(result[0], outer)  # a custom space's encoder may take anything


def read_reset(result: Any, codec: Codec | None, outer: tuple[int, ...] = ()) -> tuple[Any, Any]:
    """Reads a reset's result as the observation, and the info or None."""
    return (result[0], result[1]) if is_pair(result, codec, outer) else (result, None)


DISCOUNT_KEY = "discount"
HAS_DISCOUNT = "discount_in_info"  # in the metadata
_FINAL_KEYS = ("final_obs", "final_observation", "terminal_obs", "terminal_observation")


def lane_info(infos: Any, lane: int, size: int) -> dict[Any, Any]:
    """Takes one lane's info out of a batch's."""
    if not isinstance(infos, Mapping):
        info = infos[lane] if nest.is_sequence(infos) and len(infos) == size else None
        return dict(info) if isinstance(info, Mapping) else {}
    info = {}
    for key, column in infos.items():
        present = infos.get(f"_{key}")
        is_marker = isinstance(key, str) and key.startswith("_") and key[1:] in infos
        if is_marker or (present is not None and not present[lane]):
            continue
        if isinstance(column, Mapping):
            info[key] = lane_info(column, lane, size)
        else:
            info[key] = column[lane] if nest.is_sequence(column) and len(column) == size else column
    return info


def read_discount(info: object) -> float:
    """Reads the discount in an info, which is 1 where there is none, as after a reset."""
    value: Any = info.get(DISCOUNT_KEY, 1.0) if isinstance(info, Mapping) else 1.0
    if np.ndim(value) or not isinstance(value, (Real, np.ndarray)) or not 0 <= float(value) <= 1:
        fix = "Give one discount a step, inside that range."
        raise SpaceError("bounds", DISCOUNT_KEY, "a number from 0 to 1", show(value), fix)
    return float(value)


def final_key(info: object) -> str | None:
    """Finds the key under which an info has the observation that a reset inside `step` replaced."""
    keys = _FINAL_KEYS if isinstance(info, Mapping) else ()
    return next((key for key in keys if cast(Mapping[str, Any], info).get(key) is not None), None)


def final_observation(info: Mapping[Any, Any]) -> Any:
    """Gives the observation that a reset inside `step` replaced, or None if the info has none."""
    return info[key] if (key := final_key(info)) else None


def final_info(info: Any) -> Any:
    """Gives the info of an episode's last step, which an env that resets itself keeps apart."""
    inner = info.get("final_info", info.get("terminal_info")) if isinstance(info, Mapping) else None
    if not isinstance(inner, Mapping):
        return info
    own = final_info(inner)  # a lane may have reset itself before its vector env did
    return inner if own is inner else {**inner, **own}


def merge_infos(infos: Sequence[Any]) -> dict[Any, Any]:
    """Joins the lanes' infos into a dict of columns, keeping every key and value."""
    found: dict[Any, dict[int, Any]] = {}
    for lane, info in enumerate(infos):
        for key, value in info.items() if isinstance(info, Mapping) else ():
            found.setdefault(key, {})[lane] = value
    merged: dict[Any, Any] = {}
    for key, values in found.items():
        merged[key] = _column(values, len(infos))
        if f"_{key}" not in found:
            merged[f"_{key}"] = np.zeros(len(infos), bool)
            merged[f"_{key}"][list(values)] = True
    return merged


def _column(values: dict[int, Any], size: int) -> Any:
    if all(isinstance(value, Mapping) for value in values.values()):
        return merge_infos([values.get(lane) for lane in range(size)])
    if all(isinstance(v, (Number, np.bool_)) or type(v) is np.ndarray for v in values.values()):
        arrays = [np.asarray(value) for value in values.values()]
        if len({a.shape for a in arrays}) == 1 and all(a.dtype.kind in "biufc" for a in arrays):
            stacked = np.array(arrays)
            # A float column would round the large integers of some lanes.
            pairs = zip(arrays, stacked, strict=True)
            if all(a.dtype.kind not in "iu" or a.tolist() == row.tolist() for a, row in pairs):
                column = np.zeros((size, *stacked.shape[1:]), stacked.dtype)
                column[list(values)] = stacked
                return column
    column = np.full(size, None, object)
    for lane, value in values.items():
        column[lane] = value
    return column
