"""A PyEnvironment or a TFEnvironment, batched or not."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..._sources.apis.time_steps import is_bandit, order_error, require_time_step
from ..._sources.global_random import seed_globals
from ..._sources.layers import (
    declared_mask_form,
    has_idle_lanes,
    inner_time_limits,
    is_tf_env,
)
from ..._sources.masks import lane_masks
from ..._sources.results import FIRST, LAST
from ..._spaces import nest
from ..._spaces.arrays import ArrayCheck
from ..._spaces.containers import codec_of_leaves
from ..._spaces.describe import describe_observation
from ..._spaces.errors import SpaceError
from ..._spaces.leaf import Leaf
from ..._spaces.masks import FoundMask, Mask, find_mask
from ..faults import Fault, from_error
from ..reproducers import ReplayTemplate
from . import Outcome, Subject

_STEP_TYPE = Leaf.of("step_type", (), np.int32, FIRST, LAST)


class NativeSubject(Subject):
    """Holds each time step to the env's own specs, and to the order FIRST, MID, LAST."""

    is_native = True

    def __init__(self, env: Any) -> None:
        super().__init__(env, (int(env.batch_size),) if env.batched else ())
        self.observation_leaves, mask_form = describe_observation(env)
        observations, self.action_leaves = self.describe_again()
        self.mask = Mask.of(self.action_leaves, mask_form or declared_mask_form(env))
        self.observations = codec_of_leaves(observations, "observation")
        self.actions = codec_of_leaves(self.action_leaves, "action")
        self.reward_structure = nest.describe_specs(env.time_step_spec().reward, "reward")
        self.limits, self.is_bandit = inner_time_limits(env), is_bandit(env)
        self._is_tf = is_tf_env(env)
        self._may_repeat_last = self.is_bandit or has_idle_lanes(env)
        self._discounts = _discount_structure(env)
        leaves = (_STEP_TYPE, *nest.leaves(self._discounts))
        self._checks = {leaf: ArrayCheck(leaf, self.outer) for leaf in leaves}

    def describe_again(self) -> tuple[Any, Any]:
        return (
            nest.describe_specs(self.env.observation_spec(), "observation"),
            nest.describe_specs(self.env.action_spec(), "action"),
        )

    def decode(self, arrays: Any) -> Any:
        return nest.pack(self.action_leaves, map(np.array, nest.leaves(arrays)))

    def reset(self, seed: int) -> Outcome | None:
        try:
            self.env.seed(seed)
        except (NotImplementedError, AttributeError):  # it has no other way to say so
            self.is_seedable = False
            seed_globals(seed)
        # An agent who joins late is idle from the start.
        self._types: Any = np.full(self.outer, LAST) if has_idle_lanes(self.env) else None
        return self._read("reset", self.env.reset())

    def step(self, action: Any) -> Outcome | None:
        return self._read("step", self.env.step(action))

    def _read(self, call: str, time_step: Any) -> Outcome | None:
        try:
            require_time_step(time_step, call)
        except SpaceError as error:
            self.flag(from_error(f"api-invalid/{call}", error))
            return None
        if self._is_tf:
            time_step = nest.map_leaves(np.asarray, time_step)
        step_type, reward, discount, observation = time_step
        self._check_reward(reward)
        self._check_containers(observation)
        is_final = self._is_final(discount)
        if (types := self._field(_STEP_TYPE, step_type, f"api-invalid/{call}")) is None:
            return None
        before, self._types, last = self._types, types.copy(), types == LAST
        if wrong := order_error(before, types, may_repeat_last=self._may_repeat_last):
            case, when = "no-first", "on the step after LAST"
            if before is None:
                case, when = "reset", "from reset"
            elif wrong.found == "FIRST":
                case, when = "early-first", "inside an episode"
            message = f"expected {wrong.expected} {when}, found {wrong.found}"
            self.flag(Fault(f"api-invalid/{case}", call, message))
        playing = (types != FIRST) & ((before != LAST) | self.is_bandit)
        self.time_step = time_step._replace(step_type=types, discount=~is_final)
        return Outcome(observation, reward, last & is_final, last & ~is_final, None, playing)

    def _check_containers(self, observation: Any) -> None:
        with suppress(SpaceError):  # the observation's own rules say more of a part that is missing
            nest.flatten(self.observation_leaves, observation, "observation")
            try:
                nest.require_same_containers(self.observation_leaves, observation, "observation")
            except SpaceError as error:
                self.flag(from_error("obs-structure", error))

    def _check_reward(self, reward: Any) -> None:
        """Flags a reward's faults, all as errors, since no wrapper mends them."""
        leaf, faults = self.reward_structure, self.reward_faults(reward, self.outer)
        if not faults and isinstance(leaf, Leaf) and np.asarray(reward).dtype != leaf.dtype:
            message = f"expected dtype {leaf.dtype}, found {np.asarray(reward).dtype}"
            faults.append(Fault("reward-invalid/dtype", "reward", message))
        self.faults += [fault._replace(severity="error") for fault in faults]

    def _is_final(self, discount: Any) -> Any:
        """For each lane, whether every part of the discount is zero, or cannot be read."""
        is_final, kind = np.ones(self.outer, bool), "api-invalid/discount"
        try:
            parts = nest.flatten(self._discounts, discount, "discount")
            for leaf, part in zip(nest.leaves(self._discounts), parts, strict=True):
                if (array := self._field(leaf, part, kind)) is not None:
                    is_final &= ~array.reshape(*self.outer, -1).any(axis=-1)
        except SpaceError as error:
            self.flag(from_error(kind, error))
        return is_final

    def _field(self, leaf: Leaf, value: Any, kind: str) -> Any:
        """Checks a step type or a discount, and gives its array unless that cannot be used."""
        try:
            self._checks[leaf](value)
        except SpaceError as error:
            self.flag(from_error(kind, error))
            if error.fault != "dtype" or np.asarray(value).dtype.kind not in "iuf":
                return None
        return np.asarray(value)

    def find_mask(self, outcome: Outcome) -> FoundMask | None:
        found = find_mask(outcome.observation, None)
        return found or self._stack_masks(lane_masks(self.env, self.time_step))

    def template(self, template: ReplayTemplate) -> ReplayTemplate:
        return replace(
            template,
            reset=(*["env.seed({seed})"] * self.is_seedable, "result = env.reset()"),
            plain_scalars=False,  # no wrapper turns a number into an array
            seen="tf.nest.map_structure(np.asarray, result)" if self._is_tf else "result",
        )


def _discount_structure(env: Any) -> Any:
    """Gives the discount's leaves, from `time_step_spec` or from `discount_spec`.

    The first takes no notice of the second, so an env may have overridden either.
    """
    declared = nest.describe_specs(env.time_step_spec().discount, "discount")
    if isinstance(declared, Leaf) and not declared.shape and hasattr(env, "discount_spec"):
        other = nest.describe_specs(env.discount_spec(), "discount")
        return declared if isinstance(other, Leaf) and not other.shape else other
    return declared
