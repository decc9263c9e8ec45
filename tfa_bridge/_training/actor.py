"""Playing the lanes of an env with a policy."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

import tensorflow as tf
from tf_agents.policies import TFPolicy, py_policy
from tf_agents.trajectories import PolicyStep, TimeStep

from .._agents import AdaptedEnvironment, Nest, RawObservations
from .._sampling.arrays import random_stream
from .._spaces import nest
from .._spaces.errors import at_index, first_index
from .._spaces.masks import MASK_KEY, Mask
from .calls import Call, batched
from .steps import Arrays, Step, TrainingError

_MOST_IDLE_CALLS = 10_000
_USE_CHECK = "`tfa-bridge check` can find and replay the fault."


class Decision(NamedTuple):
    """The leaves of a PolicyStep."""

    action: Arrays
    state: Arrays
    info: Arrays


class CompiledPolicy(py_policy.PyPolicy):
    """A TF policy for a batch of one size, called on arrays.

    Attributes:
        inputs: The specs of what `call` and `act` take: a time step's leaves, then the state's.
    """

    def __init__(
        self, policy: TFPolicy, lanes: int, random: np.random.Generator, xla: bool
    ) -> None:
        super().__init__(policy.time_step_spec, policy.action_spec)
        self._policy, self._specs = policy, (policy.time_step_spec, policy.policy_state_spec)
        self._actions = nest.describe_specs(policy.action_spec, "action")
        self._initial = [x.numpy() for x in tf.nest.flatten(policy.get_initial_state(lanes))]
        self._action_end = len(nest.leaves(self._actions))
        self.inputs = batched(self._specs, lanes)
        self.call = Call(lambda _, tensors: self.act(tensors), self.inputs, random, xla)

    def act(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Acts in a graph. The policy itself restarts the state of a lane that is FIRST."""
        step = self._policy.action(*tf.nest.pack_sequence_as(self._specs, tensors))
        return list(tf.nest.flatten(step))

    def decision(self, outputs: Arrays) -> Decision:
        """Names what `call` or `act` gave."""
        first, second = self._action_end, self._action_end + len(self._initial)
        return Decision(outputs[:first], outputs[first:second], outputs[second:])

    def _get_initial_state(self, batch_size: int) -> Arrays:
        return self._initial

    def _action(self, time_step: TimeStep, policy_state: Arrays, seed: object = None) -> PolicyStep:
        decision = self.decision(self.call(nest.leaves(time_step) + policy_state))
        return PolicyStep(nest.pack(self._actions, decision.action), decision.state)


class Actor:
    """Gives one step of every lane at a time, and refuses values that nothing could learn from.

    Attributes:
        policy_inputs: The present time step and state, as the policy takes them.
        decision: What the policy makes of those. The updater may work it out, to save a call.
    """

    def __init__(
        self,
        env: AdaptedEnvironment,
        policy: CompiledPolicy,
        random: np.random.Generator,
        checks_mask: bool = False,
        raw: RawObservations | None = None,
    ) -> None:
        """With `raw`, its steps have the observations from before they were normalised."""
        self._env, self.policy, self._random, self._raw = env, policy, random, raw
        self._actions = nest.describe_specs(env.action_spec(), "action")
        self._random_actions = random_stream(self._actions, random, (env.batch_size,))
        self._mask = Mask(self._actions, "parts") if checks_mask else None
        leaves = nest.leaves(nest.describe_specs(env.observation_spec(), "observation"))
        self._floats = [(i, leaf.path) for i, leaf in enumerate(leaves) if leaf.dtype.kind == "f"]
        self._state: Arrays = policy.get_initial_state(env.batch_size)
        self._idle_calls = 0
        self.policy_inputs: Arrays = []
        self.decision: Decision | None = None

    def reset(self) -> None:
        """Starts an episode in every lane."""
        self._see(self._env.reset)

    def step(self, *, at_random: bool = False) -> Step:
        """Steps every lane once, with the policy's action or a random one."""
        before, observation, state = self._now, self._observation, self._state
        taken, self._state, info = self._decide()
        action = next(self._random_actions) if at_random else nest.pack(self._actions, taken)
        if self._mask is not None:
            action = self._allowed(self._mask, action, at_random)
        if at_random:
            taken = nest.leaves(action)
        self._see(self._env.step, action)
        step = Step(before.step_type, observation, taken, info, *self._outcome(), state)
        self._idle_calls = 0 if np.count_nonzero(step.valid) else self._idle_calls + 1
        if self._idle_calls > _MOST_IDLE_CALLS:
            raise TrainingError(
                f"every lane has only repeated LAST for {_MOST_IDLE_CALLS:,} calls. Start each "
                "episode with FIRST."
            )
        return step

    def peek(self) -> Step:
        """Gives a step with the present observation, and an action that is not taken."""
        kind, (action, _, info) = self._now.step_type, self._decide()
        return Step(kind, self._observation, action, info, *self._outcome(), self._state)

    def _outcome(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._now.step_type, self._now.reward, self._now.discount

    def _decide(self) -> Decision:
        return self.decision or self.policy.decision(self.policy.call(self.policy_inputs))

    def _see(self, call: Callable[..., TimeStep], *action: Nest) -> None:
        try:
            self._now = now = call(*action)
        except Exception as error:
            notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
            raise TrainingError(
                f"the env's {'step' if action else 'reset'} raised {type(error).__name__}: "
                f"{str(error).rstrip('.')}.{notes} {_USE_CHECK}"
            ) from error
        observation = nest.leaves(now.observation)
        self._observation = self._raw.read() if self._raw else observation
        self.policy_inputs, self.decision = [*now[:3], *observation, *self._state], None
        _require_finite(now.reward, "reward")
        for place, path in self._floats:
            _require_finite(observation[place], path)

    def _allowed(self, mask: Mask, action: Nest, may_change: bool) -> Nest:
        allowed = mask.allowed(self._now.observation[MASK_KEY], MASK_KEY, (self._env.batch_size,))
        if (obeying := mask.obey(action, allowed, self._random)) is not action and not may_change:
            raise TrainingError(
                "the agent from build_agent chose an action that the mask forbids. Give it "
                "tfa_bridge.mask_splitter, as the page on masks shows."
            )
        return obeying


def _require_finite(array: np.ndarray, path: str) -> None:
    if not np.vdot(array, array) < np.inf and not (finite := np.isfinite(array)).all():
        lane, *index = first_index(~finite)
        raise TrainingError(
            f"lane {lane}, {path}: expected a finite number, found "
            f"{array[lane][tuple(index)]}{at_index(tuple(index))}. {_USE_CHECK}"
        )
