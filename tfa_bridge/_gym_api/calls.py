"""`reset`, `step` and seeding of one env, whichever Gym it was written for."""

from __future__ import annotations

import copy
import operator
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._sources.layers import inherits, innermost, layers, takes
from .._spaces.codec import Codec
from .._spaces.errors import SpaceError, show, warn

TRUNCATED_KEY = "TimeLimit.truncated"

# What a call did to a lane. The first three are also TF-Agents' step types.
FIRST, MID, TRUNCATED, TERMINATED = range(4)

Step = tuple[Any, Any, Any, Any, Any]  # observation, reward, terminated, truncated, info


class Resets:
    """Resets an env, passing on the seed and the options in the way that it takes them."""

    def __init__(self, env: Any, codec: Codec, *, want_info: bool = False) -> None:
        self.env = env
        self.next_seed: int | None = None
        self._codec = codec
        self._options: Any = None
        self._already_told = False
        self._takes_seed = takes(env, "reset", "seed")
        self._names_seed = takes(env, "reset", "seed", named=True)
        self._asks_info = want_info and takes(env, "reset", "return_info", named=True)

    @property
    def is_seedable(self) -> bool:
        """Whether the env's author provided for seeding."""
        is_gymnasium = inherits(self.env, "gymnasium", "Env")  # where **kwargs must pass it on
        takes_seed = self._takes_seed if is_gymnasium else self._names_seed
        return takes_seed or _has_own_seed_method(self.env)

    def set_options(self, options: Any) -> None:
        if options is not None and not takes(self.env, "reset", "options"):
            raise TypeError(
                f"reset_options: {type(innermost(self.env)).__name__}.reset, or a wrapper's, takes "
                "no options. Give it the signature reset(self, *, seed=None, options=None)."
            )
        self._options = options

    def seed(self, seed: Any, *, between_episodes: bool) -> Any:
        self.next_seed = None if seed is None else whole_seed(seed)
        self._already_told = False
        if seed is None:
            return [None]
        if not self._takes_seed and self._seed_method() is None:
            warn(
                f"seed: {type(innermost(self.env)).__name__} cannot be seeded, so its episodes may "
                "not repeat. Give its reset a seed argument."
            )
        # Mid-episode an old-style seed() would disturb that episode, so it waits for the reset.
        told = self._tell() if between_episodes else None
        return [self.next_seed] if told is None else told

    def keywords(self, seed: int | None) -> dict[str, Any]:
        keywords: dict[str, Any] = {"return_info": True} if self._asks_info else {}
        if seed is not None and self._takes_seed:
            keywords["seed"] = seed
        if self._options is not None:
            keywords["options"] = copy.copy(self._options)
        return keywords

    def call(self) -> Any:
        """What the env's reset returns, as it is."""
        seed = self.next_seed
        if seed is not None:
            self._tell()
            self.next_seed = None
        return self.env.reset(**self.keywords(seed))

    def reset(self) -> tuple[Any, Any]:
        return split_reset(self.call(), self._codec)

    def uses_seed_method(self) -> bool:
        return self._seed_method() is not None

    def _tell(self) -> Any:
        method = None if self._already_told else self._seed_method()
        self._already_told = True
        if method is None:
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # gym 0.23 deprecates it
            return method(self.next_seed)

    def _seed_method(self) -> Any:
        if self._names_seed and (
            inherits(self.env, "gymnasium", "Env") or not _has_own_seed_method(self.env)
        ):
            return None
        methods = (getattr(layer, "seed", None) for layer in layers(self.env))
        return next(filter(callable, methods), None)


def whole_seed(seed: Any) -> int:
    try:
        if operator.index(seed) >= 0:
            return operator.index(seed)
    except TypeError:
        pass
    raise ValueError(f"seed: expected a whole number, 0 or more, found {show(seed)}.")


def _has_own_seed_method(env: Any) -> bool:
    methods = (getattr(layer, "seed", None) for layer in layers(env))
    return any(callable(m) and getattr(m, "__module__", "") != "gym.core" for m in methods)


def looks_like_pair(result: Any, codec: Codec, outer: tuple[int, ...] = ()) -> bool:
    """Whether a reset's result is (observation, info), and not a Tuple observation."""
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        return False
    info = result[1]
    is_lane_infos = outer and isinstance(info, (tuple, list)) and info and isinstance(info[0], dict)
    if not (info is None or isinstance(info, Mapping) or is_lane_infos):
        return False
    if not (codec.may_be_pair(outer) and codec.fits(result, outer)):
        return True
    return codec.fits(result[0], outer)  # a custom space's encoder may take anything


def split_reset(result: Any, codec: Codec, outer: tuple[int, ...] = ()) -> tuple[Any, Any]:
    return (result[0], result[1]) if looks_like_pair(result, codec, outer) else (result, None)


def five_values(result: Any) -> Step:
    """A step's result in Gymnasium's form."""
    if isinstance(result, (tuple, list)):
        if len(result) == 5:
            return tuple(result)
        if len(result) == 4:
            observation, reward, done, info = result
            if done is False or not as_flag(done, "done"):
                return observation, reward, False, False, info
            timed_out = isinstance(info, Mapping) and bool(info.get(TRUNCATED_KEY))
            return observation, reward, not timed_out, timed_out, info
    raise wrong_step_result(result)


def wrong_step_result(result: Any) -> SpaceError:
    cure = "Return (observation, reward, terminated, truncated, info)."
    return SpaceError("structure", "step", "five values, or old Gym's four", show(result), cure)


def as_flag(value: Any, name: str) -> bool:
    if type(value) is bool or type(value) is np.bool_ or value is None:
        return bool(value)
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.size != 1 or array.dtype.kind not in "biuf" or array.item() not in (0, 1):
        cure = "Return True or False, and check the order of the values that step returns."
        raise SpaceError("dtype", name, "a boolean", show(value), cure)
    return bool(array.item())
