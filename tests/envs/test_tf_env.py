import time
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from tfa_bridge import load, load_batch, to_tf_env, wrap_env

import tensorflow as tf
from tf_agents.drivers import dynamic_episode_driver, dynamic_step_driver
from tf_agents.environments import TFPyEnvironment, wrappers
from tf_agents.metrics import tf_metrics
from tf_agents.policies import fixed_policy
from tf_agents.replay_buffers import tf_uniform_replay_buffer

from support.envs import Episodic, Scripted
from support.native import Countdown
from support.values import assert_same

eager_and_graph = pytest.mark.parametrize(
    "compile_", [lambda f: f, tf.function], ids=["eager", "graph"]
)
make_nested = partial(Episodic, [(2, False), (3, True)], spaces.Tuple([spaces.MultiBinary(2)]))
ENVS = [lambda: wrap_env(make_nested()), lambda: load_batch(make_nested, 3)]


@eager_and_graph
@pytest.mark.parametrize("make", ENVS, ids=["single", "batch"])
def test_values_equal_stock(make, compile_):
    ours, stock = to_tf_env(make()), TFPyEnvironment(make())
    assert (ours.time_step_spec(), ours.action_spec()) == (
        stock.time_step_spec(),
        stock.action_spec(),
    )
    assert_same(compile_(ours.current_time_step)(), stock.current_time_step())
    step, action = compile_(ours.step), tf.ones(ours.batch_size, tf.int64)
    assert_same([step(action) for _ in range(8)], [stock.step(action) for _ in range(8)])
    assert_same(ours.pyenv.current_time_step(), stock.pyenv.current_time_step())
    assert_same(compile_(ours.reset)(), stock.reset())


def test_calls_stay_in_order_and_shapes_are_static_in_a_graph():
    env = to_tf_env(load_batch(make_nested, 2))

    @tf.function
    def run():
        env.reset()
        env.step([1, 2])  # unused, yet it must run, and before the next
        now = env.current_time_step()
        assert now.observation["core"].shape == (2, 3) and now.reward.shape == (2,)
        env.reset()
        return now.observation["core"]

    assert run().numpy().tolist() == [[0, 1, 1], [0, 1, 2]]


def test_a_loop_that_ignores_the_time_step_still_waits_for_the_reset():
    raw = Scripted(length=99, info=lambda env: time.sleep(0.05 * (env.t == 0)) or {})
    env, counter = to_tf_env(raw), tf.Variable(0)

    @tf.function
    def run():
        env.reset()
        for _ in tf.range(3):
            counter.assign_add(1)
            env.step([0])
        return env.current_time_step()

    assert run().is_mid() and (len(raw.resets), raw.t) == (1, 3)


class Reuser(Countdown):
    buffer = np.zeros(64, np.int32)[:2]

    def _observe(self):
        self.buffer[:] = self.left
        return self.buffer

    def _step(self, action):
        action[...] = 3
        return super()._step(action)


@eager_and_graph
def test_no_buffer_is_shared_in_either_direction(compile_):
    env, action = to_tf_env(Reuser()), tf.constant([1], tf.int32)
    steps = [env.reset(), *(compile_(env.step)(action) for _ in range(2))]
    env.pyenv.current_time_step().observation[:] = 0
    assert [int(step.observation[0, 0]) for step in steps] == [4, 3, 2]
    assert action.numpy().tolist() == [1]


@eager_and_graph
@pytest.mark.parametrize("make", ENVS, ids=["single", "batch"])
def test_stock_drivers_metrics_and_replay_buffers(make, compile_):
    def collect(env, compile_):
        policy = fixed_policy.FixedPolicy(np.int64(1), env.time_step_spec(), env.action_spec())
        buffer = tf_uniform_replay_buffer.TFUniformReplayBuffer(
            policy.trajectory_spec, env.batch_size
        )
        returns = tf_metrics.AverageReturnMetric(batch_size=env.batch_size)
        observers = [buffer.add_batch, returns]
        compile_(dynamic_step_driver.DynamicStepDriver(env, policy, observers, num_steps=9).run)()
        compile_(dynamic_episode_driver.DynamicEpisodeDriver(env, policy, observers).run)()
        return buffer.gather_all(), returns.result()

    # Stock runs eagerly: in a graph, its first step can overtake its reset.
    assert_same(collect(to_tf_env(make()), compile_), collect(TFPyEnvironment(make()), lambda f: f))


@pytest.mark.parametrize(
    "make",
    [
        lambda: gymnasium.make("CartPole-v1"),
        lambda: load("CartPole-v1"),
        lambda: gymnasium.make_vec("CartPole-v1", 1, "sync"),
        lambda: load_batch("CartPole-v1", 1),
    ],
)
def test_seeding_rendering_and_info_stay_reachable(make):
    env = to_tf_env(make())
    env.seed(3)
    assert_same(env.reset().observation[0], gymnasium.make("CartPole-v1").reset(seed=3)[0])
    assert tf.function(env.render)().shape == (1, 400, 600, 3)
    assert env.get_info() == {} and to_tf_env(env) is env
    env.close()


def test_actions_are_matched_by_key_and_their_batch_size_is_checked():
    raw = Scripted(
        action_space=spaces.Dict([("z", spaces.Discrete(3)), ("a b", spaces.Discrete(3))])
    )
    env = to_tf_env(raw)
    env.reset()
    tf.function(env.step)({"a b": tf.constant([1]), "z": tf.constant([2])})
    assert raw.actions == [{"z": 2, "a b": 1}]
    with pytest.raises(ValueError, match="batch size of 1"):
        env.step({"a b": [1, 1], "z": [2, 2]})


def test_a_wrong_dtype_from_a_native_env_is_named_eagerly_too():
    with pytest.raises(ValueError, match="observation: expected int32, found int64"):
        to_tf_env(Countdown("dtype")).reset()


@eager_and_graph
def test_stocks_fixed_length_and_a_factory_are_accepted(compile_):
    env = to_tf_env(lambda: wrappers.FixedLength(wrap_env(Scripted(length=1)), 3))
    env.reset()
    steps = [compile_(env.step)([0]) for _ in range(3)]
    assert [(float(s.reward[0]), s.discount.dtype) for s in steps] == [
        (reward, tf.float32) for reward in (1, 0, 0)
    ]


@pytest.mark.parametrize(
    ("name", "parts", "message"),
    [
        ("observation_space", [1, "a"], "observation: expected keys that can be sorted"),
        ("action_space", [1, "a"], "action: expected keys that can be sorted"),
        ("observation_space", [], "observation: .*an empty space"),
    ],
)
def test_dicts_that_tensorflow_cannot_take_are_refused(name, parts, message):
    raw = Scripted()
    setattr(raw, name, spaces.Dict([(key, spaces.Discrete(2)) for key in parts]))
    with pytest.raises(ValueError, match=message):
        to_tf_env(raw)
