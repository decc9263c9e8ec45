"""What follows an exception inside a step or a reset."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from tfa_bridge import GymWrapper, adapt, load_batch, to_gymnasium, wrap_env

from tf_agents.environments import wrappers

from support.envs import Reporter, Scripted


class Subclass(GymWrapper):
    def _step(self, action):
        return super()._step(action)


@pytest.mark.parametrize(
    "make",
    [
        lambda lane: Subclass(lane()),
        lambda lane: wrap_env(lane(), env_wrappers=[wrappers.RunStats]),
        lambda lane: adapt(load_batch(lane, 1), "dqn"),
        pytest.param(lambda lane: load_batch(lane, 1, parallel=True), marks=pytest.mark.slow),
        pytest.param(
            lambda lane: wrap_env(AsyncVectorEnv([lane], context="spawn")), marks=pytest.mark.slow
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*made anew")
def test_step_says_to_reset_and_reset_recovers(make):
    with make(partial(Reporter, "raise")) as env:
        env.reset()
        with pytest.raises((ZeroDivisionError, RuntimeError), match="blew up"):
            env.step([1] if env.batched else 1)
        with pytest.raises(RuntimeError, match=r"Call reset\(\)"):
            env.step([0] if env.batched else 0)
        assert env.reset().is_first() and env.step([0] if env.batched else 0).is_mid()


def test_a_time_step_that_cannot_be_encoded_is_not_skipped():
    env = adapt(wrap_env(Scripted(spaces.Discrete(2), observation=lambda env: env.t)), "dqn")
    env.reset(), env.step(0)
    with pytest.raises(ValueError, match="found 2"):
        env.step(0)
    with pytest.raises(RuntimeError, match="reset"):
        env.step(0)
    assert env.reset().is_first() and env.step(0).is_mid()


@pytest.mark.parametrize("failure", [OSError, None], ids=["raises", "malformed"])
@pytest.mark.parametrize(
    "make",
    [
        lambda f: wrap_env(f()),
        lambda f: load_batch(f, 2),
        lambda f: wrap_env(SyncVectorEnv([f] * 2)),
    ],
)
def test_a_failed_reset_keeps_its_seed(make, failure):
    lanes, is_failing = [], True

    def observe(env):
        if is_failing and env is lanes[-1]:
            if failure:
                raise failure
            return np.zeros(7)
        return np.zeros(2, np.float32)

    env = make(lambda: lanes.append(Scripted(observation=observe)) or lanes[-1])
    env.seed(5)
    with pytest.raises((OSError, ValueError)):
        env.reset()
    with pytest.raises(RuntimeError, match="reset"):
        env.step([0, 0])
    is_failing = False
    env.reset(), env.reset()
    for seed, lane in enumerate(lanes, 5):
        assert [given for given, _ in lane.resets] == [seed, seed, None]


@pytest.mark.parametrize("ignored", [np.nan, 99, None, 0.5])
@pytest.mark.parametrize("space", [spaces.Discrete(3), spaces.MultiDiscrete([2, 3])])
@pytest.mark.parametrize("agent", [None, "dqn"])
@pytest.mark.parametrize("size", [None, 2])
def test_the_action_after_last_is_ignored(size, agent, space, ignored):
    make = partial(Scripted, None, space, length=1)
    env = load_batch(make, size) if size else wrap_env(make())
    env = adapt(env, agent) if agent else env
    shape = (size,) * bool(size) + env.action_spec().shape
    env.reset(), env.step(np.zeros(shape, int))
    assert env.step(np.full(shape, ignored)).is_first().all()


def test_the_way_back_needs_a_reset_after_a_failed_one():
    raw = Scripted()
    env = to_gymnasium(wrap_env(raw))
    env.reset()
    raw.results["observation"] = None
    with pytest.raises(ValueError, match="None"):
        env.reset()
    with pytest.raises(Exception, match=r"Call reset\(\)"):
        env.step(0)
