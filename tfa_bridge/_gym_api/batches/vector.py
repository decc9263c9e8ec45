"""A vector env's episode ends, turned into TF-Agents' order of time steps.

TF-Agents wants LAST with the true final observation, and then one call that ignores the action
and gives FIRST. Only NEXT_STEP holds a lane still for that call. Elsewhere the lane takes a hidden
step with the others and is then reset again; or, if it cannot be reset alone, the observation
after the hidden step is its FIRST.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._episodes.options import EnvOptions, warn_of_inner_limit
from ..._sources.infos import lane_info, merge_infos
from ..._sources.layers import find_attribute
from ..._spaces import nest
from ..._spaces.errors import SpaceError, warn
from ..._spaces.masks import MASK_KEY
from ..calls import FIRST, MID, TERMINATED, TRUNCATED
from ..encoded import Codecs
from .base import Batch, Lanes
from .sources import Autoreset, copy_rows, final_observation, open_source, space_prefix

_LOST_FINAL = (
    "the final observation is lost: LAST repeats the observation before it, and has discount 0 "
    "even after a time-out"
)


class VectorLanes(Lanes):
    def __init__(self, env: Any, options: EnvOptions) -> None:
        self.gym = env
        self.codecs = Codecs(env, options, space_prefix(env))
        self._source = source = open_source(env, self.codecs.observations, self.codecs.actions)
        self.size = source.size
        self._structure = self.codecs.observations.structure
        self._all_mid = np.full(self.size, MID)
        self._limit = options.max_episode_steps
        self._options = options
        self._reset_options = options.reset_options
        self._seeds: list[int] | None = None
        self._infos: Any = None
        self._reset_infos: dict[int, Any] = {}  # of the lanes that were reset after the step
        self._ended: np.ndarray | None = None  # the lanes that gave LAST; None for no lane
        self._same_step = source.autoreset is Autoreset.SAME_STEP
        self._may_hide_steps = bool(self._limit) or source.autoreset is not Autoreset.NEXT_STEP
        self._warned = self._same_step and not source.resets_one_lane
        self._refuse_what_cannot_work(options)
        if self._warned:
            warn(
                f"{source.name}: it resets a lane within the step that ends it, and cannot reset "
                "one lane alone, so the first step of every later episode is lost: FIRST is the "
                f"observation after it. If its info has no terminal_observation, {_LOST_FINAL}. "
                "tfa_bridge.load_batch loses nothing."
            )
        if source.is_mode_guessed:
            warn(
                f"{source.name}: it does not say how it resets its lanes, so NEXT_STEP is assumed. "
                "Set metadata['autoreset_mode'] to a gymnasium.vector.AutoresetMode."
            )
        for lane in getattr(source.base, "envs", [])[:1]:
            warn_of_inner_limit(lane, self._limit)
        self.codecs.observe_info(options, lambda: lane_info(source.reset()[1], 0, self.size))

    def _refuse_what_cannot_work(self, options: EnvOptions) -> None:
        name, cure = self._source.name, "Use tfa_bridge.load_batch, which does it in each lane."
        if self._limit and not self._source.resets_one_lane:
            raise ValueError(
                f"max_episode_steps: {name} cannot reset one lane alone, so a time limit could not "
                f"start a new episode there. Put the limit inside the env. Or: {cure}"
            )
        if options.terminal_on_life_loss:
            raise ValueError(f"terminal_on_life_loss: {name} resets its lanes itself. {cure}")

    def reset(self) -> Any:
        seeds, self._seeds = self._seeds, None
        raw, self._infos = self._source.reset(seeds, self._reset_options)
        self._reset_infos, self._ended = {}, None
        self._steps = np.zeros(self.size, np.int64)
        self._cut = np.zeros(self.size, bool)  # ended by our limit, unknown to the source
        observations = self.codecs.observations.encode_batch(raw, self.size)
        return self._finish(observations, np.full(self.size, FIRST))

    def step(self, actions: Any) -> Batch:
        source, starting = self._source, self._ended
        again = None
        if starting is not None and self._may_hide_steps:
            again = self._lanes_to_reset_again(starting)
            if self._same_step or again is not None:
                actions = self._prepare_hidden_step(actions, starting)
        result = source.call_step(source.decode(actions))
        raw, rewards, terminated, truncated, self._infos = source.five_values(result)
        observations = self.codecs.observations.encode_batch(raw, self.size)
        firsts = None if starting is None else starting.nonzero()[0]  # indices are the faster
        rewards = self.codecs.rewards.encode(rewards, (self.size,), firsts)
        self._reset_infos = {}

        ended = terminated | truncated
        outcomes = self._all_mid.copy()
        any_ended = np.count_nonzero(ended)
        if any_ended:
            outcomes[ended.nonzero()] = TRUNCATED
            outcomes[terminated.nonzero()] = TERMINATED
            if starting is not None and True in ended[firsts].tolist():
                if source.autoreset is Autoreset.NEXT_STEP:
                    self._require_reset_happened(ended & starting & ~self._cut)
                ended[starting] = False
                any_ended = np.count_nonzero(ended)
        if firsts is not None:
            outcomes[firsts] = FIRST
        if any_ended and (self._same_step or self._infos):
            self._recover_final_observations(observations, outcomes, ended)
        if again is not None:
            self._reset_again(observations, again)
        if self._limit:
            self._steps += 1
            self._steps[outcomes == FIRST] = 0
            self._cut = (self._steps >= self._limit) & ~ended
            outcomes[self._cut] = TRUNCATED
            ended |= self._cut
            any_ended = np.count_nonzero(ended)
        self._ended = ended if any_ended else None
        return outcomes, rewards, self._finish(observations, outcomes)

    def _lanes_to_reset_again(self, starting: np.ndarray) -> np.ndarray | None:
        if self._source.autoreset is Autoreset.NEXT_STEP:
            return self._cut if self._limit and self._cut.any() else None
        return starting if self._source.resets_one_lane else None

    def _prepare_hidden_step(self, actions: Any, starting: np.ndarray) -> Any:
        """The starting lanes' actions are meant to be ignored, so they are made harmless."""
        structure = self.codecs.actions.structure
        self._source.decode(actions)  # raises on a wrong batch before any lane moves
        infos = {lane: self._running_info(lane) for lane in np.flatnonzero(starting).tolist()}
        finished = starting & ~self._cut
        if self._source.autoreset is Autoreset.DISABLED and finished.any():
            infos.update(self._reset_lanes(finished)[2])  # it refuses to step a finished lane
        safe = []
        for leaf, part in zip(
            nest.leaves(structure), nest.flatten(structure, actions, "action"), strict=True
        ):
            array = np.array(part).reshape(self.size, *leaf.shape)
            array[starting] = np.clip(np.nan_to_num(array[starting]), leaf.low, leaf.high)
            if leaf is structure and leaf.is_discrete and not leaf.shape:
                for lane, info in infos.items():
                    allowed = np.flatnonzero(info.get(MASK_KEY, ())) + leaf.low
                    if allowed.size and array[lane] not in allowed:
                        array[lane] = allowed[0]
            safe.append(array)
        return nest.pack(structure, safe)

    def _require_reset_happened(self, ended_again: np.ndarray) -> None:
        if np.count_nonzero(ended_again):
            raise self._wrong_mode(
                f"lane {ended_again.argmax()} ended on the call that should reset it"
            )

    def _wrong_mode(self, evidence: str) -> ValueError:
        return ValueError(
            f"{self._source.name}: expected resets in {self._source.autoreset.name} mode, but "
            f"{evidence}. Set metadata['autoreset_mode'] to the mode that it really has."
        )

    def _recover_final_observations(self, observations: Any, outcomes: Any, ended: Any) -> None:
        if not self._same_step:
            if (
                final_observation(lane_info(self._infos, int(ended.argmax()), self.size))
                is not None
            ):
                raise self._wrong_mode("its info has a final observation, as in SAME_STEP mode")
            return
        for lane in np.flatnonzero(ended).tolist():
            final = final_observation(lane_info(self._infos, lane, self.size))
            if final is None:
                copy_rows(self._structure, observations, lane, self._previous, lane)
                outcomes[lane] = TERMINATED  # so that nothing is learnt from the stand-in
                if not self._warned:
                    self._warned = True
                    warn(f"{self._source.name}: its info has no final_obs, so {_LOST_FINAL}.")
                continue
            try:
                copy_rows(
                    self._structure, observations, lane, self.codecs.observations.encode(final), ...
                )
            except SpaceError as error:
                raise error.in_lane(lane) from None

    def _reset_lanes(self, lanes: np.ndarray) -> tuple[Any, np.ndarray, dict[int, Any]]:
        """The observations, their rows that belong to `lanes`, and those lanes' infos."""
        raw, infos = self._source.reset_lanes(lanes, self._reset_options)
        count, ids = self._source.rows(raw), np.flatnonzero(lanes)
        rows = ids if count == self.size else np.arange(len(ids))
        pairs = zip(ids.tolist(), rows.tolist(), strict=True)
        by_lane = {lane: lane_info(infos, row, count) for lane, row in pairs}
        return self.codecs.observations.encode_batch(raw, count), rows, by_lane

    def _reset_again(self, observations: Any, lanes: np.ndarray) -> None:
        fresh, rows, self._reset_infos = self._reset_lanes(lanes)
        is_bare = self.gym is self._source.base  # wrappers may transform the others anew
        for old, new in zip(nest.leaves(observations), nest.leaves(fresh), strict=True):
            moved = is_bare and not self._same_step and len(new) == self.size
            if moved and old[~lanes].tobytes() != new[~lanes].tobytes():
                raise ValueError(
                    f"{self._source.name}: expected reset(options={{'reset_mask': mask}}) to leave "
                    "the other lanes alone, but their observations changed. Reset only those lanes."
                )
        copy_rows(self._structure, observations, lanes, fresh, rows)

    def _finish(self, observations: Any, outcomes: np.ndarray) -> Any:
        if self._same_step:
            self._previous = nest.map_leaves(np.copy, observations)
        if self.codecs.info is None:
            return observations
        first, last = outcomes == FIRST, outcomes >= TRUNCATED
        infos = [self._true_info(lane, last[lane]) for lane in range(self.size)]
        return self.codecs.info.attach_batch(observations, infos, first, last)

    def _true_info(self, lane: int, last: bool) -> Any:
        """The info that belongs with the observation that the lane shows."""
        if last:
            info = lane_info(self._infos, lane, self.size)
            return info.get("final_info", info)
        return self._reset_infos[lane] if lane in self._reset_infos else self._running_info(lane)

    def _running_info(self, lane: int) -> Any:
        """The info of the episode that the source is now playing in this lane."""
        info = lane_info(self._infos, lane, self.size)
        if "final_info" not in info and final_observation(info) is not None:
            # A VecEnv gives the ended episode's info, and keeps the new one's apart.
            return lane_info(find_attribute(self.gym, "reset_infos", None), lane, self.size) or info
        return info

    def seed(self, seeds: list[int] | None) -> None:
        self._seeds = seeds

    def set_reset_options(self, options: Any) -> None:
        self._reset_options = options

    def info(self) -> Any:
        if not self._reset_infos:
            return self._infos
        lanes = [lane_info(self._infos, lane, self.size) for lane in range(self.size)]
        lanes = [self._reset_infos.get(lane, info) for lane, info in enumerate(lanes)]
        return merge_infos(lanes) if isinstance(self._infos, Mapping) else lanes

    def render(self, mode: str) -> Any:
        return self._source.render(mode, self._options.render_kwargs)

    def close(self) -> None:
        if hasattr(self.gym, "close"):
            self.gym.close()
