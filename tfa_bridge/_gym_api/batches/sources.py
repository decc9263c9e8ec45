"""Vector envs of every convention, behind one set of calls. Episode ends are left as they come."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np

from ..._sources import rendering
from ..._sources.infos import lane_info
from ..._sources.layers import find_attribute, inherits, innermost, layers, takes
from ..._spaces import nest
from ..._spaces.codec import Codec
from ..._spaces.errors import SpaceError, show, warn
from ..calls import TRUNCATED_KEY, Step, split_reset, wrong_step_result
from .base import stack_frames

FINAL_OBSERVATION_KEYS = ("final_obs", "final_observation", "terminal_observation")
_BOOL = np.dtype(bool)


class Autoreset(Enum):
    NEXT_STEP = "nextstep"
    SAME_STEP = "samestep"
    DISABLED = "disabled"


def space_prefix(env: Any) -> str:
    """What comes before `observation_space` in the name of one lane's space."""
    return "single_" if hasattr(env, "single_observation_space") else ""


def has_inherited_seed_method(env: Any) -> bool:
    """True up to gym 0.25; in 0.26 the vector envs keep a `seed` that only raises."""
    return any(cls.__module__ == "gym.core" and "seed" in vars(cls) for cls in type(env).__mro__)


def open_source(env: Any, observations: Codec, actions: Codec) -> VectorSource:
    if hasattr(innermost(env), "all_env_ids"):
        return _EnvPool(env, observations, actions)
    return (VectorSource if space_prefix(env) else _VecEnv)(env, observations, actions)


