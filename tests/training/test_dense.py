"""The NumPy copy of a network acts as the stock policy does."""

import numpy as np
import pytest
from gymnasium import spaces

import tfa_bridge
from tfa_bridge._spaces import nest
from tfa_bridge._training.algorithms import ALGORITHMS
from tfa_bridge._training.algorithms.parts import Parts
from tfa_bridge._training.exploration import Noise

import tensorflow as tf
from tf_agents.policies.greedy_policy import GreedyPolicy

from support.lessons import Wage

pytestmark = pytest.mark.slow
LANES = 4000
BOX = spaces.Box(np.float32([-1, 10]), np.float32([3, 1000]))
PARTS = spaces.Dict(b=spaces.Discrete(3), a=spaces.Discrete(2))


def built(agent, action, mask_size, **settings):
    """Gives an agent with random weights, its parts, and 20 time steps, each in many lanes."""
    env, random = Wage(), np.random.default_rng(0)
    env.action_space = action
    env.observation_space = spaces.Dict(z=spaces.Box(-1, 1, (2, 2)), y=spaces.Box(-1, 1, (3,)))
    if mask_size:
        env.observation_space["action_mask"] = spaces.MultiBinary(mask_size)
        env.metadata = {"action_mask": "parts"}
    env.reset = lambda **_: (nest.map_leaves(np.ones_like, env.observation_space.sample()), {})
    adapted = tfa_bridge.adapt(tfa_bridge.wrap_env(env), agent, flatten=False)
    parts = Parts(adapted, ALGORITHMS[agent](layers=(5, 4), **settings))
    agent = parts.agent()
    for variable in agent.trainable_variables:
        variable.assign(random.normal(0, 0.5, variable.shape))
    steps = tfa_bridge.sample_spec_nest(adapted.time_step_spec(), random, (20,))
    if mask_size:
        steps.observation["action_mask"][:, [0, -1]] = 1
    return agent, parts, tf.nest.map_structure(lambda x: np.repeat(x, LANES // 20, 0), steps)


def decided(parts, steps, noise=None):
    return parts.dense_policy(noise).decide(steps[:3], nest.leaves(steps.observation), [])


def spread(actions):
    """Gives the mean and the deviation of each time step's actions."""
    grouped = np.reshape(actions, (20, LANES // 20, -1))
    return grouped.mean(1), grouped.std(1)


@pytest.mark.parametrize(
    ("name", "action", "mask_size"),
    [
        ("ppo", PARTS, 5),
        ("ppo", spaces.Tuple([BOX, spaces.Discrete(3)]), 0),
        ("dqn", PARTS, 5),
        ("c51", spaces.Discrete(4), 4),
        ("sac", BOX, 0),
        ("td3", BOX, 0),
    ],
)
def test_it_has_the_stock_policys_greedy_action_and_distribution(name, action, mask_size):
    grid = {"min_return": -3, "max_return": 9} if name == "c51" else {}
    agent, parts, steps = built(name, action, mask_size, **grid)
    tensors = tf.nest.map_structure(tf.constant, steps)
    greedy = GreedyPolicy(agent.policy) if name == "sac" else agent.policy
    expected = [x.numpy() for x in tf.nest.flatten(greedy.action(tensors).action)]
    for ours, stock in zip(decided(parts, steps).action, expected, strict=True):
        assert ours.dtype == stock.dtype and ours == pytest.approx(stock, rel=1e-4, abs=1e-4)

    tf.random.set_seed(0)
    drawn = parts.settings.collect_policy(agent).action(tensors)
    tf.random.set_seed(None)
    action, _, info = decided(parts, steps, Noise(np.random.default_rng(0), LANES, lasts=False))
    for ours, stock in zip(info, tf.nest.flatten(drawn.info), strict=True):
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours, stock, rtol=1e-4, atol=1e-5)
    for ours, stock in zip(action, tf.nest.flatten(drawn.action), strict=True):
        (mean, deviation), (stock_mean, stock_deviation) = spread(ours), spread(stock)
        usual = stock_deviation.mean(0)
        assert (abs(mean - stock_mean).mean(0) <= 0.15 * usual).all()
        assert deviation.mean(0) == pytest.approx(usual, rel=0.07)
        assert ours.dtype == stock.dtype and ours.shape == stock.shape
