"""`adapt` warns of a mask that it leaves unused, and of an episode that has no FIRST."""

import threading
import warnings

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

from tfa_bridge import BridgeWarning, adapt, load, load_batch, to_tf_env, wrap_env

from tf_agents.environments import BatchedPyEnvironment, PyEnvironment
from tf_agents.specs import BoundedArraySpec
from tf_agents.trajectories import time_step

from support.envs import Scripted
from support.games import Relay


class MaskMethod(Scripted):
    calls = 0

    def __init__(self):
        super().__init__(action_space=spaces.Discrete(3))

    def action_masks(self):
        self.calls += 1
        return np.array([True, False, True])


class WithInfo(Scripted):
    """Only its steps have an info."""

    def __init__(self, make_info=lambda: {"action_mask": np.int8([1, 0, 1])}):
        super().__init__(action_space=spaces.Discrete(3))
        self.make_info = make_info

    def step(self, action):
        return *super().step(action)[:4], self.make_info()


def warnings_of_a_run(make, agent="dqn"):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        env = adapt(make(), agent)
        tf_env = to_tf_env(env)
        for _ in range(2):
            tf_env.reset()
            for _ in range(4):
                tf_env.step(np.zeros(tf_env.batch_size, np.int64))
        env.close()
    return [str(each.message) for each in caught if each.category is BridgeWarning]


@pytest.mark.parametrize(
    ("make", "place"),
    [
        (lambda: load("Taxi"), "info/action_mask"),
        (lambda: load_batch("Taxi", 2), "info/action_mask"),
        (lambda: BatchedPyEnvironment([load("Taxi")], False), "info/action_mask"),
        (lambda: wrap_env(Relay()), "info/action_mask"),
        (lambda: wrap_env(SyncVectorEnv([WithInfo] * 2)), "info/action_mask"),
        (lambda: wrap_env(MaskMethod()), "action_masks()"),
        (lambda: wrap_env(SyncVectorEnv([MaskMethod] * 2)), "action_masks()"),
    ],
)
def test_a_mask_that_is_left_unused_is_warned_of_once(make, place):
    (warning,) = warnings_of_a_run(make)
    assert warning.startswith(f"{place}: this mask is left unused")
    assert "info_keys=['action_mask']" in warning


@pytest.mark.slow
def test_looking_for_a_mask_reaches_workers_and_harms_none():
    (warning,) = warnings_of_a_run(lambda: load_batch(MaskMethod, 1, parallel=True))
    assert warning.startswith("action_masks()")

    def unpicklable():
        return WithInfo(lambda: {"lock": threading.Lock()})

    assert warnings_of_a_run(lambda: load_batch(unpicklable, 1, parallel=True)) == []


def test_a_mask_that_is_used_is_not_warned_of():
    assert warnings_of_a_run(lambda: load("Taxi", info_keys=["action_mask"])) == []
    assert warnings_of_a_run(lambda: wrap_env(MaskMethod(), info_keys=["action_mask"])) == []


def test_adapt_itself_warns_where_it_can_and_runs_nothing():
    with pytest.warns(BridgeWarning, match="action_masks"):
        adapt(wrap_env(inner := MaskMethod()), "dqn")
    assert inner.calls == 0
    seen = spaces.Dict(place=spaces.Discrete(2), action_mask=spaces.MultiBinary(2))
    mixed = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)])
    with pytest.warns(BridgeWarning, match="only an action that is all discrete can be masked"):
        adapt(wrap_env(Scripted(seen, mixed)), "ppo")


class NeverFirst(PyEnvironment):
    steps = 0

    def observation_spec(self):
        return BoundedArraySpec((1,), np.float32, 0, 1)

    def action_spec(self):
        return BoundedArraySpec((), np.int64, 0, 1)

    def _reset(self):
        return time_step.restart(np.float32([0]))

    def _step(self, action):
        self.steps += 1
        return (time_step.transition if self.steps % 2 else time_step.termination)(
            np.float32([0]), 1
        )


@pytest.mark.parametrize("make", [NeverFirst, lambda: BatchedPyEnvironment([NeverFirst()], False)])
def test_a_step_from_last_to_mid_is_warned_of_once(make):
    (warning,) = warnings_of_a_run(make)
    assert "expected FIRST or LAST, found MID" in warning
