"""The table of training settings, and each agent's defaults. No TensorFlow."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeAlias

from .._check.report.words import nearest
from .._spaces.errors import show

Settings: TypeAlias = dict[str, Any]

_REPLAY_BYTES = 2**31  # the most that a default replay buffer holds


class Kind(NamedTuple):
    """The values that a setting takes, and the plain type that they are kept in."""

    words: str
    fits: Callable[[Any], bool]
    convert: Callable[[Any], object]


def _number(words: str, low: float, high: float = math.inf, *, whole: bool = False) -> Kind:
    def fits(value: Any) -> bool:
        is_number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
        return is_number and low <= value <= high and not (whole and value % 1)

    return Kind(words, fits, int if whole else float)


COUNT = _number("a whole number, 1 or more", 1, whole=True)
COUNT_OR_ZERO = _number("a whole number, 0 or more", 0, whole=True)
_FRACTION = _number("a number from 0 to 1", 0, 1)
_POSITIVE = _number("a number above 0", math.ulp(0))
_NOT_NEGATIVE = _number("a number, 0 or more", 0)
_ANY_NUMBER = _number("a number", -math.inf)
_FLAG = Kind("True or False", lambda value: isinstance(value, bool), bool)
_SIZES = Kind(
    "a list of layer sizes, such as [64, 64]",
    lambda sizes: isinstance(sizes, (list, tuple, Integral)) and all(map(COUNT.fits, _list(sizes))),
    lambda sizes: [int(size) for size in _list(sizes)],
)


def _list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


KINDS = {
    "layers": _SIZES,
    "learning_rate": _POSITIVE,
    "gamma": _FRACTION,
    "batch_size": COUNT,
    "rollout": COUNT,
    "epochs": COUNT,
    "gae_lambda": _FRACTION,
    "clip": _POSITIVE,
    "entropy": _NOT_NEGATIVE,
    "max_gradient_norm": _POSITIVE,
    "train_every": _POSITIVE,
    "buffer_size": COUNT,
    "learning_starts": COUNT_OR_ZERO,
    "n_step": COUNT,
    "prioritized": _FLAG,
    "target_every": COUNT,
    "epsilon": _FRACTION,
    "exploration_steps": COUNT,
    "atoms": _number("a whole number, 2 or more", 2, whole=True),
    "min_return": _ANY_NUMBER,
    "max_return": _ANY_NUMBER,
    "tau": _FRACTION,
    "noise": _NOT_NEGATIVE,
    "log_every": COUNT,
    "eval_every": COUNT_OR_ZERO,
    "eval_episodes": COUNT,
    "eval_max_steps": COUNT,
    "checkpoint_every": COUNT,
    "xla": _FLAG,
}
# What a checkpoint is built on, and so cannot change when a run resumes.
FIXED = ("layers", "buffer_size", "n_step", "prioritized", "atoms", "min_return", "max_return")

_EVERY_AGENT = {"gamma": 0.99, "eval_episodes": 10, "eval_max_steps": 10_000, "xla": True}
_Q_LEARNING = {
    "layers": [128, 128],
    "learning_rate": 1e-3,
    "batch_size": 64,
    "train_every": 2.0,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "n_step": 3,
    "target_every": 250,
    "epsilon": 0.02,
    "max_gradient_norm": 10.0,
}
_CONTROL = {
    "layers": [256, 256],
    "learning_rate": 1e-3,
    "batch_size": 256,
    "train_every": 1.0,
    "buffer_size": 1_000_000,
    "learning_starts": 1000,
    "tau": 0.005,
    "xla": False,  # layers this wide run no faster under XLA, and take seconds to compile
}
_DEFAULTS: dict[str, Settings] = {
    "ppo": {
        "layers": [64, 64],
        "learning_rate": 1e-3,
        "batch_size": 256,
        "rollout": 256,
        "epochs": 10,
        "gae_lambda": 0.95,
        "clip": 0.2,
        "entropy": 0.01,
        "max_gradient_norm": 0.5,
    },
    "dqn": {**_Q_LEARNING, "prioritized": False},
    "c51": {**_Q_LEARNING, "atoms": 101, "min_return": -100.0, "max_return": 100.0},
    "sac": _CONTROL,
    "td3": {**_CONTROL, "noise": 0.1},
}
AGENTS = tuple(_DEFAULTS)
# XLA's convolutions are slower on a CPU than TensorFlow's own.
_WITH_IMAGES = {"learning_rate": 2.5e-4, "epochs": 4, "train_every": 4.0, "xla": False}
# A small network's update costs little more at twice the batch, which steadies a higher rate.
_DQN_WITHOUT_IMAGES = {"learning_rate": 2e-3, "batch_size": 128, "n_step": 5, "target_every": 100}


def defaults(agent: str, steps: int, has_images: bool = False, step_bytes: int = 1) -> Settings:
    """Gives an agent's settings for a run of `steps`, with observations of that kind and size."""
    chosen = {**_EVERY_AGENT, **_DEFAULTS[agent]}
    if agent == "dqn" and not has_images:
        chosen |= _DQN_WITHOUT_IMAGES
    for name, parts in (("log_every", 100), ("eval_every", 20), ("checkpoint_every", 10)):
        chosen[name] = max(steps // parts, 1000 if name != "log_every" else 100)
    if "epsilon" in chosen:
        chosen["exploration_steps"] = max(steps // 10, 1)
    if "buffer_size" in chosen:
        chosen["learning_starts"] = min(chosen["learning_starts"], steps // 2)
        chosen["buffer_size"] = min(chosen["buffer_size"], _REPLAY_BYTES // step_bytes)
    return chosen | {k: v for k, v in _WITH_IMAGES.items() if has_images and k in chosen}


def read_settings(given: object, agent: str | None = None) -> Settings:
    """Checks a user's settings against an agent's, or against those of all if it is None."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f"settings: expected a dict such as {{'gamma': 0.9}}, found {show(given)}.")
    known = sorted(KINDS if agent is None else defaults(agent, 1))
    for name in given:
        if name not in known:
            owners = [other for other in AGENTS if name in defaults(other, 1)]
            hint = f" It is for {', '.join(owners)}." if owners else nearest(str(name), known)
            raise ValueError(
                f"settings: {agent or 'train'} has no setting {name!r}.{hint} Its settings are "
                f"{', '.join(known)}."
            )
    return {name: read_value(f"settings: {name}", KINDS[name], given[name]) for name in given}


def read_value(place: str, kind: Kind, value: object) -> Any:
    """Gives a value in its plain type, or raises ValueError if it is not of this kind."""
    if not kind.fits(value):
        raise ValueError(f"{place}: expected {kind.words}, found {show(value)}.")
    return kind.convert(value)


def require_consistent(settings: Settings) -> None:
    """Refuses settings that are each right, but cannot hold together."""
    if settings.get("min_return", 0) >= settings.get("max_return", 1):
        raise ValueError(
            f"settings: expected min_return below max_return, found {settings['min_return']:g} "
            f"and {settings['max_return']:g}."
        )
