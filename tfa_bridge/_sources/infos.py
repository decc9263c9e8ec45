"""Infos of a batch: a list with a dict for each lane, or Gymnasium's dict of columns.

In a dict of columns, `"_key"` marks the lanes that have `"key"`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Number, Real
from typing import Any

import numpy as np

from .._spaces import nest
from .._spaces.errors import SpaceError, show
from .layers import layers

DISCOUNT_KEY = "discount"
HAS_DISCOUNT = "discount_in_info"  # in the metadata
_FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")


def lane_info(infos: Any, lane: int, size: int) -> dict[Any, Any]:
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


def declares_discount(env: object) -> bool:
    """Whether each step's info has that step's own discount, as after `to_gymnasium`."""
    found = (getattr(layer, "metadata", None) for layer in layers(env))
    return any(isinstance(metadata, Mapping) and metadata.get(HAS_DISCOUNT) for metadata in found)


def read_discount(info: object) -> float:
    """1 for an info with none, as that of a reset."""
    value: Any = info.get(DISCOUNT_KEY, 1.0) if isinstance(info, Mapping) else 1.0
    if np.ndim(value) or not isinstance(value, (Real, np.ndarray)) or not 0 <= float(value) <= 1:
        cure = "Give one discount a step, inside that range."
        raise SpaceError("bounds", DISCOUNT_KEY, "a number from 0 to 1", show(value), cure)
    return float(value)


def final_observation(info: Mapping[Any, Any]) -> Any:
    """The observation that a SAME_STEP reset replaced, from one lane's info; None if it is lost."""
    return next((info[key] for key in _FINAL_KEYS if info.get(key) is not None), None)


def merge_infos(infos: Sequence[Any]) -> dict[Any, Any]:
    """A dict of columns that keeps every key of every lane, and changes no value."""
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
