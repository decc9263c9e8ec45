"""A PyEnvironment or a TFEnvironment, batched or not."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...._sources.global_random import seed_globals
from ...._sources.layers import declared_mask_form, inherits, mask_by_method
from ...._sources.results import lane_info
from ...._spaces import nest
from ...._spaces.containers import codec_of_leaves
from ...._spaces.describe import describe_observation
from ...._spaces.errors import SpaceError, show
from ...._spaces.leaf import Leaf
from ...._spaces.masks import MASK_KEY, Mask, find_mask
from ..faults import Fault, Flag, from_error
from ..reproducers import ReplayTemplate
from .base import Outcome, Subject, api_fault
from .signals import FoundMask, MaskMethod, check_reward, mask_in_infos

_FIRST, _MID, _LAST = range(3)
_NAMES = ("FIRST", "MID", "LAST")
_STEP_TYPE = Leaf.of("step_type", (), np.int32, _FIRST, _LAST)
_USE_HELPERS = "Build it with ts.restart, ts.transition, ts.truncation or ts.termination."
_MATCH_SPEC = "Give the discount the form that time_step_spec declares, or declare this one there."
_BANDITS = ("BanditPyEnvironment", "BanditTFEnvironment")
_MEND_REWARD_SPEC = (
    "Drop the reward_spec, or make it a float32 scalar; for a vector reward, make it float32 with "
    "the reward's shape. TF-Agents' ts helpers turn every reward into float32."
)


class NativeSubject(Subject):
    is_native = True

    def __init__(self, env: Any) -> None:
        self.env = env
        self.outer = (int(env.batch_size),) if env.batched else ()
        self._is_tf = inherits(env, "tf_agents", "TFEnvironment")
        self.observation_leaves, mask_form = describe_observation(env)
        self._action_leaves = self.describe_again()[1]
        self.mask = Mask.of(self._action_leaves, mask_form or declared_mask_form(env))
        self.observations = codec_of_leaves(self.describe_again()[0], "observation")
        self.actions = codec_of_leaves(self._action_leaves, "action")
        self.reward_structure = nest.describe_specs(env.time_step_spec().reward, "reward")
        self._discounts = _discount_structure(env)
        layers = list(_layers(env))
        self.limits = [int(x.duration) for x in layers if inherits(x, "tf_agents", "TimeLimit")]
        self.is_bandit = any(inherits(layers[-1], "tf_agents", name) for name in _BANDITS)
        if not self.is_bandit and len(
            lanes := getattr(layers[-1], "__dict__", {}).get("_envs", ())
        ):
            self.is_bandit = inherits(list(_layers(lanes[0]))[-1], "tf_agents", _BANDITS[0])
        self.calls_between_episodes = int(not self.is_bandit)
        self.is_seedable = True  # until it refuses
        self._previous: Any = None
        self._method = MaskMethod(self._call_mask_methods, self.mask, self.outer)

    def describe_again(self) -> tuple[Any, Any]:
        return (
            nest.describe_specs(self.env.observation_spec(), "observation"),
            nest.describe_specs(self.env.action_spec(), "action"),
        )

    def decode(self, arrays: Any) -> Any:
        return nest.pack(self._action_leaves, map(np.array, nest.leaves(arrays)))

    def call_reset(self, seed: int) -> Any:
        try:
            self.env.seed(seed)
        except (NotImplementedError, AttributeError):
            self.is_seedable = False
            seed_globals(seed)
        return self.env.reset()

    def call_step(self, action: Any) -> Any:
        return self.env.step(action)

    def read_reset(self, result: Any, flag: Flag) -> Outcome | None:
        self._previous = None
        return self._read("reset", result, flag)

    def read_step(self, result: Any, flag: Flag) -> Outcome | None:
        return self._read("step", result, flag)

    def _read(self, call: str, time_step: Any, flag: Flag) -> Outcome | None:
        if not isinstance(time_step, tuple) or not hasattr(time_step, "step_type"):
            flag(api_fault(call, f"expected a TimeStep, found {show(time_step)}", _USE_HELPERS))
            return None
        if self._is_tf:
            time_step = nest.map_leaves(np.asarray, time_step)
        step_type, reward, discount, observation = time_step
        types = self._field(_STEP_TYPE, step_type, flag)
        is_final = self._is_final(discount, flag)
        self._check_reward(reward, flag)
        try:
            nest.flatten(self.observation_leaves, observation, "observation")
        except SpaceError:
            pass  # the observation's own rules say more
        else:
            self._check_containers(observation, flag)
        if types is None:
            return None
        self._check_order(call, types, flag)
        last = types == _LAST
        dead = last & is_final
        return Outcome(observation, reward, dead, last & ~dead, self._info())

    def _check_containers(self, observation: Any, flag: Flag) -> None:
        try:
            nest.require_same_containers(self.observation_leaves, observation, "observation")
        except SpaceError as error:
            flag(from_error("obs-structure", error))

    def _check_reward(self, reward: Any, flag: Flag) -> None:
        leaf, faults = self.reward_structure, list[Fault]()
        check_reward(leaf, reward, self.outer, faults.append)
        is_spec_at_fault = False
        if isinstance(leaf, Leaf) and reward is not None:
            array = np.asarray(reward)
            if array.dtype != leaf.dtype:
                message = f"expected dtype {leaf.dtype}, found {array.dtype}"
                hint = f"Pass the reward as np.{leaf.dtype}, or as a Python float to ts.transition."
                faults.append(Fault("reward-invalid", "error", "reward", message, hint, "dtype"))
            is_usual = array.dtype == np.float32 and array.shape == self.outer
            is_spec_at_fault = is_usual or (array.dtype == np.float32 != leaf.dtype)
        for fault in faults:
            if is_spec_at_fault and fault.variant != "bounds":
                fault = fault._replace(hint=_MEND_REWARD_SPEC)
            elif fault.variant in ("", "shape"):
                fault = fault._replace(
                    hint="Give the reward the shape in reward_spec, or mend that."
                )
            flag(fault._replace(severity="error"))

    def _is_final(self, discount: Any, flag: Flag) -> Any:
        """For each lane, whether every part of the discount is zero, or cannot be read."""
        is_final = np.ones(self.outer, bool)
        try:
            parts = nest.flatten(self._discounts, discount, "discount")
        except SpaceError as error:
            flag(api_fault(error.path, error.mismatch, _MATCH_SPEC))
            return is_final
        for leaf, part in zip(nest.leaves(self._discounts), parts, strict=True):
            if (array := self._field(leaf, part, flag)) is not None:
                is_final &= ~array.reshape(*self.outer, -1).any(axis=-1)
        return is_final

    def _field(self, leaf: Leaf, value: Any, flag: Flag) -> Any:
        array, name, shape = np.asarray(value), leaf.path, self.outer + leaf.shape
        usable = array.shape == shape and array.dtype.kind in "iuf"
        if not usable or array.dtype != leaf.dtype:
            message = f"expected shape {shape} and dtype {leaf.dtype}, found {show(value)}"
            is_vector = leaf is not _STEP_TYPE and (leaf.shape or array.ndim > len(shape))
            flag(api_fault(name, message, _MATCH_SPEC if is_vector else _USE_HELPERS))
        if not usable:
            return None
        if (outside := leaf.outside(array)) is not None:
            bounds = f"[{leaf.low.min():g}, {leaf.high.max():g}]"
            message = f"expected a value in {bounds}, found {array[outside][0]!s}"
            flag(api_fault(name, message, f"Keep the {name} inside that range."))
            return None
        return array

    def _check_order(self, call: str, types: np.ndarray, flag: Flag) -> None:
        starts = True if self._previous is None else self._previous == _LAST
        if self.is_bandit:
            starts = self._previous is None or (starts & (types == _FIRST))
        self._previous = types.copy()
        wrong = (types == _FIRST) != starts
        if getattr(self.env, "_has_idle_lanes", False) is True:  # an agent that is not playing
            wrong &= ~(starts & (types == _LAST))
        if not np.count_nonzero(wrong):
            return
        found = _NAMES[int(types[wrong][0])]
        if call == "reset":
            message, hint = f"expected FIRST, found {found}", "Return ts.restart(observation)."
        elif found == "FIRST":
            message = "expected MID or LAST inside an episode, found FIRST"
            hint = "Return LAST before the next episode starts, and clear the done flag in _reset."
        else:
            message = f"expected FIRST on the step after LAST, found {found}"
            hint = "Pass handle_auto_reset=True to PyEnvironment.__init__, or reset in _step."
        flag(api_fault(call, message, hint))

    def find_mask(self, outcome: Outcome) -> FoundMask | None:
        info = outcome.info
        found = find_mask(outcome.observation, None)
        if found is None and self.outer and isinstance(info, Mapping) and f"_{MASK_KEY}" in info:
            lanes = [lane_info(info, lane, *self.outer) for lane in range(*self.outer)]
            found = mask_in_infos(self.mask, lanes)  # since some may have none
        return found or find_mask(None, info) or self._method.find()

    def _call_mask_methods(self) -> Any:
        env = self.env.pyenv if hasattr(type(self.env), "pyenv") else self.env
        if self.outer and hasattr(env, "_lane_masks"):
            return env._lane_masks()
        lanes = getattr(env, "envs", None) if self.outer else None
        masks = [*map(mask_by_method, lanes)] if isinstance(lanes, (list, tuple)) else []
        return masks if any(mask is not None for mask in masks) else mask_by_method(env)

    def _info(self) -> Any:
        try:
            return self.env.get_info()
        except Exception:  # optional, and stock batches cannot stack all infos
            return None

    def template(self, template: ReplayTemplate) -> ReplayTemplate:
        return replace(
            template,
            reset=(*["env.seed({seed})"] * self.is_seedable, "result = env.reset()"),
            seeds_globals=not self.is_seedable,
            seen="tf.nest.map_structure(np.asarray, result)" if self._is_tf else "result",
        )


def _layers(env: Any) -> Iterator[Any]:
    while env is not None:
        yield env
        env = getattr(env, "__dict__", {}).get("_env")


def _discount_structure(env: Any) -> Any:
    """`time_step_spec` takes no notice of `discount_spec`, so an env may have overridden either."""
    declared = nest.describe_specs(env.time_step_spec().discount, "discount")
    if isinstance(declared, Leaf) and not declared.shape and hasattr(env, "discount_spec"):
        other = nest.describe_specs(env.discount_spec(), "discount")
        return declared if isinstance(other, Leaf) and not other.shape else other
    return declared
