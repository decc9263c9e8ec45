"""Reaching the envs inside a batch, and a list of factories."""

from functools import partial

import gym
import gymnasium
import pytest
from gymnasium.vector import SyncVectorEnv

from tfa_bridge import load_batch, wrap_env

from support import vectors
from support.envs import Reporter, Scripted

KINDS = [
    {},
    *(pytest.param(k, marks=pytest.mark.slow) for k in ({"workers": 2}, {"parallel": True})),
]


class Dial(gymnasium.Wrapper):
    level = 1

    def scaled(self, factor, *, name=0):
        return self.level * factor + name


def make():
    return Dial(gymnasium.make("CartPole-v1"))


@pytest.mark.parametrize("kind", KINDS)
def test_they_work_as_on_gymnasiums_vector_envs(kind):
    def use(env):
        env.set_attr("gravity", [1.0, 2.0]), env.set_attr("level", 3), env.set_attr("new", "x")
        with pytest.raises(ValueError, match="2"):
            env.set_attr("gravity", [1.0])
        names = ("gravity", "level", "new")
        return *map(env.get_attr, names), env.call("scaled", 2), env.call("get_wrapper_attr", "new")

    with load_batch(make, 2, **kind) as batch:
        assert (
            use(batch) == use(SyncVectorEnv([make] * 2)) == use(wrap_env(SyncVectorEnv([make] * 2)))
        )
        assert batch.call("scaled", 2, name=1) == (7, 7)
        assert [env.gravity for env in batch.get_attr("unwrapped")] == [1, 2]
        with pytest.raises(ValueError, match="batch's reset"):
            batch.call("reset")
        batch.gravity = 5.0
        assert batch.get_attr("gravity") == (5, 5)


def test_an_attribute_is_set_under_old_wrappers_that_forward_reads():
    batch = load_batch(partial(gym.make, "CartPole-v1"), 1)
    batch.set_attr("gravity", 1.0)
    assert batch.gym[0].unwrapped.gravity == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_list_of_factories_gives_each_lane_its_own(kind):
    with load_batch([partial(Scripted, length=n) for n in (1, 2, 3)], **kind) as batch:
        batch.reset()
        assert batch.get_attr("length") == (1, 2, 3)
        assert batch.step([0] * 3).is_last().tolist() == [True, False, False]


def test_each_id_of_a_list_keeps_its_own_limit_and_the_count_is_checked():
    batch = load_batch(["CartPole-v0", "CartPole-v1"], 2)
    assert [spec.max_episode_steps for spec in batch.get_attr("spec")] == [200, 500]
    for arguments in (([Scripted], 2), ([],), (Scripted,)):
        with pytest.raises(ValueError, match="num_envs: expected"):
            load_batch(*arguments)


@pytest.mark.parametrize("name", ["pop", "append", "index", "gravity"])
def test_a_batch_has_no_attribute_of_its_list_and_names_the_way_to_its_envs(name):
    with pytest.raises(AttributeError, match=rf"use get_attr\('{name}'\)"):
        getattr(load_batch(make, 2), name)


def test_an_assignment_on_a_vector_env_reaches_its_lanes_or_its_own_code_or_is_refused():
    old = gym.vector.SyncVectorEnv([partial(gym.make, "CartPole-v1")])
    for source in (old, vectors.WithEnvs([make]), SyncVectorEnv([make])):
        wrap_env(source).gravity = 1.0
        assert source.envs[0].unwrapped.gravity == 1
    native = gymnasium.make_vec("CartPole-v1", 2)
    wrap_env(native).gravity = 1.0
    assert native.unwrapped.gravity == 1
    with pytest.raises(AttributeError, match="gravity: the bridge cannot reach the envs"):
        wrap_env(vectors.WithEnvMethod([make])).gravity = 1.0


@pytest.mark.slow
def test_the_new_workers_of_an_async_vector_env_get_what_was_set():
    with wrap_env(gymnasium.vector.AsyncVectorEnv([partial(Reporter, "raise")])) as batch:
        batch.level = 3
        batch.reset()
        with pytest.raises(ZeroDivisionError):
            batch.step([1])
        with pytest.warns(UserWarning, match="made anew"):
            batch.reset()
        assert batch.get_attr("level") == (3,)
