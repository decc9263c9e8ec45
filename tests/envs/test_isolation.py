import threading
from multiprocessing.pool import ThreadPool

import gin
import gymnasium
import numpy as np
import pytest

from tfa_bridge import load, load_batch, to_tf_env

import tensorflow as tf

from support.values import assert_same


class Tied(gymnasium.Env):
    """Notes every thread that touches it."""

    metadata = {"render_modes": ["rgb_array"]}
    observation_space = action_space = gymnasium.spaces.Discrete(3)

    def __init__(self):
        self.threads, self.closed = set(), 0
        self.touch()

    def touch(self):
        self.threads.add(threading.current_thread())
        return 0

    @property
    def level(self):
        return self.touch()

    def reset(self, *, seed=None, options=None):
        return self.touch(), {}

    def step(self, action):
        if action == 2:
            raise SystemExit("stop")
        return self.touch(), 1.0, False, False, {}

    def render(self):
        return np.full((2, 2, 3), self.touch(), np.uint8)

    def close(self):
        self.closed += 1 + self.touch()


@pytest.mark.parametrize("lanes", [0, 2])
def test_every_call_reaches_the_env_on_the_thread_that_made_it(lanes):
    made = []

    def make():
        made.append(Tied())
        return made[-1]

    env = to_tf_env((lambda: load_batch(make, lanes)) if lanes else make, isolation=True)
    action = tf.zeros(env.batch_size, tf.int64)
    env.seed(1), env.reset(), env.step(action), env.render(), env.get_info()
    tf.function(lambda: [env.reset(), env.step(action), env.current_time_step()])()
    assert env.pyenv.step(action.numpy()).is_mid().all()
    if not lanes:
        assert env.level == env.touch() == 0
    env.close(), env.close()
    (thread,) = set.union(*(each.threads for each in made))
    assert thread is not threading.current_thread() and {each.closed for each in made} == {1}
    thread.join()


def test_it_gives_the_same_time_steps_and_keeps_the_gin_scope():
    gin.parse_config("short/tfa_bridge.load.max_episode_steps = 2")
    with gin.config_scope("short"):
        envs = [to_tf_env(lambda: load("CartPole-v1"), isolation=on) for on in (False, True)]
    gin.clear_config()
    for env in envs:
        env.seed(0)
    plain, isolated = ([[x.numpy() for x in env.step([1])] for _ in range(5)] for env in envs)
    assert_same(isolated, plain)
    assert isolated[2][0] == 2


def test_errors_come_back_and_a_given_pool_stays_open():
    with ThreadPool(1) as pool:
        env = to_tf_env(Tied, isolation=pool)
        env.reset()
        with pytest.raises(SystemExit, match="stop"):
            env.step([2])
        env.close()
        assert env.threads == {pool.apply(threading.current_thread)}
    with pytest.raises(TypeError, match="isolation: expected a Gym env"):
        to_tf_env(to_tf_env(Tied), isolation=True)
