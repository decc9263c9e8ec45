"""An unbatched env that speaks in time steps: TF-Agents' PyEnvironment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..._spaces import nest
from ..._spaces.casting import as_numbers
from ..._spaces.containers import Specified
from ..._spaces.describe import describe_observation
from ..._spaces.errors import SpaceError, show, warn
from ..._spaces.leaf import Leaf
from .. import Abilities, UnfitEnvError
from ..layers import inherits
from ..results import DISCOUNT_KEY
from .single import SingleSource

_FIRST, _MID, _LAST = range(3)


class PyEnvironmentSource(SingleSource):
    """It gives results in Gymnasium's form, with the step's discount in the info.

    A step that starts an episode gives what a reset does.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        takes_options = hasattr(env, "set_reset_options")
        self.abilities = Abilities(
            takes_options=takes_options, gives_discount=True, restarts_itself=True
        )
        self.step_type: int | None = None  # of its latest time step
        self._has_info = hasattr(env, "get_info")
        discounts = nest.leaves(nest.describe_specs(self._spec("discount"), "discount"))
        if getattr(env, "batched", False):
            problem = f"Expected an unbatched env for a lane, found the batched {self.name}"
            raise UnfitEnvError(problem, "Use it as it is, or pass a factory of single envs.")
        if [leaf.shape for leaf in discounts] != [()]:
            problem = f"Expected one discount a step, found a vector of them in {self.name}"
            raise UnfitEnvError(problem, "Batch it with TF-Agents' BatchedPyEnvironment.")

    @staticmethod
    def accepts(env: object) -> bool:
        return inherits(env, "tf_agents", "PyEnvironment")

    def _spec(self, name: str) -> Any:
        # TF-Agents' wrappers forward neither, so the innermost env that has its own counts.
        env, spec = self.env, getattr(self.env.time_step_spec(), name)
        while nest.leaves(spec) == [spec] and not spec.shape and hasattr(env, "wrapped_env"):
            if f"{name}_spec" in vars(type(env)) or "time_step_spec" in vars(type(env)):
                break
            env = env.wrapped_env()
            spec = getattr(env.time_step_spec(), name)
        return spec

    def space(self, name: str) -> Specified | None:
        if name == "observation":
            return Specified(describe_observation(self.env).observation)
        specs = self.env.action_spec() if name == "action" else self._spec(name)
        leaves = nest.describe_specs(specs, name)
        is_one_number = name == "reward" and isinstance(leaves, Leaf) and not leaves.shape
        return None if is_one_number else Specified(leaves)

    @property
    def has_ended(self) -> bool:
        return self.step_type == _LAST

    def announce_seed(self, seed: int, *, between_episodes: bool) -> None:
        if not self.abilities.takes_seed:
            self._warn_of_no_seed()

    def reset(self, seed: int | None, options: object) -> Any:
        if seed is not None and self.abilities.takes_seed:
            try:
                self.env.seed(seed)
            except NotImplementedError:  # a PyEnvironment has no other way to say so
                self.abilities = replace(self.abilities, takes_seed=False)
                self._warn_of_no_seed()
        before = None if options is None else self.env.set_reset_options(options)
        try:
            time_step = self.env.reset()
        finally:
            if options is not None:
                self.env.set_reset_options(before)
        self._step_type(time_step, "reset", (_FIRST,))
        return time_step.observation, self._info()

    def _warn_of_no_seed(self) -> None:
        warn(
            f"seed: {self.name} cannot be seeded, so its episodes may not repeat. Give it a "
            "seed(n) method, or seed it in the factory."
        )

    def step(self, action: Any) -> Any:
        # After LAST, a bandit and stock's FixedLength give LAST again.
        allowed = (_FIRST, _LAST) if self.step_type == _LAST else (_MID, _LAST)
        time_step = self.env.step(action)
        if self._step_type(time_step, "step", allowed) == _FIRST:
            return time_step.observation, self._info()
        is_last = self.step_type == _LAST
        discount = as_numbers(time_step.discount, "discount")
        info = {**self._info(), DISCOUNT_KEY: discount.item() if discount.size == 1 else discount}
        is_death = is_last and not np.any(discount)
        return time_step.observation, time_step.reward, is_death, is_last and not is_death, info

    def _step_type(self, time_step: Any, call: str, allowed: tuple[int, ...]) -> int:
        if not hasattr(time_step, "step_type"):
            fix = "Build it with ts.restart, ts.transition or ts.termination."
            raise SpaceError("structure", call, "a TimeStep", show(time_step), fix)
        if (step_type := int(time_step.step_type)) not in allowed:
            names = dict(enumerate(("FIRST", "MID", "LAST")))
            expected, found = " or ".join(map(names.__getitem__, allowed)), names.get(step_type)
            fix = "End each episode with LAST, and start the next with FIRST (handle_auto_reset)."
            raise SpaceError("bounds", f"{call}/step_type", expected, found or str(step_type), fix)
        self.step_type = step_type
        return step_type

    def _info(self) -> Mapping[str, Any]:
        try:
            info = self.env.get_info() if self._has_info else None
        except NotImplementedError:
            info, self._has_info = None, False
        return info if isinstance(info, Mapping) else {} if info is None else {"info": info}

    def render(self, mode: str, keywords: Mapping[str, Any] | None) -> Any:
        return self.env.render(mode, **(keywords or {}))

    def time_limits(self) -> list[int]:
        duration = getattr(self.env, "duration", None)
        return [duration] if isinstance(duration, int) and hasattr(self.env, "wrapped_env") else []
