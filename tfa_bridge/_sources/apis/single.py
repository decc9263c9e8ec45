"""One env, of Gym 0.17 to 0.26 or of Gymnasium, or one that only looks like it."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from .. import Abilities, NoSeedError, Source, options_keyword, reset_code
from ..layers import find_attribute, inherits, layers, takes


class SingleSource(Source):
    """A single env of any generation, and the base of the other sources with one lane."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.wants_info = False  # gym 0.22 to 0.25 give a reset's info only on request
        self.seed_given: int | None = None  # to the env's `seed` method, ahead of the reset
        is_gymnasium = inherits(env, "gymnasium", "Env")
        self.passes_seed = takes(env, "reset", "seed")
        self._names_seed = takes(env, "reset", "seed", named=True)
        self._has_info_switch = takes(env, "reset", "return_info", named=True)
        # In Gymnasium, **kwargs must pass the seed on. In old Gym they may well swallow it.
        takes_seed = self.passes_seed if is_gymnasium else self._names_seed
        self.abilities = Abilities(
            "gymnasium" if is_gymnasium else "gym",
            takes_seed=takes_seed or self._has_own_seed_method(),
            takes_options=takes(env, "reset", "options"),
        )

    @staticmethod
    def accepts(env: object) -> bool:
        return True

    def space(self, name: str) -> Any:
        if name == "reward":
            return find_attribute(self.env, "reward_space", None)
        return getattr(self.env, f"{name}_space")

    def require_seed(self) -> None:
        if not self.passes_seed and self._seed_method() is None:
            raise NoSeedError(f"seed: {self.name} cannot be seeded")
        for layer in layers(self.env):  # an adapter takes a seed, whatever lies under it
            if inherits(layer, "tfa_bridge", "Adapter"):
                SingleSource(layer.env).require_seed()

    def prepare_seed(self, seed: int, *, between_episodes: bool) -> Any:
        """Calls old Gym's `seed` now, if no episode is running."""
        self.seed_given = None
        return self._call_seed_method(seed) if between_episodes else None

    def reset(self, seed: int | None, options: object) -> Any:
        keywords = options_keyword(options)
        if self.wants_info and self._has_info_switch:
            keywords["return_info"] = True
        if seed is not None:
            if seed != self.seed_given:
                self._call_seed_method(seed)
            self.seed_given = None
            if self.passes_seed:
                keywords["seed"] = seed
        return self.env.reset(**keywords)

    def replay_code(self, options: str | None) -> tuple[list[str], list[str]]:
        seeding = ["env.seed({seed})"] * (self._seed_method() is not None)
        return [*seeding, reset_code(self.passes_seed, options)], ["result = env.step(action)"]

    def _call_seed_method(self, seed: int) -> Any:
        if (method := self._seed_method()) is None:
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # gym 0.23 deprecates it
            answer = method(seed)
        self.seed_given = seed
        return answer

    def _seed_methods(self) -> list[Callable[[int], Any]]:
        return [m for layer in layers(self.env) if callable(m := getattr(layer, "seed", None))]

    def _has_own_seed_method(self) -> bool:
        return any(getattr(m, "__module__", "") != "gym.core" for m in self._seed_methods())

    def _seed_method(self) -> Callable[[int], Any] | None:
        """Finds the `seed` method to call, or gives None if `reset(seed=)` is enough."""
        if self._names_seed and (
            self.abilities.api == "gymnasium" or not self._has_own_seed_method()
        ):
            return None
        return next(iter(self._seed_methods()), None)
