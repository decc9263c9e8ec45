"""What the vector APIs share."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from ..._spaces import nest
from ..._spaces.codec import Codec
from .. import Autoreset, Source, UnfitEnvError, options_keyword, rendering
from ..layers import (
    find_attribute,
    inherits,
    inner_time_limits,
    innermost,
    layers,
    mask_by_method,
    shadowed,
    takes,
)
from ..results import FLAGS, final_observation, lane_info, read_reset

NO_LANE_RESET = "cannot reset one lane alone"


class VectorSource(Source):
    """A source with lanes. A subclass sets `abilities`, and overrides what its API changes."""

    is_async = False  # it is Gymnasium's AsyncVectorEnv
    resets_one_by_one = False  # by `reset_lane`, and not by `reset_lanes`
    skips_finals = False  # a wrapper was seen to change all observations but the final ones

    def __init__(self, env: Any) -> None:
        self.env = env
        self.base = innermost(env)
        self.is_bare = env is self.base  # no wrapper stands between us and the lanes
        self._may_skip_finals = not self.is_bare and hasattr(self.base, "step")
        self.size = int(env.num_envs if hasattr(env, "num_envs") else len(env))
        self.outer = (self.size,)
        lanes = getattr(self.base, "__dict__", {}).get("envs")
        # They run in this process, one for each lane.
        self.has_lane_envs = isinstance(lanes, (list, tuple)) and len(lanes) == self.size
        self.guards: Sequence[LaneGuard] = [LaneGuard()] * self.size
        if getattr(self.base, "is_async", False) or (
            hasattr(self.base, "recv") and getattr(self.base, "batch_size", self.size) != self.size
        ):
            raise UnfitEnvError(
                f"{self.name} is asynchronous: each step answers for whichever lanes are ready, so "
                "a row of the batch is not one env",
                "Make it with batch_size equal to num_envs.",
            )

    def space(self, name: str) -> Any:
        prefix = "single_" if hasattr(self.env, "single_observation_space") else ""
        return find_attribute(self.env, f"{prefix}{name}_space", None)

    def reset(self, seed: list[int] | None, options: object) -> Any:
        keywords = options_keyword(options)
        if seed is None:
            return self.env.reset(**keywords)
        return self.seeded_reset(seed[0] if is_consecutive(seed) else seed, keywords)

    def seeded_reset(self, seed: int | list[int], keywords: Mapping[str, object]) -> Any:
        """Resets with a seed, as an argument of `reset` if that takes one."""
        if takes(self.env, "reset", "seed"):
            return self.env.reset(seed=seed, **keywords)
        return self.seed_and_reset(seed, keywords)

    def seed_and_reset(self, seed: int | list[int], keywords: Mapping[str, object]) -> Any:
        """Resets with a seed in the old way, through the env's `seed` method."""
        self.env.seed(seed)
        return self.env.reset(**keywords)

    def step(self, action: Any) -> Any:
        with self.guarded_lanes():
            if self.abilities.autoreset is not Autoreset.SAME_STEP or not self._may_skip_finals:
                return self._step(action)
            name = "step_wait" if hasattr(self.base, "reset_infos") else "step"
            inner: list[Any] = []
            with shadowed(self.base, name, partial(_keep_endings, getattr(self.base, name), inner)):
                result = self._step(action)
        if inner:
            self._look_for_skipped_finals(inner[-1], result)
        return result

    def _step(self, action: Any) -> Any:
        if hasattr(self.env, "step"):
            return self.env.step(action)
        self.env.step_async(action)
        return self.env.step_wait()

    def _look_for_skipped_finals(self, inner: tuple[Any, list[Any]], result: Any) -> None:
        """Notes whether a wrapper changes the observations, but not the final ones in the info."""
        observations, finals = inner
        if not finals or are_equal(observations, result[0]):
            return
        self._may_skip_finals = False
        self.skips_finals = are_equal(finals, _final_observations(result))

    def guarded_lanes(self) -> AbstractContextManager[None]:
        """Sends the calls to each lane's env through its guard, for the block."""
        if not self.has_lane_envs:
            return nullcontext()
        return shadowed(self.base, "envs", [*map(_GuardedLane, self.base.envs, self.guards)])

    def check_casts(self, codec: Codec) -> None:
        """Has the lanes' observations checked before this env casts them to integers."""
        if self.is_bare and any(leaf.dtype.kind in "iu" for leaf in nest.leaves(codec.structure)):
            for guard in self.guards:
                guard.codec, guard.dtype = codec, self.space("observation").dtype

    def can_hold_lanes(self) -> bool:
        """Tells whether the lanes' envs are at hand, with nothing above that keeps state."""
        if not self.has_lane_envs or self.wrapper_obstacle():
            return False
        lane = self.base.envs[0]
        space = getattr(self.base, "single_observation_space", None)
        space = self.base.observation_space if space is None else space
        # Another shape shows that the vector env does more than to stack, such as keep frames.
        is_alike = getattr(lane, "observation_space", space).shape == space.shape
        return is_alike and hasattr(lane, "step") and hasattr(lane, "reset")

    def wrapper_obstacle(self) -> str | None:
        """Names a wrapper that a reset of one lane might lead astray, or gives None."""
        *wrappers, base = layers(self.env)
        held = getattr(base, "__dict__", {}).values()
        if any(inherits(x, "gymnasium", "VectorEnv") or hasattr(x, "step_wait") for x in held):
            wrappers.append(base)  # a wrapper in all but name
        names = (type(wrapper).__name__ for wrapper in wrappers if self._may_keep_state(wrapper))
        return next((f"{NO_LANE_RESET} under {name}, which may keep state" for name in names), None)

    def _may_keep_state(self, wrapper: Any) -> bool:
        return True

    def lane_reset_obstacle(self) -> str | None:
        """Says why one lane cannot be reset alone, or gives None if it can."""
        return self.wrapper_obstacle() or (None if self.resets_one_by_one else NO_LANE_RESET)

    def reset_lanes(self, lanes: np.ndarray, options: Any) -> Any:
        """Resets the marked lanes. The result has a row for every lane, or only for those."""
        raise NotImplementedError

    def reset_lane(self, lane: int, options: object) -> Any:
        """Resets one lane, and gives what its own env returned."""
        raise NotImplementedError

    def tell_worker(self, lane: int, command: str, data: object) -> Any:
        """Gives one worker of an AsyncVectorEnv a command. Its methods reach only all."""
        self.base.parent_pipes[lane].send((command, data))
        result, has_succeeded = self.base.parent_pipes[lane].recv()
        self.base._raise_if_errors([has_succeeded or i != lane for i in range(self.size)])
        return result

    def set_attr(self, name: str, values: Sequence[object]) -> None:
        """Sets an attribute of each lane's env, in another process."""
        raise AttributeError(
            f"{name}: the bridge cannot reach the envs inside {self.name} to set it. Set it "
            "where they are made, or use tfa_bridge.load_batch."
        )

    def require_seeds(self, seeds: list[int]) -> None:
        """Raises if `reset` could not use these seeds."""

    def reset_infos(self) -> Any:
        """Gives the infos of the latest resets, where the source keeps them apart."""
        return None

    def lane_masks(self, wanted: Sequence[bool] | None = None) -> Any:
        """Gives what each lane's `action_masks()` does, or None if the lanes have none.

        Where the lanes are at hand, only the `wanted` ones are asked.
        """
        if not self.has_lane_envs:
            return mask_by_method(self.base)
        lanes = enumerate(self.base.envs)
        masks = [mask_by_method(x) if wanted is None or wanted[i] else None for i, x in lanes]
        return None if all(mask is None for mask in masks) else masks

    def render(self, mode: str, keywords: Mapping[str, Any] | None) -> Any:
        is_drawn_by_wrapper = not self.is_bare and self.env.render_mode == mode
        if self.has_lane_envs and not is_drawn_by_wrapper:
            frames = [rendering.render(env, mode, keywords) for env in self.base.envs]
        else:
            frames = rendering.render(self.env, mode, keywords)
        frames = rendering.stack_frames(frames) if isinstance(frames, (tuple, list)) else frames
        if frames is None and mode != "human":
            raise RuntimeError(f"render: {self.name} gave no frames. Make its envs with {mode=}.")
        return frames

    def time_limits(self) -> list[int]:
        return inner_time_limits(self.base.envs[0]) if self.has_lane_envs else []


