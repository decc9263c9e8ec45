"""Casts that notice when they change a value."""

from __future__ import annotations

from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from .errors import SpaceError, show
from .leaf import largest_float

# Up to these sizes, the shortcuts below beat NumPy's fixed cost per call.
_FEW = 32
_SOME = 4096


def as_numbers(value: Any, path: str) -> np.ndarray:
    """`value` as an array of real numbers in their own dtype. It may share memory with `value`."""
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return value
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        cure = "Give every row the same length, padding the short ones."
        found = f"{show(value)} that makes no array"
        raise SpaceError("shape", path, "a rectangular array", found, cure) from error
    if array.dtype.kind in "fiub" or array.dtype.name == "bfloat16":
        return array
    if array.dtype.kind == "O":
        odd = [item for item in array.flat if not isinstance(item, (Real, np.bool_))]
        if not odd:
            array = np.array(array.tolist())
            return array.astype(np.float64) if array.dtype.kind == "O" else array
        if odd[0] is None or isinstance(odd[0], dict):
            cure = "Give a value of the declared space every time, on the last step too."
            raise SpaceError("structure", path, "numbers", show(odd[0]), cure)
    cure = "Turn it into numbers, or declare a space that holds such values."
    raise SpaceError("dtype", path, "numbers", show(value), cure)


def cast(array: np.ndarray, dtype: np.dtype[Any]) -> tuple[np.ndarray, Any]:
    """A copy in `dtype`, and a mask of the elements that the cast spoilt (None if none).

    Rounding to a narrower float spoils nothing; overflowing it does.
    """
    source = array.dtype
    if source == dtype:
        return array.copy(), None
    if _is_safe(source, dtype):
        return array.astype(dtype, order="C"), None
    to_float = dtype.kind in "fV"
    if to_float and source.char == "d" and array.size <= _SOME:
        if np.vdot(array, array) < _squared_limit(dtype):
            return array.astype(dtype, order="C"), None
    elif not to_float and source.kind in "iu" and array.size <= _FEW:
        result = array.astype(dtype, order="C")
        if result.tolist() == array.tolist():
            return result, None
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
        spoilt = np.isinf(result) & np.isfinite(array) if to_float else result != array
    return result, spoilt if spoilt.any() else None


@cache
def _is_safe(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    return np.can_cast(source, target) or (source.kind in "iu" and target.char == "f")


@cache
def _squared_limit(dtype: np.dtype[Any]) -> float:
    return largest_float(dtype) ** 2
