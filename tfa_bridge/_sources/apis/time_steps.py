"""An unbatched env that speaks in time steps: TF-Agents' PyEnvironment, or a dm_env."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from ..._spaces import nest
from ..._spaces.casting import as_numbers
from ..._spaces.containers import SpecLeaves
from ..._spaces.describe import describe_observation, with_guessed_kind
from ..._spaces.errors import SpaceError, show
from ..._spaces.leaf import Leaf
from .. import Abilities, NoSeedError, UnfitEnvError
from ..layers import envs_inside, inherits, is_forwarding, is_py_env, tf_agents_layers
from ..results import DISCOUNT_KEY, FIRST, LAST, MID
from .single import SingleSource

_NAMES = {FIRST: "FIRST", MID: "MID", LAST: "LAST"}


class PyEnvironmentSource(SingleSource):
    """A PyEnvironment, with its results in Gymnasium's form and its discount in the info.

    A step that starts an episode gives what a reset does.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        takes_options = hasattr(env, "set_reset_options")
        self.abilities = Abilities(
            "py_environment",
            takes_seed=_seed_owner(env) is not None,
            takes_options=takes_options,
            gives_discount=True,
            restarts_itself=True,
        )
        self.step_type: int | None = None  # of its latest time step
        discounts = nest.leaves(nest.describe_specs(self._spec("discount"), "discount"))
        if getattr(env, "batched", False):
            problem = f"Expected an unbatched env for a lane, found the batched {self.name}"
            raise UnfitEnvError(problem, "Use it as it is, or pass a factory of single envs.")
        if [leaf.shape for leaf in discounts] != [()]:
            problem = f"Expected one discount a step, found a vector of them in {self.name}"
            raise UnfitEnvError(problem, "Batch it with TF-Agents' BatchedPyEnvironment.")

    @staticmethod
    def accepts(env: object) -> bool:
        return is_py_env(env)

    def _spec(self, name: str) -> Any:
        """Finds the "reward" or "discount" spec, which TF-Agents' wrappers do not forward."""
        for layer in tf_agents_layers(self.env):
            spec = getattr(layer.time_step_spec(), name)
            is_scalar = nest.leaves(spec) == [spec] and not spec.shape
            is_declared = vars(type(layer)).keys() & {f"{name}_spec", "time_step_spec"}
            if is_declared or not is_scalar or not hasattr(layer, "wrapped_env"):
                break
        return spec

    def space(self, name: str) -> SpecLeaves | None:
        if name == "observation":
            return SpecLeaves(describe_observation(self.env).observation)
        if name == "action":
            leaves = nest.describe_specs(self.env.action_spec(), name)
            return SpecLeaves(nest.map_leaves(with_guessed_kind, leaves))
        leaves = nest.describe_specs(self._spec(name), name)
        return None if isinstance(leaves, Leaf) and not leaves.shape else SpecLeaves(leaves)

    @property
    def has_ended(self) -> bool:
        return self.step_type == LAST

    def require_seed(self) -> None:
        if not self.abilities.takes_seed:
            fix = "Give it a seed(n) method, or seed it in the factory."
            raise NoSeedError(f"seed: {self.name} cannot be seeded", fix)

    def prepare_seed(self, seed: int, *, between_episodes: bool) -> None:
        if is_forwarding(_seed_owner(self.env)):  # it waits for the reset, but may refuse now
            self.env.seed(seed)

    def reset(self, seed: int | None, options: object) -> Any:
        if seed is not None and self.abilities.takes_seed:
            self.env.seed(seed)
        time_step = reset_with(self.env, options)
        self._step_type(time_step, "reset")
        return time_step.observation, info_of(self.env)

    def step(self, action: Any) -> Any:
        time_step = self.env.step(action)
        if self._step_type(time_step, "step") == FIRST:
            return time_step.observation, info_of(self.env)
        is_last = self.step_type == LAST
        discount = as_numbers(time_step.discount, "discount")
        info = {
            **info_of(self.env),
            DISCOUNT_KEY: discount.item() if discount.size == 1 else discount,
        }
        is_death = is_last and not np.any(discount)
        return time_step.observation, time_step.reward, is_death, is_last and not is_death, info

    def _step_type(self, time_step: Any, call: str) -> int:
        step_type = int(require_time_step(time_step, call).step_type)
        if error := order_error(None if call == "reset" else self.step_type, step_type):
            raise error
        self.step_type = step_type
        return step_type

    def render(self, mode: str, keywords: Mapping[str, Any] | None) -> Any:
        return self.env.render(mode, **(keywords or {}))


