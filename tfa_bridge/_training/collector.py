"""Stepping the env with the agent's exploring policy, and counting what happens."""

from collections.abc import Callable

import numpy as np

import tensorflow as tf
from tf_agents.policies import TFPolicy, py_policy
from tf_agents.trajectories import PolicyStep, TimeStep

from .._agents.adapted import AdaptedEnvironment
from .._sampling.arrays import random_stream
from .._sources.results import LAST
from .._spaces import nest
from .._spaces.errors import at_index, first_index
from .._spaces.masks import MASK_KEY, Mask
from .calls import Arrays, Call, batched

_MOST_IDLE_CALLS = 10_000
_USE_CHECK = "`tfa-bridge check` can find and replay the fault."


class TrainingError(RuntimeError):
    """Something that ends a run. `train` adds the step, and what has been kept."""


class FlatPolicy(py_policy.PyPolicy):
    """A feed-forward TF policy for a batch of one size, called on arrays."""

    def __init__(
        self, policy: TFPolicy, lanes: int, random: np.random.Generator, xla: bool
    ) -> None:
        super().__init__(policy.time_step_spec, policy.action_spec)
        self._actions = nest.describe_specs(policy.action_spec, "action")

        def act(*tensors: tf.Tensor) -> list[tf.Tensor]:
            step = policy.action(tf.nest.pack_sequence_as(policy.time_step_spec, tensors))
            return [*tf.nest.flatten(step.action), *tf.nest.flatten(step.info)]

        self.act, self.inputs = act, batched(policy.time_step_spec, lanes)
        self.call = Call(act, self.inputs, random, xla)

    def _action(self, time_step: TimeStep, policy_state: object, seed: object = None) -> PolicyStep:
        return PolicyStep(nest.pack(self._actions, self.call(nest.leaves(time_step))))


class Collector:
    """Gives one row of experience at a time, and keeps the figures of the episodes that end."""

    def __init__(
        self,
        env: AdaptedEnvironment,
        policy: FlatPolicy,
        random: np.random.Generator,
        gamma: float,
        checks_mask: bool,
    ) -> None:
        lanes = env.batch_size
        self._env, self.policy, self._gamma = env, policy, gamma
        self._actions = nest.describe_specs(env.action_spec(), "action")
        self._random_actions = random_stream(self._actions, random, (lanes,))
        self._mask = Mask(self._actions) if checks_mask else None
        self._random = random
        leaves = nest.leaves(nest.describe_specs(env.observation_spec(), "observation"))
        self._floats = [(1, "reward")]  # by their places in a flat time step
        self._floats += [(3 + i, x.path) for i, x in enumerate(leaves) if x.dtype.kind == "f"]
        self._now: TimeStep | None = None
        self.seen: Arrays = []  # the present time step
        self.chosen: Arrays = []  # the policy's outputs for it, once they are known
        self._returns, self._discounted = np.zeros((2, lanes))
        self._lengths, self._idle_calls = np.zeros(lanes, np.int64), 0
        # The return, length and discounted return of each episode since the caller last cleared it.
        self.episodes: list[tuple[float, int, float]] = []

    def step(self, *, at_random: bool = False) -> tuple[Arrays, int]:
        """Steps every lane once. Gives the row, and how many lanes took a step of an episode."""
        row, outputs = self.choose()
        if at_random:
            action = next(self._random_actions)
            row[-len(outputs) :] = [*(taken := nest.leaves(action)), *outputs[len(taken) :]]
        else:
            action = nest.pack(self._actions, outputs)
        if self._mask is not None:
            self._require_allowed(self._mask, action)
        after = self._see(self._env.step, action)
        return [*row, *after[:3]], self._count(row[0] != LAST, after)

    def choose(self) -> tuple[Arrays, Arrays]:
        """Gives the front part of a row for the present observation, and the policy's outputs."""
        if self._now is None:
            self._see(self._env.reset)
        outputs = self.chosen or self.policy.call(self.seen)
        return [self.seen[0], *self.seen[3:], *outputs], outputs

    def last_row(self) -> Arrays:
        """Gives a row for the present observation, without stepping the env."""
        return [*self.choose()[0], *self.seen[:3]]

    def _see(self, call: Callable[..., TimeStep], *action: object) -> TimeStep:
        try:
            self._now = time_step = call(*action)
        except Exception as error:
            notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
            raise TrainingError(
                f"the env's {'step' if action else 'reset'} raised {type(error).__name__}: "
                f"{str(error).rstrip('.')}.{notes} {_USE_CHECK}"
            ) from error
        self.seen, self.chosen = nest.leaves(time_step), []
        for place, path in self._floats:
            array = self.seen[place]
            if not np.vdot(array, array) < np.inf and not (finite := np.isfinite(array)).all():
                lane, *index = first_index(~finite)
                raise TrainingError(
                    f"lane {lane}, {path}: expected a finite number, found "
                    f"{array[lane][tuple(index)]}{at_index(tuple(index))}. {_USE_CHECK}"
                )
        return time_step

    def _require_allowed(self, mask: Mask, action: object) -> None:
        assert self._now is not None
        allowed = mask.allowed(self._now.observation[MASK_KEY], MASK_KEY, self._lengths.shape)
        if mask.obey(action, allowed, self._random) is not action:
            raise TrainingError(
                "the agent from build_agent chose an action that the mask forbids. Give it "
                "tfa_bridge.mask_splitter, as the page on masks shows."
            )

    def _count(self, has_moved: np.ndarray, after: TimeStep) -> int:
        rewards = after.reward * has_moved
        self._returns += rewards
        self._discounted += rewards * self._gamma**self._lengths
        self._lengths += has_moved
        for lane in np.flatnonzero(has_moved & (after.step_type == LAST)).tolist():
            self.episodes.append((self._returns[lane], self._lengths[lane], self._discounted[lane]))
            self._returns[lane] = self._discounted[lane] = self._lengths[lane] = 0
        count = int(np.count_nonzero(has_moved))
        self._idle_calls = 0 if count else self._idle_calls + 1
        if self._idle_calls > _MOST_IDLE_CALLS:
            raise TrainingError(
                f"every lane has only repeated LAST for {_MOST_IDLE_CALLS:,} calls. Start each "
                "episode with FIRST."
            )
        return count
