"""One Gym or Gymnasium env as a PyEnvironment."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tf_agents.environments import wrappers
from tf_agents.trajectories.time_step import StepType

from .._episodes.lane import Lane
from .._episodes.options import EnvOptions
from .._sources import snapshots
from .._sources.apis import open_single_source
from .._sources.layers import find_attribute, layers
from .._spaces.describe import MaxSize
from .base import BridgeEnvironment
from .state import EnvState, open_state
from .stepping import DiscountStepper, SingleStepper


class _SingleEnvironment(BridgeEnvironment):
    _stepper: SingleStepper

    @property
    def done(self) -> bool:
        """Whether the episode has ended, by the time limit too."""
        return self._stepper.lanes.done

    @property
    def _lane(self) -> Lane | None:
        """The lane, through which the checker reaches the raw env; None for a user's subclass."""
        return self._stepper.lanes if type(self) in (GymWrapper, TimeLimit) else None

    def get_state(self) -> Any:
        """The env's own `get_state()` if it has one, with all that `set_state` must put back."""
        env, stepper = self._gym_env, self._stepper
        owner = snapshots.state_owner(env)
        own = None if owner is None else snapshots.try_deepcopy(owner.get_state())
        progress = {name: getattr(stepper.lanes, name) for name in Lane.PROGRESS}
        extra = progress, stepper.time_step, stepper.is_broken
        saved = snapshots.take(snapshots.layers_to_save(env), layers(env), extra)
        return EnvState(own, {"env": saved})

    def set_state(self, state: Any) -> None:
        """Takes a state from `get_state`, or one that was built for the env's own `set_state`."""
        env, stepper, lane = self._gym_env, self._stepper, self._stepper.lanes
        own, saved = open_state(state)
        if not saved or snapshots.state_owner(env) is not None:
            if (setter := find_attribute(env, "set_state", None)) is None:
                raise NotImplementedError(
                    f"set_state: {lane.source.name} has no set_state method. Give it one, or "
                    "pass a state that came from get_state()."
                )
            setter(snapshots.try_deepcopy(own) if saved else own)
        if saved:
            extra = snapshots.restore(saved["env"], snapshots.layers_to_save(env), layers(env))
            progress, stepper.time_step, stepper.is_broken = extra
            lane.resume(progress)
        elif stepper.time_step is not None:  # or the next step would reset the state away
            stepper.time_step = stepper.time_step._replace(step_type=StepType.MID)
            lane.resume({"steps": 0 if lane.done else lane.steps, "done": False})


class GymWrapper(_SingleEnvironment):
    """Any single Gym or Gymnasium env as a PyEnvironment. See `wrap_env` for the arguments."""

    def __init__(
        self,
        gym_env: Any,
        discount: float = 1.0,
        spec_dtype_map: Mapping[Any, Any] | None = None,
        match_obs_space_dtype: bool = True,
        auto_reset: bool = True,
        simplify_box_bounds: bool = True,
        render_kwargs: Mapping[str, Any] | None = None,
        *,
        max_size: MaxSize = None,
    ) -> None:
        lane = gym_env  # `wrap_env` passes a lane that has its further options
        if not isinstance(lane, Lane):
            options = EnvOptions(
                spec_dtype_map=spec_dtype_map,
                render_kwargs=render_kwargs,
                max_size=max_size,
                match_obs_space_dtype=match_obs_space_dtype,
            )
            lane = Lane(open_single_source(gym_env), options)
        super().__init__(auto_reset)
        self._discount = discount
        # A subclass may change time steps in `_step`, so PyEnvironment decides on its resets.
        direct = type(self) is GymWrapper
        kind = DiscountStepper if lane.codecs.gives_discount else SingleStepper
        stepper = kind(lane, discount, auto_reset and direct)
        self._open(stepper, simplify=simplify_box_bounds, direct=direct)
        self._is_built = direct  # a subclass may set attributes of its own at any time


class TimeLimit(_SingleEnvironment, wrappers.TimeLimit):
    """TF-Agents' TimeLimit around a `GymWrapper`: what `wrap_env` gives for a limited env.

    The two objects share one episode and one count of its steps. LAST at the limit keeps its
    discount.
    """

    def __init__(self, env: GymWrapper) -> None:
        wrappers.PyEnvironmentBaseWrapper.__init__(self, env, env._handle_auto_reset)
        self._open(env._stepper)
        self._is_built = True

    @property
    def _duration(self) -> int:
        return self._stepper.lanes.limit

    @_duration.setter
    def _duration(self, duration: int) -> None:
        self._stepper.lanes.limit = duration

    @property
    def _num_steps(self) -> int:
        return self._stepper.lanes.steps
