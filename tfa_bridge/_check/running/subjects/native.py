"""A PyEnvironment or a TFEnvironment, batched or not."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ...._sources.global_random import seed_globals
from ...._sources.layers import declared_mask_form, inherits
from ...._spaces import nest
from ...._spaces.containers import codec_of_leaves
from ...._spaces.described import describe_observation
from ...._spaces.errors import SpaceError, show
from ...._spaces.leaf import Leaf
from ...._spaces.masks import Mask
from ..faults import Fault, Flag, from_error
from ..reproducers import ReplayTemplate
from .base import SEED_GLOBALS, Outcome, Subject, api_fault
from .signals import check_reward

_FIRST, _MID, _LAST = range(3)
_NAMES = ("FIRST", "MID", "LAST")
_USE_HELPERS = "Build it with ts.restart, ts.transition, ts.truncation or ts.termination."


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
        self.limits, layer = [], env
        while layer is not None:
            self.limits += (
                [int(layer.duration)] if inherits(layer, "tf_agents", "TimeLimit") else []
            )
            layer = getattr(layer, "__dict__", {}).get("_env")
        self.is_seedable = True  # until it refuses
        self._previous: Any = None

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
        types = self._field("step_type", step_type, np.int32, 2, flag)
        discounts = self._field("discount", discount, np.float32, 1, flag)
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
        dead = last if discounts is None else last & (discounts == 0)
        return Outcome(observation, reward, dead, last & ~dead, self._info())

    def _check_containers(self, observation: Any, flag: Flag) -> None:
        try:
            nest.require_same_containers(self.observation_leaves, observation, "observation")
        except SpaceError as error:
            flag(from_error("obs-structure", error))

    def _check_reward(self, reward: Any, flag: Flag) -> None:
        check_reward(
            self.reward_structure, reward, self.outer, lambda f: flag(f._replace(severity="error"))
        )
        leaf = self.reward_structure
        if isinstance(leaf, Leaf) and reward is not None and np.asarray(reward).dtype != leaf.dtype:
            message = f"expected dtype {leaf.dtype}, found {np.asarray(reward).dtype}"
            hint = f"Pass the reward as np.{leaf.dtype}, or as a Python float to ts.transition."
            flag(Fault("reward-invalid", "error", "reward", message, hint, "dtype"))

    def _field(self, name: str, value: Any, dtype: Any, most: int, flag: Flag) -> Any:
        array = np.asarray(value)
        usable = array.shape == self.outer and array.dtype.kind in "iuf"
        if not usable or array.dtype != dtype:
            expected = f"shape {self.outer} and dtype {np.dtype(dtype)}"
            flag(api_fault(name, f"expected {expected}, found {show(value)}", _USE_HELPERS))
        if not usable:
            return None
        if (outside := Leaf.of(name, (), dtype, 0, most).outside(array)) is not None:
            message = f"expected a value in [0, {most}], found {array[outside][0]!s}"
            flag(api_fault(name, message, f"Keep the {name} inside that range."))
            return None
        return array

    def _check_order(self, call: str, types: np.ndarray, flag: Flag) -> None:
        starts = True if self._previous is None else self._previous == _LAST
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

    def _info(self) -> Any:
        try:
            return self.env.get_info()
        except Exception:  # optional, and stock batches cannot stack all infos
            return None

    def template(self, template: ReplayTemplate) -> ReplayTemplate:
        seeding = ("env.seed({seed})",) if self.is_seedable else SEED_GLOBALS
        return replace(template, reset=(*seeding, "result = env.reset()"))