class DmEnvSource(PyEnvironmentSource):
    """A dm_env, which differs from a PyEnvironment in its specs and in the step after LAST."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.abilities = replace(
            self.abilities, api="dm_env", takes_seed=hasattr(env, "seed"), restarts_itself=False
        )

    @staticmethod
    def accepts(env: object) -> bool:
        return inherits(env, "dm_env", "Environment")

    def _spec(self, name: str) -> Any:
        return getattr(self.env, f"{name}_spec")()

    def render(self, mode: str, keywords: Mapping[str, Any] | None) -> Any:
        if hasattr(self.env, "physics"):  # dm_control
            return self.env.physics.render(**(keywords or {}))
        raise NotImplementedError(f"render: {self.name} is a dm_env, whose API has no frames.")


def _seed_owner(env: object) -> Any:
    """Finds the layer whose `seed` method does more than to pass the call on, or gives None."""
    for layer in tf_agents_layers(env):
        method = getattr(layer.seed, "__qualname__", "")
        if method != "PyEnvironmentBaseWrapper.seed":
            return None if method == "PyEnvironment.seed" else layer
    return None


def reset_with(env: Any, options: object) -> Any:
    """Resets a PyEnvironment with options that hold for this reset alone. None passes none."""
    if options is None:
        return env.reset()
    before = env.set_reset_options(options)
    try:
        return env.reset()
    finally:
        env.set_reset_options(before)


def info_of(env: Any) -> Mapping[str, Any]:
    """Gives a PyEnvironment's latest info as a mapping, which is empty if it keeps none."""
    try:
        info = env.get_info() if hasattr(env, "get_info") else None
    except NotImplementedError:
        return {}
    return info if isinstance(info, Mapping) else {} if info is None else {"info": info}


def require_time_step(value: Any, path: str) -> Any:
    """Gives `value` back if it is a TimeStep, and raises a SpaceError if not."""
    if not (isinstance(value, tuple) and hasattr(value, "step_type")):
        fix = "Build it with ts.restart, ts.transition or ts.termination."
        raise SpaceError("structure", path, "a TimeStep", show(value), fix)
    return value


def order_error(before: Any, types: Any, *, may_repeat_last: bool = True) -> SpaceError | None:
    """Finds a step type that cannot follow the one `before` it, which is None after a reset.

    Both may be arrays with a type for each lane. Bandits, `FixedLength` and idle lanes repeat LAST.
    """
    after_last = (FIRST, LAST) if may_repeat_last else (FIRST,)
    found_types = [types] if type(types) is int else np.ravel(types).tolist()
    earlier = np.ravel(before).tolist() if isinstance(before, np.ndarray) else repeat(before)
    for previous, found in zip(earlier, found_types, strict=False):
        allowed = (FIRST,) if before is None else after_last if previous == LAST else (MID, LAST)
        if found not in allowed:
            path = f"{'reset' if before is None else 'step'}/step_type"
            expected = " or ".join(_NAMES[each] for each in allowed)
            fix = "End each episode with LAST, and start the next with FIRST (handle_auto_reset)."
            return SpaceError("bounds", path, expected, _NAMES.get(found, str(found)), fix)
    return None


def is_bandit(env: object) -> bool:
    """Tells whether the env, or its lanes, follow TF-Agents' API for bandits."""
    names = ("BanditPyEnvironment", "BanditTFEnvironment")
    return any(inherits(inner, "tf_agents", name) for inner in envs_inside(env) for name in names)
