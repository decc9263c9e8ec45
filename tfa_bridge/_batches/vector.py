"""A vector env's episode ends, turned into TF-Agents' order of time steps.

TF-Agents wants LAST with the true final observation, and then one call that ignores the action
and gives FIRST. NEXT_STEP does just that, and `holding` makes SAME_STEP do so where it can.
Elsewhere the lane takes a hidden step with the others and is then reset again. If it cannot be
reset alone, the observation after the hidden step is its FIRST, which needs `late_start`.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._episodes.codecs import Codecs, replace_ignored
from .._episodes.info_keys import with_mask
from .._episodes.options import EnvOptions
from .._episodes.time_limit import NO_LIMIT, limit_of, outcome_of, warn_of_inner_limit
from .._sources import Autoreset, UnfitEnvError
from .._sources.apis.vector import VectorSource
from .._sources.layers import has_attribute, set_attribute
from .._sources.results import (
    FIRST,
    MID,
    RAISING,
    TRUNCATED,
    final_info,
    final_observation,
    lane_info,
    merge_infos,
    read_discount,
    read_reset,
    read_step,
)
from .._spaces import nest
from .._spaces.arrays import ArrayCodec
from .._spaces.errors import SpaceError, warn
from .._spaces.masks import MASK_KEY
from . import Batch, Lanes, Visitor
from .autoreset import (
    FinalObservations,
    decode_for,
    lane_reset_obstacle,
    make_legal,
    reset_all,
    shown_mask,
)
from .holding import HeldLanes

_USE_LOAD_BATCH = "Use tfa_bridge.load_batch, which does it in each lane."


class VectorLanes(Lanes):
    """The lanes of a vector env, in any of its autoreset modes."""

    def __init__(self, source: VectorSource, options: EnvOptions) -> None:
        self.gym, self.size, self.env_count = source.env, source.outer[0], source.outer[0]
        self.codecs = Codecs(source, options.spaces)
        self._source = source
        self.options = options
        self._mode = source.abilities.autoreset
        self._limit = limit_of(options)
        self._seeds: list[int] | None = None
        self._infos: Any = None
        self._reset_infos: dict[int, Any] = {}  # of the lanes that were reset after the step
        self._ended: np.ndarray | None = None  # the lanes that gave LAST; None for no lane
        self._ended_indices = np.zeros(0, np.intp)
        self._timed_out = np.zeros(self.size, bool)  # ended by our limit, unknown to the source
        self._masks: dict[int, Any] = {}  # for the hidden steps that come next
        self._held = self._finals = None
        if self._mode is Autoreset.SAME_STEP and source.can_hold_lanes() and not options.late_start:
            self._held = HeldLanes(source, self.codecs)
            self._mode = Autoreset.NEXT_STEP
        elif self._mode is Autoreset.SAME_STEP:
            self._finals = FinalObservations(source, self.codecs, options.late_start)
        source.check_casts(self.codecs.observations)
        self._resets_lanes = self._plan_resets()
        self.change_options({})
        warn_of_inner_limit(source, options.max_episode_steps or 0)
        self.codecs.observe_info(options, self._first_info)

    def _first_info(self) -> Any:
        return self._with_masks([lane_info(self._reset_all(None)[1], 0, self.size)], [FIRST])[0]

    @cached_property
    def _obstacle(self) -> str | None:
        return lane_reset_obstacle(self._source, self.options.spaces)

    def _plan_resets(self) -> bool:
        """Decides whether we reset single lanes ourselves. Raises if we must but cannot."""
        name, has_limit = self._source.name, self._limit != NO_LIMIT
        if self.options.terminal_on_life_loss:
            raise ValueError(
                f"terminal_on_life_loss: {name} resets its lanes itself. {_USE_LOAD_BATCH}"
            )
        if self._source.abilities.is_mode_guessed:
            raise UnfitEnvError(
                f"{name} declares no autoreset mode, and a wrong guess would shift its episodes",
                "Set metadata['autoreset_mode'] to its gymnasium.vector.AutoresetMode: NEXT_STEP "
                "if it resets a lane on the call after the episode's end, SAME_STEP if within the "
                "call that ends it, or DISABLED if only when asked.",
            )
        if self._held or (self._mode is Autoreset.NEXT_STEP and not has_limit):
            return False
        if (obstacle := self._obstacle) is None:
            return True
        if has_limit:
            raise UnfitEnvError(
                f"max_episode_steps: {name} {obstacle}, so a time limit could not start a new "
                "episode there",
                f"Put the limit inside the env. Or: {_USE_LOAD_BATCH}",
            )
        if self._mode is Autoreset.DISABLED:
            raise UnfitEnvError(
                f"{name} {obstacle}, and in DISABLED mode nothing else would start its episodes",
                "Make it with autoreset_mode=NEXT_STEP, or wrap each lane instead.",
            )
        if not self.options.late_start:
            raise UnfitEnvError(
                f"{name} resets a lane within the step that ends it, and {obstacle}, so every "
                "later episode would lose its first step and that step's reward",
                "tfa_bridge.load_batch of the single env loses nothing. To accept the loss, and "
                "that of any final observation that the info lacks, pass late_start=True.",
            )
        return False

    def reset(self) -> Batch:
        raw, self._infos = self._reset_all(self._seeds)
        self._reset_infos, self._masks, self._ended, self._timed_out[:] = {}, {}, None, False
        self._steps = np.zeros(self.size, np.int64)
        observations = self.codecs.observations.encode_batch(raw, self.size)
        outcomes = np.full(self.size, FIRST)
        observations, self._seeds = self._finish(observations, outcomes), None
        return outcomes, self.codecs.rewards.zero((self.size,)), observations, None

    def _reset_all(self, seeds: list[int] | None) -> tuple[Any, Any]:
        source, codecs = self._source, self.codecs
        if self._held is None:
            return reset_all(source, codecs, seeds, self.options.reset_options)
        result, own_infos = self._held.reset(seeds)
        raw, infos = read_reset(result, codecs.observations, source.outer)
        return raw, own_infos if infos is None else infos

    def decode(self, actions: Any) -> Any:
        source, codecs, ended = self._source, self.codecs, self._ended
        if ended is None:
            return decode_for(source, codecs, actions), actions
        if type(actions) is np.ndarray and isinstance(codec := codecs.actions, ArrayCodec):
            try:  # the usual case, in one copy
                decoded = codec.decode_batch(actions, self.size)
                decoded[self._ended_indices] = codec.leaf.nearest_to_zero
                return decoded, actions
            except SpaceError:
                pass
        harmless = replace_ignored(codecs.actions.structure, actions, ended)
        return decode_for(source, codecs, harmless), actions

    def step(self, decoded: Any) -> Batch:
        (actions, given), starting, source = decoded, self._ended, self._source
        if self._masks:
            actions = decode_for(source, self.codecs, self._with_hidden_steps(given))
        firsts = None if starting is None else self._ended_indices
        if self._held is None:
            step = read_step(source.step(actions), RAISING, source.outer)
        else:
            step = self._held.step(actions, firsts)
        raw, rewards, terminated, truncated, self._infos = step  # type: ignore[misc]  # or it raises
        observations = self.codecs.observations.encode_batch(raw, self.size)
        rewards = self.codecs.rewards.encode(rewards, source.outer, firsts)
        if self._limit != NO_LIMIT:
            self._steps = (
                self._steps + 1 if starting is None else np.where(starting, 0, self._steps + 1)
            )
        outcomes = outcome_of(terminated, truncated, self._steps, self._limit)
        self._reset_infos = {}
        if starting is not None:
            if self._mode is Autoreset.NEXT_STEP and max(outcomes[firsts].tolist()) > MID:
                self._require_reset_happened(starting & (outcomes > MID))
            if self._resets_lanes:
                self._reset_again(observations, starting)
            outcomes[firsts] = FIRST
        ended = outcomes >= TRUNCATED
        self._ended_indices = ended.nonzero()[0]  # as indices, which are the faster
        self._ended = ended if len(self._ended_indices) else None
        if self._ended is not None and self._held is None:
            self._end_episodes(observations, outcomes, ended, terminated, truncated)
        discounts = self._own_discounts(outcomes) if self.codecs.gives_discount else None
        return outcomes, rewards, self._finish(observations, outcomes), discounts

    def _own_discounts(self, outcomes: np.ndarray) -> np.ndarray:
        infos = (None if o == FIRST else self._shown_info(i, o) for i, o in enumerate(outcomes))
        return np.fromiter(map(read_discount, infos), np.float32)

    def _with_hidden_steps(self, actions: Any) -> Any:
        """Gives the actions, with a legal one in each lane that must take a hidden step."""
        assert self._ended is not None
        masks, self._masks = self._masks, {}
        early = self._ended & ~self._timed_out
        if self._mode is Autoreset.DISABLED and early.any():  # it refuses to step a finished lane
            fresh, rows, infos = self._reset_lanes(early)
            for row, (lane, info) in zip(rows.tolist(), infos.items(), strict=True):
                masks[lane] = shown_mask(fresh, row, info)
        actions = replace_ignored(self.codecs.actions.structure, actions, self._ended, keep=True)
        return make_legal(self._source, self.codecs, actions, masks)

    def _reset_again(self, observations: Any, starting: np.ndarray) -> None:
        """Resets the lanes that took a hidden step, and writes in their first observations."""
        resets_itself = self._mode is Autoreset.NEXT_STEP and self.options.reset_options is None
        if (again := self._timed_out if resets_itself else starting).any():
            fresh, rows, self._reset_infos = self._reset_lanes(again)
            for old, new in zip(nest.leaves(observations), nest.leaves(fresh), strict=True):
                self._require_others_unmoved(old, new, again)
                old[again] = new[rows]
        self._timed_out[:] = False

    def _end_episodes(
        self, observations: Any, outcomes: Any, ended: Any, terminated: Any, truncated: Any
    ) -> None:
        """Notes which lanes ended and their masks, and writes in their final observations."""
        if self._limit != NO_LIMIT:
            self._timed_out = ended & ~(terminated | truncated)
        if self._mode is not Autoreset.NEXT_STEP or self._limit != NO_LIMIT:
            moving = self._timed_out if self._mode is Autoreset.NEXT_STEP else ended
            for lane in np.flatnonzero(moving).tolist():
                info = self._running_info(lane)
                self._masks[lane] = shown_mask(observations, lane, info)
        if self._finals is not None:
            self._finals.recover(observations, outcomes, ended & ~self._timed_out, self._infos)
        elif self._infos:
            info = lane_info(self._infos, int(ended.argmax()), self.size)
            if final_observation(info) is not None:
                raise self._wrong_mode("its info has a final observation, as in SAME_STEP mode")

    def _reset_lanes(self, lanes: np.ndarray) -> tuple[Any, np.ndarray, dict[int, Any]]:
        """Resets the marked lanes. Gives the observations, those lanes' rows, and their infos."""
        codec, ids = self.codecs.observations, np.flatnonzero(lanes)
        if self._source.resets_one_by_one:
            results = (
                self._source.reset_lane(lane, self.options.reset_options) for lane in ids.tolist()
            )
            pairs = (read_reset(result, codec) for result in results)
            fresh, infos = zip(*((codec.encode(x), info or {}) for x, info in pairs), strict=True)
            by_lane = dict(zip(ids.tolist(), infos, strict=True))
            return nest.stack(codec.structure, fresh), np.arange(len(ids)), by_lane
        raw, infos = read_reset(
            self._source.reset_lanes(lanes, self.options.reset_options), codec, ids.shape
        )
        count = codec.batch_size(raw)
        rows = ids if count == self.size else np.arange(len(ids))
        places = zip(ids.tolist(), rows.tolist(), strict=True)
        by_lane = {lane: lane_info(infos, row, count) for lane, row in places}
        return codec.encode_batch(raw, count), rows, by_lane

    def _require_reset_happened(self, ended_again: np.ndarray) -> None:
        if (by_source := ended_again & ~self._timed_out).any():
            raise self._wrong_mode(
                f"lane {by_source.argmax()} ended on the call that should reset it"
            )

    def _require_others_unmoved(self, old: np.ndarray, new: np.ndarray, lanes: np.ndarray) -> None:
        is_comparable = self._source.is_bare and len(new) == self.size
        if is_comparable and old[~lanes].tobytes() != new[~lanes].tobytes():
            raise ValueError(
                f"{self._source.name}: expected reset(options={{'reset_mask': mask}}) to leave "
                "the other lanes alone, but their observations changed. Reset only those lanes."
            )

    def _wrong_mode(self, evidence: str) -> ValueError:
        return ValueError(
            f"{self._source.name}: expected resets in {self._mode.name} mode, but {evidence}. Set "
            "metadata['autoreset_mode'] to the mode that it really has."
        )

    def _finish(self, observations: Any, outcomes: np.ndarray) -> Any:
        """Gives the observations that the agent sees, with any `info_keys` added."""
        if self._finals is not None:
            self._finals.remember(observations)
        if self.codecs.info is None:
            return observations
        infos = [self._shown_info(lane, outcome) for lane, outcome in enumerate(outcomes.tolist())]
        infos = self._with_masks(infos, outcomes.tolist())
        return self.codecs.info.attach_batch(observations, infos, outcomes.tolist())

    def _with_masks(self, infos: list[Any], outcomes: list[int]) -> list[Any]:
        """Adds `action_masks()` to the infos, except in lanes that terminated or were reset."""
        wanted = [
            MASK_KEY not in info and outcome <= TRUNCATED
            for info, outcome in zip(infos, outcomes, strict=True)
        ]
        is_shown = MASK_KEY in self.options.info_spaces and any(wanted)
        if not is_shown or (masks := self.masks_by_method(wanted)) is None:
            return infos
        return [
            with_mask(info, partial(operator.getitem, masks, lane)) if wanted[lane] else info
            for lane, info in enumerate(infos)
        ]

    def _shown_info(self, lane: int, outcome: int) -> Any:
        """The info that belongs with the observation that the lane shows."""
        if outcome >= TRUNCATED:
            return final_info(lane_info(self._infos, lane, self.size))
        return self._reset_infos[lane] if lane in self._reset_infos else self._running_info(lane)

    def _running_info(self, lane: int) -> Any:
        """The info of the episode that the source is now playing in this lane."""
        info = lane_info(self._infos, lane, self.size)
        if "final_info" in info or final_observation(info) is None:
            return info
        # A VecEnv gives the ended episode's info, and keeps the new one's apart, if at all.
        stand_in = {MASK_KEY: info[MASK_KEY]} if MASK_KEY in info else {}
        return lane_info(self._source.reset_infos(), lane, self.size) or stand_in

    def seed(self, seeds: list[int] | None) -> None:
        source = self._source
        if seeds is not None and not source.abilities.takes_seed:
            problem = f"seed: {type(self.gym).__name__} cannot be seeded"
            if not self.options.late_start:
                raise UnfitEnvError(problem, "Give its reset a seed argument, or pass no seed.")
            warn(f"{problem}, so its episodes may not repeat.")
            seeds = None
        if seeds is not None:
            source.require_seeds(seeds)
        self._seeds = seeds

    def change_options(self, changes: Mapping[str, Any]) -> None:
        changed = replace(self.options, **changes)
        options = changed.reset_options
        self._source.require_options(options)
        if self._held is not None:
            self._held.set_options(options)
        elif options is not None and not self._resets_lanes:
            if self._infos is not None and self._source.abilities.may_ignore_reset_mask:
                raise ValueError(
                    f"reset_options: the test of whether {self._source.name} can reset one lane "
                    "would break off its episodes. Set them before the first reset."
                )
            if self._obstacle is not None:
                raise UnfitEnvError(
                    f"reset_options: {self._source.name} {self._obstacle}, so the episodes that it "
                    "starts by itself would get none",
                    _USE_LOAD_BATCH,
                )
            self._resets_lanes = True
        self.options = changed

    def get_info(self) -> Any:
        if not self._reset_infos:
            return self._infos
        lanes = [lane_info(self._infos, lane, self.size) for lane in range(self.size)]
        lanes = [self._reset_infos.get(lane, info) for lane, info in enumerate(lanes)]
        return merge_infos(lanes) if isinstance(self._infos, Mapping) else lanes

    def render(self, mode: str) -> Any:
        return self._source.render(mode, self.options.render_kwargs)

    def has_mask_method(self) -> bool:
        return self._source.has_mask_method()

    def masks_by_method(self, wanted: Sequence[bool] | None = None) -> Any:
        masks = self._source.lane_masks(wanted)
        if masks is None or self._ended is None or self._mode is not Autoreset.SAME_STEP:
            return masks
        is_reset = self._ended & ~self._timed_out  # its mask is that of the next episode
        return [None if is_reset[lane] else mask for lane, mask in enumerate(masks)]

    def set_attr(self, name: str, values: Sequence[object]) -> None:
        if self._source.has_lane_envs:
            super().set_attr(name, values)
        else:
            self._source.set_attr(name, values)

    def set_everywhere(self, name: str, value: object) -> None:
        is_own = has_attribute(self.gym, name)  # of the vector env, or of a wrapper around it
        if is_own:
            set_attribute(self.gym, name, value)
        if not is_own or (
            self._source.has_lane_envs and has_attribute(self._source.base.envs[0], name)
        ):
            super().set_everywhere(name, value)

    def visit(self, visitor: Visitor, arguments: Sequence[Any]) -> list[Any]:
        if self._source.has_lane_envs:
            pairs = zip(self._source.base.envs, arguments, strict=True)
            return [visitor(env, *own) for env, own in pairs]
        raise NotImplementedError(
            f"{self._source.name} gives no access to single lanes. Reach the vector env itself as "
            "`env.gym`, or use tfa_bridge.load_batch."
        )

    def close(self) -> None:
        self._source.close()
