"""A run's learning curve as an SVG picture, for notebooks."""

import math
from collections.abc import Mapping

import numpy as np

_WIDTH, _HEIGHT, _LEFT, _TOP, _RIGHT, _BOTTOM = 560, 260, 64, 28, 530, 222
_LINES = (("return", "training", "#4c8dd6"), ("eval_return", "evaluation", "#e07b28"))


def learning_curve(history: Mapping[str, np.ndarray]) -> str:
    """Draws the returns against the steps, or gives nothing if no episode has ended."""
    values = np.concatenate([history[name] for name, *_ in _LINES])
    if not len(values := values[np.isfinite(values)]):
        return ""
    last, margin = history["steps"][-1], 0.5 * np.isclose(values.min(), values.max(), 1e-5, 0)
    levels = _round_ticks(values.min() - margin, values.max() + margin)
    low, high = levels[0], levels[-1]
    parts = [f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="gray"/>']
    for level, y in zip(levels, np.linspace(_BOTTOM, _TOP, len(levels)), strict=True):
        parts.append(f'<path d="M{_LEFT} {y:.0f}H{_RIGHT}" stroke="gray" opacity="0.25"/>')
        parts.append(_text(_LEFT - 6, y + 4, f"{level:,.7g}", "end"))
    for steps in _round_ticks(0, last):
        if steps <= last and steps.is_integer():
            x = _LEFT + steps / last * (_RIGHT - _LEFT)
            parts.append(_text(x, _BOTTOM + 16, f"{steps:,.0f}", "middle"))
    parts.append(_text((_LEFT + _RIGHT) / 2, _HEIGHT - 4, "env steps", "middle"))
    for place, (name, label, colour) in enumerate(_LINES):
        is_known = np.isfinite(history[name])
        xs = np.interp(history["steps"][is_known], (0, last), (_LEFT, _RIGHT))
        ys = np.interp(history[name][is_known], (low, high), (_BOTTOM, _TOP))
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        if points:
            stroke = f'stroke="{colour}" stroke-width="2"'
            parts.append(f'<polyline points="{points}" fill="none" {stroke}/>')
            parts.append(f'<circle cx="{xs[-1]:.1f}" cy="{ys[-1]:.1f}" r="3" fill="{colour}"/>')
            parts.append(_text(_LEFT + 130 * place, 16, f"{label} return", "start", colour))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" role="img" '
        f'aria-label="The learning curve" font-family="sans-serif" font-size="12">'
        f"{''.join(parts)}</svg>"
    )


def _round_ticks(low: float, high: float) -> list[float]:
    """Gives a few evenly spaced round numbers, from at most `low` to at least `high`."""
    least = (high - low) / 6
    unit = 10.0 ** math.floor(math.log10(least))
    gap = next(size * unit for size in (1, 2, 5, 10) if size * unit >= least)
    return [count * gap for count in range(math.floor(low / gap), math.ceil(high / gap) + 1)]


def _text(x: float, y: float, text: str, anchor: str, colour: str = "currentColor") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{text}</text>'
