"""PyEnvironments and dm_envs as lanes, and discounts on the way there and back."""

from collections import namedtuple
from functools import partial

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from tfa_bridge import (
    adapt,
    check_env,
    load,
    load_batch,
    to_gymnasium,
    to_tf_env,
    wrap_env,
)

from tf_agents.bandits.environments.bandit_py_environment import BanditPyEnvironment
from tf_agents.environments import BatchedPyEnvironment, PyEnvironment, wrappers
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories import time_step as ts

from support.envs import Scripted
from support.native import Countdown
from support.values import assert_same

View = namedtuple("View", "clock parts")


class Fading(PyEnvironment):
    """Its discounts are 0.5, 0.25 and `last`. Everything about it is nested."""

    def __init__(self, last=0.0):
        super().__init__(handle_auto_reset=True)
        self.last = last

    def observation_spec(self):
        return View(BoundedArraySpec((), np.int32, 0, 3), [ArraySpec((2,), np.float64)])

    def action_spec(self):
        return {"pick": BoundedArraySpec((), np.int32, 0, 2)}

    def reward_spec(self):
        return {"gain": ArraySpec((2,), np.float32), "cost": ArraySpec((), np.float32)}

    def _time_step(self, step_type, pick, discount):
        reward = {"gain": np.float32([pick, 2 * pick]), "cost": np.float32(-pick)}
        observation = View(np.int32(self.t), [np.array([self.t, pick], float)])
        return ts.TimeStep(step_type, reward, np.float32(discount), observation)

    def _reset(self):
        self.t = 0
        return self._time_step(ts.StepType.FIRST, 0, 1)

    def _step(self, action):
        assert action["pick"].dtype == np.int32
        self.t += 1
        step_type = ts.StepType.LAST if self.t == 3 else ts.StepType.MID
        return self._time_step(step_type, action["pick"], [0.5, 0.25, self.last][self.t - 1])


@pytest.mark.parametrize("kind", [{}, pytest.param({"workers": 2}, marks=pytest.mark.slow)])
def test_native_lanes_equal_stocks_batch(kind):
    makers = [Fading, partial(Fading, 0.75)]
    stock = BatchedPyEnvironment([make() for make in makers], False)
    with load_batch(makers, **kind) as batch:
        assert (batch.time_step_spec(), batch.action_spec()) == (
            stock.time_step_spec(),
            stock.action_spec(),
        )
        for call in range(9):
            action = {"pick": np.int32([call % 3, 1])}
            assert_same(batch.step(action), stock.step(action))


class Bandit(BanditPyEnvironment):
    def __init__(self):
        super().__init__(ArraySpec((), np.float32), BoundedArraySpec((), np.int32, 0, 3))

    def _observe(self):
        return np.float32(0)

    def _apply_action(self, action):
        return np.float32(action)


@pytest.mark.parametrize(
    "make", [Bandit, lambda: wrappers.FixedLength(wrap_env(Scripted(length=2)), 4)]
)
def test_a_native_lane_decides_what_follows_its_last(make):
    batch, single = load_batch(make, 1), make()
    for call in range(12):
        ours, theirs = batch.step([call % 3]), single.step(np.array(call % 3))
        assert [part.item() for part in ours[:3]] == list(theirs[:3])


def test_options_apply_on_top_of_a_native_lanes_own_discounts():
    batch = load_batch(lambda: wrappers.RunStats(Fading()), 1, discount=0.5, max_episode_steps=2)
    steps = [batch.step({"pick": [0]}) for _ in range(4)]
    assert [(s.step_type[0], s.discount[0]) for s in steps] == [
        (0, 1),
        (1, 0.25),
        (2, 0.125),
        (0, 1),
    ]
    batch.set_attr("last", 0.5)
    assert batch.gym[0].wrapped_env().last == 0.5


def test_our_own_envs_as_lanes_keep_their_seeds_and_kinds():
    ours, direct = (load_batch(f, 2, seed=4) for f in (lambda: load("Taxi"), "Taxi"))
    ours, direct = adapt(ours, "dqn"), adapt(direct, "dqn")
    assert_same([ours.step([1, 2]) for _ in range(5)], [direct.step([1, 2]) for _ in range(5)])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("mid at reset", "reset/step_type: expected FIRST, found MID"),
        ("early restart", "step/step_type: expected MID or LAST, found FIRST"),
        ("no restart", "expected FIRST or LAST, found MID"),
        ("no time step", "expected a TimeStep"),
        ("discount", "discount: expected a number from 0 to 1"),
    ],
)
def test_faults_of_a_native_lane_are_named(fault, message):
    batch = load_batch(partial(Countdown, fault), 1)
    with pytest.raises(ValueError, match=message):
        [batch.step([action]) for action in ((1, 0, 1) if fault == "no restart" else [1] * 4)]


def test_what_a_native_lane_cannot_do_is_said():
    with pytest.raises(NotImplementedError, match="Countdown cannot be seeded"):
        load_batch(Countdown, 1, seed=0)
    with pytest.raises(ValueError, match="found the batched"):
        load_batch(lambda: load_batch(Countdown, 2), 1)


def back():
    return to_gymnasium(Fading())


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrap_env(back()),
        lambda: load_batch(back, 1),
        *(
            lambda m=m: wrap_env(SyncVectorEnv([back_scalar], autoreset_mode=m))
            for m in AutoresetMode
        ),
    ],
)
def test_discounts_survive_the_round_trip(make):
    env = make()
    discounts = [env.step({"pick": [0]}).discount.item() for _ in range(8)]
    assert discounts == [1, 0.5, 0.25, 0] * 2


def back_scalar():
    class Scalar(Fading):
        reward_spec = PyEnvironment.reward_spec

        def _time_step(self, *arguments):
            return super()._time_step(*arguments)._replace(reward=np.float32(1))

    return to_gymnasium(Scalar())


def test_a_raw_dm_env():
    dm_env = pytest.importorskip("dm_env")

    class Walk(dm_env.Environment):
        def observation_spec(self):
            return {"x": dm_env.specs.Array((1,), np.float64)}

        def action_spec(self):
            return dm_env.specs.DiscreteArray(3)

        def reset(self):
            self.x = 0.0
            return dm_env.restart({"x": np.array([self.x])})

        def step(self, action):
            self.x += 1
            make = dm_env.truncation if self.x == 2 else dm_env.transition
            return make(float(action), {"x": np.array([self.x])}, 0.5)

    for env in (wrap_env(Walk()), load_batch(Walk, 1)):
        steps = [env.step([2]) for _ in range(4)]
        assert [[part.item() for part in step[:3]] for step in steps] == [
            [0, 0, 1],
            [1, 2, 0.5],
            [2, 2, 0.5],
            [0, 0, 1],
        ]
        assert env.action_spec() == BoundedArraySpec((), np.int32, 0, 2)
    check_env(Walk, steps=60).raise_for_errors(strict=True)


@pytest.mark.parametrize(
    "around", [lambda env: env, lambda env: BatchedPyEnvironment([env], False)]
)
def test_the_tf_env_refuses_an_episode_with_no_first(around):
    env = to_tf_env(around(Countdown("no restart")))
    env.reset(), env.step([0])
    with pytest.raises(ValueError, match=r"expected FIRST or LAST, found MID.*handle_auto_reset"):
        env.step([1])
