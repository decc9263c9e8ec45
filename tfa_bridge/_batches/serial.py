"""Lanes stepped one after another, in this process."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from .._episodes.game import Game
from .._episodes.lane import EnvRunner, Lane, TimeStepLane
from .._episodes.opponents import Move, Turn
from .._episodes.seat import Seat, seated
from .._episodes.time_limit import warn_of_inner_limit
from .._sources.apis import open_lane_source
from .._sources.layers import innermost
from .._sources.rendering import stack_frames
from .._sources.results import merge_infos
from .._spaces import nest
from .._spaces.errors import SpaceError
from . import Batch, Lanes, Visitor
from .plan import EnvPlan, require_distinct, require_same_spaces


class SerialLanes(Lanes):
    """Steps envs one after another. `first_env` numbers a share of a larger batch."""

    def __init__(
        self,
        plans: Sequence[EnvPlan],
        first_env: int = 0,
        make: Callable[[EnvPlan], tuple[Any, Any]] = EnvPlan.make,
    ) -> None:
        self.options = plans[0].options
        self.env_count = len(plans)
        self._envs: list[EnvRunner] = []
        self._lanes: list[Lane] = []
        self._games: list[Game] = []
        self._first_env, self.lanes_per_env = first_env, 1
        by_base: dict[int, object] = {}
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            for plan in plans:
                env, wrapped = make(plan)
                if (twin := by_base.get(id(innermost(env)))) is not None:
                    require_distinct(twin, env)
                by_base[id(innermost(env))] = env
                self._add(env, wrapped, plan)
            on_failure.pop_all()
        self.size, self.codecs = len(self._lanes), self._lanes[0].codecs
        self.gym = [env.gym for env in self._envs]
        self.has_idle_lanes = bool(self._games)
        warn_of_inner_limit(self._lanes[0].source, plans[0].options.max_episode_steps or 0)

    def _add(self, env: object, wrapped: object, plan: EnvPlan) -> None:
        unit: EnvRunner
        source: Any = seated(open_lane_source(env), plan.options)
        if source.abilities.kind == "game":
            unit = game = Game(source, plan.options)
            self._games.append(game)
            lanes: Sequence[Lane] = game.lanes
        else:
            kind = TimeStepLane if source.abilities.restarts_itself else Lane
            unit = kind(source, plan.options, wrapped if source.env is env else None)
            lanes = [unit]
        self._envs.append(unit)
        if not self._lanes:
            self.lanes_per_env = len(lanes)
        first = self._first_env * self.lanes_per_env
        if (len(lanes), type(unit)) != (self.lanes_per_env, type(self._envs[0])):
            raise unequal_agents(first + len(self._lanes), self.lanes_per_env, len(lanes))
        for lane in lanes:
            self._lanes.append(lane)
            codecs = self._lanes[0].codecs
            require_same_spaces(codecs, lane.codecs, first + len(self._lanes) - 1, first)
            codecs.absorb(lane.codecs)
            lane.use(codecs)  # so that each warning comes once

    def reset(self) -> Batch:
        self._each(Game.reset, self._games, [()] * len(self._games))
        return self._gather(type(self._lanes[0]).start, self._lanes)

    def decode(self, actions: Any) -> Any:
        ended = np.frombuffer(bytes([lane.done for lane in self._lanes]), bool)
        return self.codecs.decode_lanes(self.codecs.actions.decode_each, actions, ended)

    def step(self, decoded: Sequence[Any]) -> Batch:
        if self._games:
            width = self.lanes_per_env
            by_game = [(decoded[i : i + width],) for i in range(0, self.size, width)]
            self._each(Game.advance, self._games, by_game)
        return self._gather(type(self._lanes[0]).advance, decoded)

    def begin_turns(self, decoded: Sequence[Any] | None) -> list[Turn | None]:
        def begin(lane: Lane, action: Any) -> Turn | None:
            seat: Seat = lane.gym
            if decoded is None or lane.done:
                return seat.begin_game(lane.next_seed, lane.reset_options)
            return seat.begin_move(action)

        actions = [None] * self.size if decoded is None else decoded
        return self._each(begin, self._lanes, [(action,) for action in actions])

    def answer_turns(self, moves: Sequence[Move | None]) -> list[Turn | None]:
        return self.visit(lambda seat, move: move and seat.answer(move), [(x,) for x in moves])

    def _gather(
        self, method: Callable[[Any, Any], tuple[int, Any, Any]], arguments: Iterable[Any]
    ) -> Batch:
        # One flat list: a tuple kept for each lane would wake the garbage collector.
        flat: list[Any] = []
        try:
            for lane, argument in zip(self._lanes, arguments, strict=True):
                flat += method(lane, argument)
        except BaseException as error:
            self._name_lane(error, len(flat) // 3)
            raise
        codecs, discounts = self.codecs, None
        if codecs.gives_discount:
            discounts = np.array([lane.own_discount() for lane in self._lanes], np.float32)
        observations = nest.stack(codecs.observation_structure, flat[2::3])
        return np.array(flat[::3]), codecs.rewards.stack(flat[1::3]), observations, discounts

    def seed(self, seeds: list[int] | None) -> None:
        by_env = [(None,)] * self.env_count if seeds is None else [(seed,) for seed in seeds]
        self._each(lambda env, seed: env.seed(seed), self._envs, by_env)

    def change_options(self, changes: Mapping[str, Any]) -> None:
        for env in self._envs:
            env.change_options(changes)
        self.options = self._envs[0].options

    def lane_infos(self) -> list[Any]:
        return [lane.info for lane in self._lanes]

    def get_info(self) -> Any:
        return merge_infos(self.lane_infos())

    def frames(self, mode: str) -> list[Any]:
        return self._each(EnvRunner.render, self._envs, [(mode,)] * self.env_count)

    def render(self, mode: str) -> Any:
        return stack_frames(self.frames(mode))

    def visit(self, visitor: Visitor, arguments: Sequence[Any]) -> list[Any]:
        return self._each(visitor, self.gym, arguments)

    def close(self) -> None:
        with ExitStack() as closing:  # closes all, even if one raises
            for env in self._envs:
                closing.callback(env.close)

    def _each(self, method: Visitor, envs: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
        results: list[Any] = []
        try:
            for env, own in zip(envs, arguments, strict=True):
                results.append(method(env, *own))
        except BaseException as error:
            self._name_lane(error, len(results) * self.lanes_per_env)
            raise
        return results

    def _name_lane(self, error: BaseException, index: int) -> None:
        """Adds to an exception the number of the lane that raised it."""
        lane = self._first_env * self.lanes_per_env + index
        if isinstance(error, SpaceError):
            raise error.in_lane(lane) from None
        if hasattr(error, "add_note"):  # Python 3.11
            error.add_note(f"Raised in lane {lane} of the batch.")


def unequal_agents(lane: int, expected: int, found: int) -> ValueError:
    """Builds the error for a batch whose envs differ in their API or their number of agents."""
    return ValueError(
        f"lane {lane}: expected an env of the same kind as the first, with {expected} agents, "
        f"found one with {found}. Give all envs the same API and the same agents."
    )
