"""What the vector APIs share."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from ..._spaces import nest
from ..._spaces.errors import warn
from .. import Autoreset, Source, UnfitEnvError, options_keyword, rendering
from ..layers import find_attribute, inner_time_limits, innermost, mask_by_method, shadowed, takes
from ..results import FLAGS, final_observation, lane_info


class VectorSource(Source):
    """A source with lanes. A subclass sets `abilities`, and overrides what its API changes."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.base = innermost(env)
        self.is_bare = env is self.base  # no wrapper stands between us and the lanes
        self._may_skip_finals = not self.is_bare and hasattr(self.base, "step")
        self.size = int(env.num_envs if hasattr(env, "num_envs") else len(env))
        self.outer = (self.size,)
        lanes = getattr(self.base, "__dict__", {}).get("envs")
        self.has_lane_envs = isinstance(lanes, (list, tuple))  # they run in this process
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
        if callable(getattr(self.env, "seed", None)):
            self.env.seed(seed)
        else:
            warn(f"seed: {self.name} cannot be seeded. Give it a seed(n) method.")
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
        """Warns if a wrapper changes the observations, but not the final ones in the info."""
        observations, finals = inner
        if not finals or are_equal(observations, result[0]):
            return
        self._may_skip_finals = False
        if are_equal(finals, _final_observations(result)):
            warn(
                f"{type(self.env).__name__}: it, or a wrapper under it, changes the observations "
                "but not the final observation in the info, so LAST shows a value that was not "
                "transformed. Transform that too, or wrap each lane instead."
            )

    def guarded_lanes(self) -> AbstractContextManager[None]:
        """Puts a `_GuardedLane` around each of the lanes' envs, for the block."""
        if not self.has_lane_envs:
            return nullcontext()
        return shadowed(self.base, "envs", [_GuardedLane(lane) for lane in self.base.envs])

    def lane_reset_obstacle(self) -> str | None:
        """Says why one lane cannot be reset alone, or gives None if it can."""
        return "cannot reset one lane alone"

    def reset_lanes(self, lanes: np.ndarray, options: Any) -> Any:
        """Resets the marked lanes. The result has a row for every lane, or only for those."""
        raise NotImplementedError

    def require_seeds(self, seeds: list[int]) -> None:
        """Raises if `reset` could not use these seeds."""

    def has_pending_resets(self) -> bool:
        """Tells whether the next step would reset a lane, even after a reset of its own."""
        return False

    def reset_infos(self) -> Any:
        """Gives the infos of the latest resets, where the source keeps them apart."""
        return None

    def lane_masks(self) -> Any:
        """Gives what each lane's `action_masks()` does, or None if the lanes have none."""
        if not self.has_lane_envs:
            return mask_by_method(self.base)
        masks = [mask_by_method(lane) for lane in self.base.envs]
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


class _GuardedLane:
    """A proxy for a lane's env during one call, which works round two faults of vector envs."""

    def __init__(self, env: Any) -> None:
        vars(self)["_lane"] = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lane, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._lane, name, value)

    def step(self, *arguments: Any, **keywords: Any) -> Any:
        """Steps the env, and copies an episode's last observation and info.

        The vector env keeps the final observation without a copy, and then resets the lane.
        """
        result = self._lane.step(*arguments, **keywords)
        if not any(result[FLAGS]):
            return result
        info = result[-1]
        if isinstance(info, dict):
            info = {k: copy.copy(v) if hasattr(v, "__array__") else v for k, v in info.items()}
        return copy.deepcopy(result[0]), *result[1:-1], info

    def reset(self, *arguments: Any, **keywords: Any) -> Any:
        """Resets the env, with None for options that held nothing but the "reset_mask"."""
        if isinstance(keywords.get("options"), NoOptions):
            keywords["options"] = None
        return self._lane.reset(*arguments, **keywords)


class NoOptions(dict[str, Any]):
    """Carries only a reset mask. A lane gets None in its place, in a worker process too."""

    def __reduce__(self) -> tuple[Any, ...]:
        return (dict, (list(self.items()),)) if self else (type(None), ())