class VectorSource:
    """Gymnasium's vector envs, and Gym's."""

    is_seedable = True
    is_mode_guessed = False

    def __init__(self, env: Any, observations: Codec, actions: Codec) -> None:
        self.env = env
        self.base = innermost(env)
        self.name = type(self.base).__name__
        self.size = int(env.num_envs if hasattr(env, "num_envs") else len(env))
        self._observations = observations
        self._actions = actions
        if getattr(self.base, "is_async", False) or (
            hasattr(self.base, "recv") and getattr(self.base, "batch_size", self.size) != self.size
        ):
            raise ValueError(
                f"{self.name} is asynchronous: each step answers for whichever lanes are ready, so "
                "a row of the batch is not one env. Make it with batch_size equal to num_envs."
            )
        self.autoreset = self._find_autoreset()
        self.resets_one_lane = self._can_reset_one_lane()
        is_unshared = getattr(self.base, "shared_memory", None) is False
        self._keeps_resets_pending = is_unshared and self.autoreset is Autoreset.NEXT_STEP
        self._has_step = hasattr(env, "step")
        self._wants_action_list = self._takes_a_list()

    def reset(self, seeds: list[int] | None = None, options: Any = None) -> tuple[Any, Any]:
        keywords = self._reset_keywords(seeds)
        if options is not None:
            keywords["options"] = copy.copy(options)
        self._drop_pending_resets(np.ones(self.size, bool))
        return split_reset(self.env.reset(**keywords), self._observations, (self.size,))

    def reset_lanes(self, lanes: np.ndarray, options: Any = None) -> tuple[Any, Any]:
        """The result has a row for every lane, or only for `lanes`: see `rows`."""
        self._drop_pending_resets(lanes)
        result = self.env.reset(options={**(options or {}), "reset_mask": lanes.copy()})
        return result[0], result[1]

    def rows(self, observations: Any) -> int:
        return self._observations.batch_size(observations)

    def decode(self, actions: Any) -> Any:
        if self._wants_action_list:
            return self._actions.decode_each(actions, self.size)
        return self._actions.decode_batch(actions, self.size)

    def call_step(self, actions: Any) -> Any:
        if not self._has_step:
            self.env.step_async(actions)
            return self.env.step_wait()
        result = self.env.step(actions)
        if self._keeps_resets_pending:
            _PENDING_RESETS[self.base] = np.logical_or(result[2], result[3])
        return result

    def five_values(self, result: Any) -> Step:
        if not isinstance(result, (tuple, list)) or len(result) not in (4, 5):
            raise wrong_step_result(result)
        if len(result) == 5:
            terminated = self._flags(result[2], "terminated")
            return result[0], result[1], terminated, self._flags(result[3], "truncated"), result[4]
        observations, rewards, dones, infos = result
        dones, timed_out = self._flags(dones, "done"), np.zeros(self.size, bool)
        for lane in np.flatnonzero(dones).tolist():
            timed_out[lane] = bool(lane_info(infos, lane, self.size).get(TRUNCATED_KEY))
        return observations, rewards, dones & ~timed_out, timed_out, infos

    def render(self, mode: str, keywords: Mapping[str, Any] | None) -> Any:
        wrapped = len(list(layers(self.env))) > 1 and self.env.render_mode == mode
        if not wrapped and isinstance(getattr(self.base, "envs", None), (list, tuple)):
            return stack_frames([rendering.render(env, mode, keywords) for env in self.base.envs])
        if inherits(self.base, "gym", "AsyncVectorEnv"):
            return stack_frames(self.base.call("render", mode, **(keywords or {})))
        frames = rendering.render(self.env, mode, keywords)
        if isinstance(frames, (tuple, list)):
            frames = stack_frames(frames)
        if frames is None and mode != "human":
            raise RuntimeError(f"render: {self.name} gave no frames. Make its envs with {mode=}.")
        return frames

    def _find_autoreset(self) -> Autoreset:
        # Through Gymnasium 1.3 the metadata is shared by the class, so the attribute comes first.
        mode = getattr(self.base, "autoreset_mode", None)
        metadata = getattr(self.env, "metadata", None)
        if mode is None and isinstance(metadata, Mapping):
            mode = metadata.get("autoreset_mode")
        if mode is None or inherits(self.base, "gym", "Env"):
            # Until Gymnasium 1.0, a vector env was a kind of Env.
            is_old = any(inherits(self.base, library, "Env") for library in ("gym", "gymnasium"))
            is_vec_env = hasattr(self.base, "step_wait") and not inherits(
                self.base, "gymnasium", "VectorEnv"
            )
            self.is_mode_guessed = not (is_old or is_vec_env)
            return Autoreset.NEXT_STEP if self.is_mode_guessed else Autoreset.SAME_STEP
        try:
            return Autoreset(str(getattr(mode, "value", mode)).lower().replace("_", ""))
        except ValueError:
            cure = "Declare a gymnasium.vector.AutoresetMode."
            raise SpaceError("space", "autoreset_mode", "a known mode", show(mode), cure) from None

    def _can_reset_one_lane(self) -> bool:
        if self.autoreset is Autoreset.DISABLED:
            return True  # the mode promises it
        # Nothing declares it, and an env that ignores the mask resets every lane in silence.
        # So it counts only where the env's own code names the option.
        methods = [m for cls in type(self.base).__mro__ for m in vars(cls).values()]
        constants = (getattr(getattr(m, "__code__", None), "co_consts", ()) for m in methods)
        return any("reset_mask" in found for found in constants)

    def _takes_a_list(self) -> bool:
        """Before gym 0.22, the batched action space was a Tuple with one space for each lane."""
        lanes = getattr(getattr(self.env, "action_space", None), "spaces", None)
        single = self.env.single_action_space
        is_nested = not hasattr(self._actions, "leaf")
        return is_nested and isinstance(lanes, tuple) and list(lanes) == [single] * self.size

    def _reset_keywords(self, seeds: list[int] | None) -> dict[str, Any]:
        if seeds is None:
            return {}
        seed = seeds[0] if seeds == list(range(seeds[0], seeds[0] + self.size)) else seeds
        if has_inherited_seed_method(self.base):
            self.env.seed(seed)  # gym 0.23's lanes may be envs whose reset takes no seed
            return {}
        if takes(self.env, "reset", "seed"):
            return {"seed": seed}
        self._seed_by_method(seed)
        return {}

    def _seed_by_method(self, seed: Any) -> None:
        if callable(getattr(self.env, "seed", None)):
            self.env.seed(seed)
        else:
            warn(f"seed: {self.name} cannot be seeded. Give it a seed(n) method.")

    def _drop_pending_resets(self, lanes: np.ndarray) -> None:
        """Without shared memory, AsyncVectorEnv resets a finished lane again after `reset`."""
        pending = _PENDING_RESETS.get(self.base) if hasattr(self.base, "parent_pipes") else None
        for lane in () if pending is None else np.flatnonzero(pending & lanes):
            self.base.parent_pipes[lane].send(("step", None))
            self.base.parent_pipes[lane].recv()
        if pending is not None:
            pending &= ~lanes

    def _flags(self, value: Any, name: str) -> np.ndarray:
        flags = np.asarray(value)
        if flags.dtype is _BOOL and flags.shape == (self.size,):
            return flags
        if (
            flags.size != self.size
            or flags.dtype.kind not in "biuf"
            or (flags != (flags != 0)).any()
        ):
            cure = "Return one boolean for each lane."
            raise SpaceError("dtype", name, f"{self.size} booleans", show(value), cure)
        return flags.astype(bool).reshape(self.size)