def is_consecutive(seeds: Sequence[int]) -> bool:
    """Tells whether the seeds are those that one number gives: n, n + 1 and so on."""
    return list(seeds) == list(range(seeds[0], seeds[0] + len(seeds)))


def _keep_endings(step: Callable[..., Any], kept: list[Any], *arguments: Any) -> Any:
    """Calls `step`, and adds copies of its observations to `kept` if an episode has ended."""
    result = step(*arguments)
    if np.any(result[FLAGS]):
        kept.append(copy.deepcopy((result[0], _final_observations(result))))
    return result


def _final_observations(result: Any) -> list[Any]:
    ended = np.any(result[FLAGS], axis=0)
    infos = (lane_info(result[-1], lane, len(ended)) for lane in np.flatnonzero(ended).tolist())
    return [final for final in map(final_observation, infos) if final is not None]


def are_equal(first: object, second: object) -> bool:
    """Tells whether two nests hold the same values."""
    ours, theirs = nest.leaves(first), nest.leaves(second)
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


class LaneGuard:
    """Makes a vector env's calls to a lane's env, and works round three faults of vector envs."""

    codec: Codec | None = None  # if set, it checks each observation that is not of `dtype`
    dtype: object = None

    def step(self, env: Any, *arguments: Any, **keywords: Any) -> Any:
        """Steps the env, and copies an episode's last observation and info.

        The vector env keeps the final observation without a copy, and then resets the lane.
        """
        result = env.step(*arguments, **keywords)
        if self.codec is not None:
            self._check(self.codec, result[0])
        if not any(result[FLAGS]):
            return result
        info = result[-1]
        if isinstance(info, dict):
            info = {k: copy.copy(v) if hasattr(v, "__array__") else v for k, v in info.items()}
        return copy.deepcopy(result[0]), *result[1:-1], info

    def reset(self, env: Any, *arguments: Any, **keywords: Any) -> Any:
        """Resets the env, with None for options that held nothing but the "reset_mask"."""
        if isinstance(keywords.get("options"), NoOptions):
            keywords["options"] = None
        result = env.reset(*arguments, **keywords)
        if self.codec is not None:
            self._check(self.codec, read_reset(result, self.codec)[0])
        return result

    def _check(self, codec: Codec, observation: Any) -> None:
        if type(observation) is not np.ndarray or observation.dtype != self.dtype:
            codec.encode(observation)


class _GuardedLane:
    """A proxy for a lane's env during one call."""

    def __init__(self, env: Any, guard: LaneGuard) -> None:
        vars(self).update(_lane=env, _guard=guard)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lane, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._lane, name, value)

    def step(self, *arguments: Any, **keywords: Any) -> Any:
        return self._guard.step(self._lane, *arguments, **keywords)

    def reset(self, *arguments: Any, **keywords: Any) -> Any:
        return self._guard.reset(self._lane, *arguments, **keywords)


class NoOptions(dict[str, Any]):
    """Carries only a reset mask. A lane gets None in its place, in a worker process too."""

    def __reduce__(self) -> tuple[Any, ...]:
        return (dict, (list(self.items()),)) if self else (type(None), ())
