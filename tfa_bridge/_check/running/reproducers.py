"""The few lines of Python that replay a finding."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..report.model import Reproducer

Episode = tuple[int, list[Any]]  # a seed, and actions in the env's own form
# How a comparison is shown: on two new envs, twice on one, or alone and beside a second.
Comparison = Literal["new", "same", "beside"]


@dataclass(frozen=True)
class ReplayTemplate:
    """The source lines that make, reset and step one env, from which reproducers are written."""

    imports: tuple[str, ...]
    make: str  # an expression that makes the env
    reset: tuple[str, ...] = ("result = env.reset(seed={seed})",)
    step: tuple[str, ...] = ("result = env.step(action)",)

    def replay(self, episode: Episode, earlier: Sequence[Episode] = ()) -> Reproducer:
        lines = [f"env = {self.make}"]
        if earlier:
            pairs = ", ".join(f"({seed}, {_action_list(actions)})" for seed, actions in earlier)
            lines += [f"for seed, actions in [{pairs}]:", *_indent(self._play("seed", "actions"))]
        lines += [*self._episode(episode), "print(result)"]
        return Reproducer(episode[0], episode[1], self._program(lines), list(earlier))

    def compare(self, episode: Episode, how: Comparison) -> Reproducer:
        make, show = f"env = {self.make}", "print(result)  # the two should be equal"
        if how == "new":
            lines = ["for run in range(2):", *_indent([make, *self._episode(episode), show])]
        elif how == "same":
            lines = [make, "for run in range(2):", *_indent([*self._episode(episode), show])]
        else:
            other_reset = [_on_other(line).format(seed=episode[0] + 1) for line in self.reset]
            other_step = list(map(_on_other, self.step))
            body = [
                make,
                *self._play(episode[0], None),
                "if disturbed:",
                *_indent([f"other = {self.make}", *other_reset]),
                f"for action in {_action_list(episode[1])}:",
                *_indent(["if disturbed:", *_indent(other_step), *self.step]),
                show,
            ]
            lines = ["for disturbed in (False, True):", *_indent(body)]
        return Reproducer(episode[0], episode[1], self._program(lines))

    def _episode(self, episode: Episode) -> list[str]:
        seed, actions = episode
        return self._play(seed, _action_list(actions) if actions else None)

    def _play(self, seed: Any, actions: str | None) -> list[str]:
        lines = [line.format(seed=seed) for line in self.reset]
        return [*lines, f"for action in {actions}:", *_indent(self.step)] if actions else lines

    def _program(self, lines: list[str]) -> str:
        body = "\n".join(lines)
        needs = {
            "random.seed": "import random",
            "np.": "import numpy as np",
            "GraphInstance(": "from gymnasium.spaces import GraphInstance",
        }
        imports = [line for name, line in needs.items() if name in body]
        return "\n".join([*imports, *self.imports, body])


def _on_other(line: str) -> str:
    return line.replace("result = ", "").replace("env.", "other.")


def _indent(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _action_list(actions: Sequence[Any]) -> str:
    """A list expression, with long runs of one action written as `[a] * n`."""
    terms: list[str] = []
    loose: list[str] = []
    for text, run in itertools.groupby(map(literal, actions)):
        count = len(list(run))
        if count < 5:
            loose += [text] * count
            continue
        terms += [f"[{', '.join(loose)}]"] * bool(loose) + [f"[{text}] * {count}"]
        loose = []
    if loose or not terms:
        terms.append(f"[{', '.join(loose)}]")
    return " + ".join(terms)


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
