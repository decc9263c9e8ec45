"""The vector envs of legacy Gym, and of Gymnasium before 1.0."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from functools import cached_property
from typing import Any

from ..._spaces import nest
from .. import Abilities, Autoreset, options_keyword, reset_code
from ..layers import has_old_gym_api, inherits, innermost, takes
from ..rendering import stack_frames
from .gymnasium_vector import GymnasiumVectorSource, declared_mode
from .vector import VectorSource


class GymVectorSource(VectorSource):
    """An old vector env, which resets a lane within the step that ends it."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        # Before gym 0.22, the batched action space was a Tuple with one space for each lane.
        lanes = getattr(getattr(env, "action_space", None), "spaces", None)
        self.abilities = Abilities(
            "vector",
            takes_seed=takes(env, "reset", "seed") or callable(getattr(env, "seed", None)),
            takes_options=takes(env, "reset", "options"),
            autoreset=Autoreset.SAME_STEP,
            may_overwrite_final_observation=not self.has_lane_envs,
            takes_action_list=lanes == (env.single_action_space,) * self.size,
        )
        # gym 0.23's lanes may be envs whose reset takes no seed; 0.26's `seed` only raises.
        self._seeds_by_method = has_old_gym_api(type(self.base))
        self.resets_one_by_one = any(
            inherits(self.base, library, "AsyncVectorEnv") for library in ("gym", "gymnasium")
        )

    @staticmethod
    def accepts(env: object) -> bool:
        if not GymnasiumVectorSource.accepts(env):
            return False
        base = innermost(env)
        # Until Gymnasium 1.0, a vector env was a kind of Env and had step_wait.
        is_old = inherits(base, "gymnasium", "Env") or (
            hasattr(base, "step_wait") and not inherits(base, "gymnasium", "VectorEnv")
        )
        return inherits(base, "gym", "Env") or (is_old and declared_mode(env, base) is None)

    def seeded_reset(self, seed: int | list[int], keywords: Mapping[str, object]) -> Any:
        if not self._seeds_by_method:
            return super().seeded_reset(seed, keywords)
        return self.seed_and_reset(
            seed, {**keywords, "seed": seed} if self._passes_seed else keywords
        )

    @cached_property
    def _passes_seed(self) -> bool:
        """Tells whether the lanes' `reset` takes a seed too, and so may ignore their `seed`."""
        if not takes(self.env, "reset", "seed"):
            return False
        if self.has_lane_envs:
            return all(takes(lane, "reset", "seed") for lane in self.base.envs)
        if not self.resets_one_by_one:
            return False
        with closing(self.base.env_fns[0]()) as lane:  # as AsyncVectorEnv does for its spaces
            return takes(lane, "reset", "seed")

    def reset_lane(self, lane: int, options: object) -> Any:
        result = self.tell_worker(lane, "reset", options_keyword(options))
        if not self.base.shared_memory:
            return result
        observation = nest.map_leaves(lambda array: array[lane], self.base.observations)
        return observation, result[1] if result else {}

    def render(self, mode: str, keywords: Mapping[str, Any] | None) -> Any:
        if inherits(self.base, "gym", "AsyncVectorEnv"):
            return stack_frames(self.base.call("render", mode, **(keywords or {})))
        return super().render(mode, keywords)

    def replay_code(self, options: str | None) -> tuple[list[str], list[str]]:
        reset, step = super().replay_code(options)
        if self._seeds_by_method:
            reset = ["env.seed({seed})", reset_code(self._passes_seed, options)]
        return reset, step
