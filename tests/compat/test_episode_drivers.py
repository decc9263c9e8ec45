"""Each driver plays as many episodes as it is asked for, in a game and in a bandit."""

import numpy as np
import pytest

from tfa_bridge import load_batch, to_tf_env, unpatch, wrap_env

import tensorflow as tf
from tf_agents.bandits.environments.stationary_stochastic_py_environment import (
    StationaryStochasticPyEnvironment,
)
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.drivers.tf_driver import TFDriver
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.metrics import py_metrics, tf_metrics
from tf_agents.policies.fixed_policy import FixedPolicy
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy

from support.games import Relay

DRIVERS = ["dynamic", "dynamic in a graph", "py", "tf", "tf without a graph"]


def played(driver, env, episodes, steps=None, to_tf=to_tf_env):
    """The episodes and the steps that stock's metrics count."""
    tf_env = to_tf(env)
    policy = FixedPolicy(0, tf_env.time_step_spec(), tf_env.action_spec())
    library = py_metrics if driver == "py" else tf_metrics
    metrics = [library.NumberOfEpisodes(), library.EnvironmentSteps()]
    limits = {"max_episodes": episodes, "max_steps": steps}
    if driver == "py":
        policy = PyTFEagerPolicy(policy, batch_time_steps=False)
        PyDriver(env, policy, metrics, **limits).run(env.reset())
    elif driver.startswith("tf"):
        options = {"disable_tf_function": "without" in driver, **limits}
        TFDriver(tf_env, policy, metrics, **options).run(tf_env.reset())
    else:
        run = DynamicEpisodeDriver(tf_env, policy, metrics, num_episodes=episodes).run
        (tf.function(run) if "graph" in driver else run)()
    return [int(metric.result()) for metric in metrics]


def game():
    """One agent plays 7 steps, one the first, and one the third and fourth."""
    return wrap_env(Relay(spans=((0, 7), (0, 1), (2, 4))))


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize(("episodes", "steps"), [(2, 8), (3, 10), (4, 13)])
def test_an_idle_step_is_no_episode(driver, episodes, steps):
    assert played(driver, game(), episodes) == [episodes, steps]


@pytest.mark.parametrize("driver", ["py", "tf"])
def test_a_limit_on_steps_still_holds(driver):
    assert played(driver, game(), 9, steps=5) == [1, 5]


@pytest.mark.parametrize("driver", ["dynamic", "py", "tf"])
def test_other_envs_and_bandits_are_driven_as_stock_drives_them(driver):
    def counts():
        lanes = load_batch("CartPole-v1", 2, max_episode_steps=3)
        arms = [lambda context: 1.0] * 2
        bandit = StationaryStochasticPyEnvironment(lambda: np.zeros((2, 1)), arms, batch_size=2)
        return played(driver, lanes, 3), played(driver, bandit, 5, to_tf=TFPyEnvironment)

    repaired = counts()
    unpatch()
    assert repaired == counts()
