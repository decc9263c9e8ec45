"""A run's policies, as functions of arrays."""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeAlias

import numpy as np

import tensorflow as tf
from tf_agents.policies import TFPolicy, py_policy
from tf_agents.trajectories import PolicyStep, TimeStep

from .._spaces import nest
from .calls import Call, batched
from .steps import Arrays, Decision

StandIns: TypeAlias = Mapping[int, tf.Variable]  # by the id of a policy's own variable


class ArrayPolicy(Protocol):
    """A policy for a batch of one size. Each nest is the list of its leaves."""

    initial_state: Arrays

    def refresh(self) -> None:
        """Takes in the agent's weights, which have changed."""

    def decide(self, outcome: Sequence[np.ndarray], observation: Arrays, state: Arrays) -> Decision:
        """Acts on a step type, reward and discount. The state restarts in a lane that is FIRST."""


class CompiledPolicy:
    """Any TF policy, traced once."""

    def __init__(
        self,
        policy: TFPolicy,
        lanes: int,
        random: np.random.Generator,
        xla: bool,
        weights: StandIns | None = None,
    ) -> None:
        """With `weights`, it acts on those in place of the policy's own."""
        specs = policy.time_step_spec, policy.policy_state_spec
        self.initial_state = [x.numpy() for x in tf.nest.flatten(policy.get_initial_state(lanes))]
        self._action_end = len(tf.nest.flatten(policy.action_spec))

        def act(seed: tf.Tensor, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
            # Both swaps are inside one call, so nothing else can see the other weights.
            swapped = (
                [(x, x.read_value(), weights[id(x)]) for x in policy.variables()] if weights else []
            )
            for variable, _, other in swapped:
                variable.assign(other)
            decided = policy.action(*tf.nest.pack_sequence_as(specs, tensors))
            for variable, own, _ in swapped:
                variable.assign(own)
            return list(tf.nest.flatten(decided))

        self._call = Call(act, batched(specs, lanes), random, xla)

    def refresh(self) -> None:
        """Does nothing, since the graph reads the agent's own variables."""

    def decide(self, outcome: Sequence[np.ndarray], observation: Arrays, state: Arrays) -> Decision:
        """Acts in each lane."""
        outputs = self._call([*outcome, *observation, *state])
        first, second = self._action_end, self._action_end + len(state)
        return Decision(outputs[:first], outputs[first:second], outputs[second:])


class AsPyPolicy(py_policy.PyPolicy):
    """An `ArrayPolicy` with the specs of the TF policy that it stands for, as `evaluate` takes."""

    def __init__(self, policy: ArrayPolicy, like: TFPolicy) -> None:
        super().__init__(like.time_step_spec, like.action_spec)
        self._arrays, self._actions = policy, nest.describe_specs(like.action_spec, "action")

    def _get_initial_state(self, batch_size: int) -> Arrays:
        return self._arrays.initial_state

    def _action(self, time_step: TimeStep, policy_state: Arrays, seed: object = None) -> PolicyStep:
        observation = nest.leaves(time_step.observation)
        action, state, _ = self._arrays.decide(time_step[:3], observation, policy_state)
        return PolicyStep(nest.pack(self._actions, action), state)
