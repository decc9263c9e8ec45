"""Logged episodes as the rows that a driver would have collected from an env."""

import zlib

import numpy as np

from tf_agents.environments import PyEnvironment

from ..._agents import AdaptedEnvironment, Nest
from ..._envs.base import BridgeEnvironment
from ..._episodes.time_limit import NO_LIMIT
from ..._sources.layers import envs_inside, inner_time_limits
from ..._sources.results import LAST
from ..._spaces import nest
from ..._spaces.masks import MASK_KEY
from ..spaces import Spaces
from ..steps import Arrays
from .reading import Reader


class Episodes:
    """Keeps the values in the env's own encoding, and adapts only the rows that are asked for.

    So a one-hot or a stack takes no memory, and the statistics are always the env's present ones.
    """

    def __init__(self, data: object, env: PyEnvironment) -> None:
        self._adapted = adapted = env if isinstance(env, AdaptedEnvironment) else None
        self._spaces = spaces = Spaces.of(adapted) if adapted else Spaces.shown_by(env)
        inside = envs_inside(env)
        limits = [limit for layer in inside for limit in inner_time_limits(layer)]
        self._discounts = np.array([1, 1, 1, 0], np.float32)  # by outcome
        if bridge := next((x for x in inside if isinstance(x, BridgeEnvironment)), None):
            options, self._discounts = bridge._stepper.lanes.options, bridge._stepper._discounts
            limits.append(options.max_episode_steps or NO_LIMIT)
            if options.terminal_on_life_loss:
                raise ValueError(
                    "terminal_on_life_loss: logged episodes end where their flags say. Leave it "
                    "out, and split them at each lost life."
                )
        reward = nest.describe_specs(env.time_step_spec().reward, "reward")
        obeys_mask = adapted is None or adapted._plan.observations.has_mask
        self.columns = Reader(spaces, reward, min(limits, default=NO_LIMIT), obeys_mask).read(data)

    def __len__(self) -> int:
        """Counts the rows: each step, and the boundary after each episode."""
        return len(self.columns.outcome)

    def __str__(self) -> str:
        checksum = 0
        for column in self.columns.flat():
            checksum = zlib.crc32(column.reshape(-1).view(np.uint8).data, checksum)
        return f"{len(self) - len(self.columns.starts):,} steps with the checksum {checksum:08x}"

    def add_to_statistics(self) -> None:
        """Adds every observation to the statistics of `normalize`, if the env keeps any."""
        stream = self._adapted and self._adapted._stream
        for rows in self.columns.blocks() if stream and stream.learns and stream.moments else ():
            assert stream
            encoded = stream.plan.encode(self._seen(rows))
            stream.set_totals([x.with_rows(encoded[i]) for i, x in stream.moments.items()])

    def rows(self, places: np.ndarray) -> Arrays:
        """Gives a flattened Trajectory with the outer axes of `places`, which wrap round."""
        columns, places = self.columns, places % len(self)
        following = columns.outcome[(places + 1) % len(self)]
        kind, next_kind = (
            np.minimum(x, LAST).astype(np.int32) for x in (columns.outcome[places], following)
        )
        seen, taken = self._seen(places), [x[places] for x in columns.action]
        if self._adapted:
            seen = self._as_agent_sees(seen, places, kind)
            taken = self._adapted._plan.actions.to_agent(nest.pack(self._spaces.action, taken))
        rewards = [x[places] for x in columns.reward]
        discount = self._discounts[following]
        return [kind, *nest.leaves(seen), *nest.leaves(taken), next_kind, *rewards, discount]

    def _seen(self, places: np.ndarray | slice) -> Nest:
        return nest.pack(self._spaces.observation, [x[places] for x in self.columns.observation])

    def _as_agent_sees(self, seen: Nest, places: np.ndarray, kind: np.ndarray) -> Nest:
        assert self._adapted
        plan, moments = self._adapted._plan.observations, self._adapted._stream.moments
        shown = seen
        if plan.stacks:  # an episode's first observation stands in for those before it
            starts = self.columns.starts[self.columns.starts.searchsorted(places, "right") - 1]
            back = np.arange(1 - plan.options.stack, 1)
            earlier = self._seen(np.maximum(places[..., None] + back, starts[..., None]))
            pairs = zip(plan.stacks, plan.arrange(plan.encode(earlier), moments), strict=True)
            arrays = [x.show(array.reshape(places.shape + x.kept.shape)) for x, array in pairs]
            shown = plan.finish(arrays, seen)
        elif plan.changes:
            shown = plan.finish(plan.arrange(plan.encode(seen), moments), seen)
        if plan.mask:
            checked = plan.mask.checked(seen[MASK_KEY], shown[MASK_KEY], kind)
            shown = nest.rebuild(shown, {**shown, MASK_KEY: checked})
        return shown
