"""Playing the lanes of an env with a policy."""

from collections.abc import Callable

import numpy as np

from tf_agents.trajectories import TimeStep

from .._agents import AdaptedEnvironment, Nest, RawObservations
from .._batches import RepeatedDeaths
from .._sources.results import FIRST, LAST
from .._spaces import nest
from .._spaces.errors import at_index, first_index
from .._spaces.masks import MASK_KEY, Mask
from .envs import lanes_of
from .exploration import RandomActions
from .policies import ArrayPolicy
from .steps import Arrays, Step, TrainingError

_MOST_IDLE_CALLS = 10_000
_USE_CHECK = "`tfa-bridge check` can find and replay the fault."


class Actor:
    """Gives one step of every lane at a time, and refuses values that nothing could learn from."""

    def __init__(
        self,
        env: AdaptedEnvironment,
        policy: ArrayPolicy,
        random: np.random.Generator,
        *,
        longest_repeat: int = 1,
        opening_share: float = 0,
        checks_mask: bool = False,
        raw: RawObservations | None = None,
    ) -> None:
        """With `raw`, its steps have the observations from before they were normalised.

        While any actions are random, at least `opening_share` of the episodes' first ones are.
        """
        self._opening_share, self._lanes = opening_share, lanes_of(env)
        self._env, self.policy, self._random, self._raw = env, policy, random, raw
        self._actions = nest.describe_specs(env.action_spec(), "action")
        self._random_actions = RandomActions(self._actions, env.batch_size, random, longest_repeat)
        self._mask = Mask(self._actions, "parts") if env._plan.observations.has_mask else None
        self._checks_mask = checks_mask
        leaves = nest.leaves(nest.describe_specs(env.observation_spec(), "observation"))
        self._floats = [(i, leaf.path) for i, leaf in enumerate(leaves) if leaf.dtype.kind == "f"]
        self._state, self._idle_calls = policy.initial_state, 0

    def reset(self) -> None:
        """Starts an episode in every lane."""
        self._see(self._env.reset)

    def step(self, random_share: float = 0) -> Step:
        """Steps every lane once. That share of the actions is random, and not the policy's."""
        before, observation, state = self._now, self._stored, self._state
        taken, self._state, info = self.policy.decide(before[:3], self._shown, state)
        if random_share:
            share: float | np.ndarray = random_share
            if self._opening_share > random_share:
                share = np.where(before[0] == FIRST, self._opening_share, random_share)
            taken = self._random_actions.mix(taken, share, self._allowed)
        if self._checks_mask and self._allowed(taken) is not taken:
            raise TrainingError(
                "the agent from build_agent chose an action that the mask forbids. Give it "
                "tfa_bridge.mask_splitter, as the page on masks shows."
            )
        self._see(self._env.step, nest.pack(self._actions, taken))
        kind, reward, discount, _ = self._now
        step = Step(before[0], observation, taken, info, kind, reward, discount, state)
        if self._lanes and (lost := self._lanes.take_lost()) is not None:
            # There the step has no result, and becomes the boundary between two episodes.
            step = step._replace(step_type=np.where(lost, np.int32(LAST), before[0]), lost=lost)
        self._idle_calls = 0 if np.count_nonzero(step.valid) else self._idle_calls + 1
        if self._idle_calls > _MOST_IDLE_CALLS:
            raise TrainingError(
                f"every lane has only repeated LAST for {_MOST_IDLE_CALLS:,} calls. Start each "
                "episode with FIRST."
            )
        return step

    def peek(self) -> Step:
        """Gives a step with the present observation, and an action that is not taken."""
        kind, reward, discount, _ = self._now
        action, _, info = self.policy.decide(self._now[:3], self._shown, self._state)
        return Step(kind, self._stored, action, info, kind, reward, discount, self._state)

    def _see(self, call: Callable[..., TimeStep], *action: Nest) -> None:
        try:
            self._now = now = call(*action)
        except RepeatedDeaths as error:
            raise TrainingError(str(error)) from error.__cause__
        except Exception as error:
            notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
            raise TrainingError(
                f"the env's {'step' if action else 'reset'} raised {type(error).__name__}: "
                f"{str(error).rstrip('.')}.{notes} {_USE_CHECK}"
            ) from error
        self._shown = nest.leaves(now.observation)
        self._stored = self._raw.read() if self._raw else self._shown
        _require_finite(now.reward, "reward")
        for place, path in self._floats:
            _require_finite(self._shown[place], path)

    def _allowed(self, leaves: Arrays) -> Arrays:
        """Gives the same list if the mask allows the action, and else a random allowed one."""
        if self._mask is None:
            return leaves
        lanes, action = (self._env.batch_size,), nest.pack(self._actions, leaves)
        allowed = self._mask.allowed(self._now.observation[MASK_KEY], MASK_KEY, lanes)
        obeying = self._mask.obey(action, allowed, self._random)
        return leaves if obeying is action else nest.leaves(obeying)


def _require_finite(array: np.ndarray, path: str) -> None:
    if not np.vdot(array, array) < np.inf and not (finite := np.isfinite(array)).all():
        lane, *index = first_index(~finite)
        raise TrainingError(
            f"lane {lane}, {path}: expected a finite number, found "
            f"{array[lane][tuple(index)]}{at_index(tuple(index))}. {_USE_CHECK}"
        )
