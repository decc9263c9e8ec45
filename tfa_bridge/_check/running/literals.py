"""Values as Python source."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

_WIDTH = 80


def indent(lines: Iterable[str]) -> list[str]:
    return [f"    {part}" for line in lines for part in line.split("\n")]


def action_list(actions: Sequence[Any], plain_scalars: bool) -> str:
    """A list expression over as many lines as it needs, with a long run as `*[a] * n`."""

    def spell(action: Any) -> str:
        is_scalar = isinstance(action, np.ndarray) and not action.ndim
        return literal(action.item() if plain_scalars and is_scalar else action)

    items: list[str] = []
    for text, run in itertools.groupby(map(spell, actions)):
        count = len(list(run))
        if count == len(actions) >= 5:
            return f"[{text}] * {count}"
        items += [text] * count if count < 5 else [f"*[{text}] * {count}"]
    if len(one_line := f"[{', '.join(items)}]") <= _WIDTH - 10:
        return one_line
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > _WIDTH:
            lines.append("")
        lines[-1] += f"{item}, "
    return "\n".join(["[", *indent(map(str.rstrip, lines)), "]"])


def literal(value: Any) -> str:
    """An expression that gives `value` back."""
    if isinstance(value, np.ndarray):
        # A float32's shortest digits give the same float32 back.
        short = value.dtype.kind == "f" and value.dtype.itemsize < 8
        items = value.astype(str).astype(float).tolist() if short else value.tolist()
        dtype = "bool" if value.dtype == bool else f"np.{value.dtype}"
        if not value.size:
            return f"np.zeros({value.shape}, {dtype})"
        return f"np.array({literal(items)}, {dtype})"
    if isinstance(value, np.generic):
        return literal(value.item())
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (tuple, list)):
        items = ", ".join(map(literal, value))
        if hasattr(value, "_fields"):
            return f"{type(value).__name__}({items})"
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return repr(value)
