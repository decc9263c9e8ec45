"""Casts that notice when they change a value."""

from __future__ import annotations

from functools import cache
from numbers import Integral, Real
from typing import Any

import numpy as np

from .errors import SpaceError, at_index, first_index, show
from .leaf import largest_float, native

EXACT_IN_FLOAT32 = 2**24  # a float32 holds every integer up to this size
# Up to these sizes, the shortcuts below beat NumPy's fixed cost per call.
_FEW = 32
_SOME = 4096
_FIX = "Give values that this dtype holds, or declare a dtype that holds them."
_PLAIN = frozenset({float, int, bool, np.float32, np.float64, np.int64, np.ndarray})


def as_numbers(value: object, path: str, target: np.dtype[Any] | None = None) -> np.ndarray:
    """Reads a value as an array of real numbers in their own dtype, which may share its memory.

    `target` is the dtype that it will be cast to. It must hold the integers in a list of floats,
    which the cast could not tell from the floats.
    """
    if type(value) is np.ndarray and value.dtype.kind in "fiub" and value.dtype.isnative:
        return value
    if _has_masked_element(value):
        fix = "A masked element has no value: choose one with np.ma.filled(value, ...)."
        raise SpaceError("dtype", path, "numbers", "a masked element", fix)
    try:
        array = np.asarray(value)
    except Exception as error:
        if isinstance(value, (tuple, list)) and isinstance(error, ValueError):
            fix = "Give every row the same length, padding the short ones."
            found = f"{show(value)} that makes no array"
            raise SpaceError("shape", path, "a rectangular array", found, fix) from error
        found = f"{show(value)} whose conversion raised {error!r}"
        raise SpaceError("dtype", path, "numbers", found, "Return a NumPy array.") from error
    # NumPy makes floats of integers that share no dtype, or that stand beside a float.
    if array.dtype.kind == "f" and isinstance(value, (tuple, list)) and _is_large(array).any():
        items = np.array(value, object)
        if _is_large(array, 2**53).any():
            array = items
        elif target is not None:
            is_whole = np.vectorize(lambda item: isinstance(item, Integral))(items)
            exact_cast(np.where(is_whole, array, 0).astype(np.int64), target, path)
    if array.dtype.kind in "fiub" or array.dtype.name == "bfloat16":
        return array.astype(native(array.dtype), copy=False)
    if array.dtype.kind == "O":
        odd = [item for item in array.flat if not isinstance(item, (Real, np.bool_))]
        if not odd:
            try:
                return _from_objects(array, path)
            except OverflowError:
                found = "an integer too large for any dtype"
                raise SpaceError("dtype", path, "numbers", found, "Scale it down.") from None
        if odd[0] is None or isinstance(odd[0], dict):
            fix = "Give a value of the declared space every time, on the last step too."
            raise SpaceError("structure", path, "numbers", show(odd[0]), fix)
    fix = "Turn it into numbers, or declare a space that holds such values."
    raise SpaceError("dtype", path, "numbers", show(value), fix)


def _has_masked_element(value: object) -> bool:
    if isinstance(value, (tuple, list)):
        return not _PLAIN.issuperset(map(type, value)) and any(map(_has_masked_element, value))
    return isinstance(value, np.ndarray) and bool(np.ma.is_masked(value))


def _is_large(array: np.ndarray, limit: int = EXACT_IN_FLOAT32) -> np.ndarray:
    return np.asarray(np.abs(array.astype(np.float64)) >= limit)


def _from_objects(array: np.ndarray, path: str) -> np.ndarray:
    result = np.array(array.tolist())
    if result.dtype.kind in "iub":
        return result
    floats = array.astype(np.float64)
    if _is_large(floats, 2**53).any() and np.isfinite(floats).all() and not (floats % 1).any():
        whole = [int(item) for item in array.flat]
        if min(whole) >= -(2**63) and max(whole) < 2 ** (63 if min(whole) < 0 else 64):
            return np.array(whole, np.int64 if min(whole) < 0 else np.uint64).reshape(array.shape)
    for item in array.flat:
        if isinstance(item, Integral) and int(item) != float(item):
            found = f"{item}, which would become {float(item):.0f}"
            fix = "Scale it down. To have it rounded, give a float."
            raise SpaceError("dtype", path, "numbers that one dtype holds", found, fix)
    return floats


def cast(array: np.ndarray, dtype: np.dtype[Any]) -> tuple[np.ndarray, Any]:
    """Copies an array into `dtype`, and marks the elements that the cast changed (None if none).

    Rounding a float to a narrower one is no change. Rounding an integer is, and so is an overflow.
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
    elif source.kind in "iu" and array.size <= _FEW and (not to_float or dtype.char in "fd"):
        result = array.astype(dtype, order="C")
        if result.tolist() == array.tolist():
            return result, None
    elif source.kind in "iu" and dtype.char in "fd" and _largest(array) <= EXACT_IN_FLOAT32:
        return array.astype(dtype, order="C"), None
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
        changed = np.isinf(result) & np.isfinite(array) if to_float else result != array
        if not to_float and source.kind == "f" and dtype.itemsize == 8:
            changed |= array.astype(np.float64) >= float(np.iinfo(dtype).max)  # it may saturate
        if to_float and source.kind in "iu":
            # A float at the end of the integer's range cannot be cast back, and may saturate.
            is_past = result.astype(np.float64) >= float(np.iinfo(source).max + 1)
            changed |= is_past | (result.astype(source) != array)
    return result, changed if changed.any() else None


def exact_cast(array: np.ndarray, dtype: np.dtype[Any], path: str, fix: str = _FIX) -> np.ndarray:
    """Copies an array into `dtype`, and raises a SpaceError if that would change a value."""
    result, changed = cast(array, dtype)
    if changed is not None:
        index = first_index(changed)
        expected = f"{'a whole number' if dtype.kind in 'iub' else 'a number'} that fits {dtype}"
        found = f"{array[index]!s}{at_index(index)}, which would become {result[index].item()}"
        raise SpaceError("dtype", path, expected, found, fix)
    return result


def _largest(integers: np.ndarray) -> int:
    return max(-int(integers.min()), int(integers.max()))


@cache
def _is_safe(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    if source.kind in "iu" and target.kind in "fV":  # NumPy takes int64 to float64 for safe
        return target.kind == "f" and source.itemsize < target.itemsize
    return np.can_cast(source, target)


@cache
def _squared_limit(dtype: np.dtype[Any]) -> float:
    return largest_float(dtype) ** 2
