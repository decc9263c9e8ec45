"""An attribute that is set on a wrapper reaches the env, or is refused."""

import threading

import gym
import gymnasium
import pytest

from tfa_bridge import GymWrapper, load_batch, suite_gym, to_gymnasium, to_tf_env, wrap_env

from tf_agents.environments import BatchedPyEnvironment, TFPyEnvironment, wrappers

from support.envs import Scripted

STACKS = {
    "bare": wrap_env,
    "limited": lambda raw: suite_gym.wrap_env(raw, max_episode_steps=9),
    "Gym wrappers": lambda raw: wrap_env(
        raw, gym_env_wrappers=[gym.wrappers.RecordEpisodeStatistics, gymnasium.Wrapper]
    ),
    "TF-Agents' wrappers": lambda raw: wrap_env(raw, env_wrappers=[wrappers.RunStats] * 2),
    "TF env": to_tf_env,
    "stock's TF env": lambda raw: TFPyEnvironment(load_batch(lambda: raw, 1)),
    "TF env on a thread": lambda raw: to_tf_env(wrappers.RunStats(wrap_env(raw)), isolation=True),
}


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("name", ["length", "not_there_yet"])
def test_it_reaches_the_env(stack, name):
    raw = Scripted()
    env = STACKS[stack](raw)
    setattr(env, name, 1)
    assert getattr(raw, name) == 1 and name not in vars(env)
    env.close()


def test_it_stops_at_the_wrapper_that_has_it_and_may_be_private():
    raw = Scripted()
    env = wrap_env(gymnasium.wrappers.RecordEpisodeStatistics(raw))
    env._stats_key = "score"
    assert env.gym._stats_key == "score" and not hasattr(raw, "_stats_key")


def test_an_isolated_env_is_set_on_its_own_thread():
    threads = []

    class Tied(Scripted):
        level = property(fset=lambda self, value: threads.append(threading.current_thread()))

    env = to_tf_env(Tied, isolation=True)
    env.level = 1
    env.close()
    assert len(threads) == 1 and threads != [threading.current_thread()]


@pytest.mark.parametrize(
    ("make", "name", "fix"),
    [
        (wrap_env, "action_space", "before"),
        (wrap_env, "_discount", "Pass discount"),
        (wrap_env, "done", "unwrapped.done"),
        (wrap_env, "seed", "unwrapped.seed"),
        (to_tf_env, "batch_size", "unwrapped.batch_size"),
        (wrap_env, "_max_episode_steps", "max_episode_steps to load"),
        (lambda raw: to_gymnasium(wrap_env(raw)), "length", "py_env"),
        (lambda raw: to_tf_env(BatchedPyEnvironment([wrap_env(raw)], False)), "length", "each"),
        (lambda raw: TFPyEnvironment(wrap_env(raw)), "length", "each"),
    ],
)
def test_what_would_have_no_effect_is_refused(make, name, fix):
    with pytest.raises(AttributeError, match=f"{name}: .*{fix}"):
        setattr(make(Scripted()), name, 1)


@pytest.mark.parametrize(
    ("base", "wrap"), [(GymWrapper, lambda raw: raw), (wrappers.RunStats, wrap_env)]
)
def test_a_users_subclass_keeps_its_own_attributes(base, wrap):
    class Counting(base):
        def _reset(self):
            self.length = 0
            return super()._reset()

    raw = Scripted(length=5)
    env = Counting(wrap(raw))
    env.reset()
    assert (env.length, raw.length) == (0, 5)