# Kept by env and not by source, since the same env may be checked first and wrapped later.
_PENDING_RESETS: weakref.WeakKeyDictionary[Any, np.ndarray] = weakref.WeakKeyDictionary()


class _VecEnv(VectorSource):
    """The convention of baselines and Stable-Baselines3."""

    def __init__(self, env: Any, observations: Codec, actions: Codec) -> None:
        super().__init__(env, observations, actions)
        self.is_seedable = callable(getattr(env, "seed", None))

    def reset(self, seeds: list[int] | None = None, options: Any = None) -> tuple[Any, Any]:
        if options is not None and hasattr(self.env, "set_options"):
            self.env.set_options(copy.copy(options))
            options = None
        observations, infos = super().reset(seeds, options)
        return observations, find_attribute(
            self.env, "reset_infos", None
        ) if infos is None else infos

    def render(self, mode: str, keywords: Mapping[str, Any] | None) -> Any:
        if mode == "rgb_array" and hasattr(self.env, "get_images"):
            try:
                if (frames := stack_frames(self.env.get_images())) is not None:
                    return frames
            except NotImplementedError:
                pass
        return rendering.render(self.env, mode, keywords)

    def _find_autoreset(self) -> Autoreset:
        return Autoreset.SAME_STEP

    def _can_reset_one_lane(self) -> bool:
        return False

    def _takes_a_list(self) -> bool:
        return not hasattr(self._actions, "leaf")  # they index the actions by lane

    def _reset_keywords(self, seeds: list[int] | None) -> dict[str, Any]:
        if seeds is not None:
            if seeds != list(range(seeds[0], seeds[0] + self.size)):
                raise ValueError(f"seed: {self.name} takes one seed, not a list. Pass one number.")
            self._seed_by_method(seeds[0])
        return {}


class _EnvPool(VectorSource):
    is_seedable = False

    def __init__(self, env: Any, observations: Codec, actions: Codec) -> None:
        super().__init__(env, observations, actions)
        if self.base.config.get("max_num_players", 1) != 1:
            raise ValueError(
                f"{self.name} has several players in an env, so its rows are not lanes. "
                "Make it with max_num_players=1."
            )

    def reset_lanes(self, lanes: np.ndarray, options: Any = None) -> tuple[Any, Any]:
        ids = np.flatnonzero(lanes).astype(np.int32)
        return split_reset(self.env.reset(ids), self._observations, (len(ids),))

    def render(self, mode: str, keywords: Mapping[str, Any] | None) -> Any:
        return self.base.render(env_ids=self.base.all_env_ids, **(keywords or {}))

    def _find_autoreset(self) -> Autoreset:
        return Autoreset.NEXT_STEP

    def _can_reset_one_lane(self) -> bool:
        return self.env is self.base  # wrappers do not pass lane ids on

    def _takes_a_list(self) -> bool:
        return False

    def _reset_keywords(self, seeds: list[int] | None) -> dict[str, Any]:
        if seeds is not None:
            warn("seed: EnvPool takes its seed when it is made. Pass seed= to envpool.make.")
        return {}


def final_observation(info: Mapping[Any, Any]) -> Any:
    """The observation that a SAME_STEP reset replaced, from one lane's info; None if it is lost."""
    return next((info[key] for key in FINAL_OBSERVATION_KEYS if info.get(key) is not None), None)


def copy_rows(structure: Any, target: Any, lanes: Any, source: Any, rows: Any) -> None:
    pairs = zip(
        nest.flatten(structure, target, ""), nest.flatten(structure, source, ""), strict=True
    )
    for into, taken in pairs:
        into[lanes] = taken[rows]
