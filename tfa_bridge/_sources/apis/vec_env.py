"""The VecEnv of baselines and Stable-Baselines3."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from .. import Abilities, Autoreset, UnfitEnvError, options_keyword, rendering, reset_code
from ..layers import layers, takes
from .vector import VectorSource, is_consecutive


class VecEnvSource(VectorSource):
    """A VecEnv, whose `step` gives four values and resets the lanes that end."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._has_seed_method = callable(getattr(env, "seed", None))
        self.abilities = Abilities(
            "vec_env",
            takes_seed=self._has_seed_method or takes(env, "reset", "seed", named=True),
            takes_options=hasattr(env, "set_options") or takes(env, "reset", "options"),
            autoreset=Autoreset.SAME_STEP,
            promises_final_observation=False,
            may_overwrite_final_observation=not self.has_lane_envs,
            takes_action_list=True,  # they index the actions by lane
        )

    @staticmethod
    def accepts(env: object) -> bool:
        names = ("num_envs", "step_async", "step_wait")
        return all(hasattr(env, n) for n in names) and not hasattr(env, "single_observation_space")

    def require_seeds(self, seeds: list[int]) -> None:
        if self._has_seed_method and not is_consecutive(seeds):
            raise ValueError(f"seed: {self.name} takes one seed, not a list. Pass one number.")

    def reset(self, seed: list[int] | None, options: object) -> Any:
        if options is not None and hasattr(self.env, "set_options"):
            self.env.set_options(copy.copy(options))
            options = None
        return super().reset(seed, options)

    def seeded_reset(self, seed: int | list[int], keywords: Mapping[str, object]) -> Any:
        reset = self.seed_and_reset if self._has_seed_method else super().seeded_reset
        return reset(seed, keywords)

    @cached_property
    def resets_one_by_one(self) -> bool:  # type: ignore[override]  # it costs a call, so it waits
        if not takes(self.env, "env_method", "indices", named=True):
            return False
        with suppress(NotImplementedError):
            return isinstance(self.env.env_method("reset", indices=[]), (list, tuple))
        return False

    def reset_lane(self, lane: int, options: object) -> Any:
        results = self.env.env_method("reset", indices=[lane], **options_keyword(options))
        if len(results) != 1:
            raise UnfitEnvError(
                f"{self.name}.env_method: expected one result for indices=[{lane}], found "
                f"{len(results)}",
                "Call the method in those lanes alone.",
            )
        return results[0]

    def reset_infos(self) -> Any:
        # Each wrapper has a list of its own that is never filled, so the innermost one counts.
        lists = [layer.reset_infos for layer in layers(self.env) if hasattr(layer, "reset_infos")]
        return lists[-1] if lists else None

    def has_mask_method(self) -> bool:
        return super().has_mask_method() or self._lanes_have_mask_method

    @cached_property
    def _lanes_have_mask_method(self) -> bool:
        return hasattr(self.base, "has_attr") and bool(self.env.has_attr("action_masks"))

    def lane_masks(self, wanted: Sequence[bool] | None = None) -> Any:
        if self._lanes_have_mask_method:
            return self.env.env_method("action_masks")
        return super().lane_masks(wanted)

    def render(self, mode: str, keywords: Mapping[str, Any] | None) -> Any:
        if mode == "rgb_array" and hasattr(self.env, "get_images"):
            with suppress(NotImplementedError):
                if (frames := rendering.stack_frames(self.env.get_images())) is not None:
                    return frames
        return rendering.render(self.env, mode, keywords)

    def replay_code(self, options: str | None) -> tuple[list[str], list[str]]:
        reset = ["env.seed({seed})"] * self._has_seed_method
        reset += [f"env.set_options({options})"] * bool(options)
        reset += [reset_code(self.abilities.takes_seed and not self._has_seed_method, None)]
        return reset, ["env.step_async(action)", "result = env.step_wait()"]
