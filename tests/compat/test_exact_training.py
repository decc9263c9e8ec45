"""With the exact speed-ups, a training run gives stock's every number."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfa_bridge
from tfa_bridge import patch

import tensorflow as tf
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments import BatchedPyEnvironment, TFPyEnvironment
from tf_agents.policies import PyTFEagerPolicy
from tf_agents.replay_buffers import TFUniformReplayBuffer
from tf_agents.train import Actor, Learner, actor
from tf_agents.trajectories import from_transition
from tf_agents.utils import common, nest_utils

from support.agents import build_with_inputs

pytestmark = pytest.mark.slow
ROUNDS = 50  # several episodes, and every speed-up is in use from the tenth round


class Walk(gymnasium.Env):
    """A Dict observation, and a mask if its actions are discrete. Each action moves it."""

    def __init__(self, is_discrete):
        parts = {"place": spaces.Box(-99, 99, (2,)), "clock": spaces.Box(0, 1, (1,))}
        if is_discrete:
            parts["action_mask"] = spaces.MultiBinary(3)
        self.observation_space = spaces.Dict(parts)
        self.action_space = spaces.Discrete(3) if is_discrete else spaces.Box(-1, 1, (1,))

    def seen(self):
        found = {"place": self.place.astype(np.float32), "clock": np.float32([self.time / 9])}
        mask = np.int8(np.arange(3) != self.time % 3)
        return found | (
            {"action_mask": mask} if "action_mask" in self.observation_space.spaces else {}
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.normal(size=2), 0
        return self.seen(), {}

    def step(self, action):
        self.place, self.time = self.place + np.sum(action) - 0.7, self.time + 1
        ended = bool(self.np_random.random() < 0.1)
        return self.seen(), -abs(self.place[0]), ended, self.time == 9, {}


def set_up(name, recurrent=False, lanes=1):
    tf.keras.utils.set_random_seed(0)
    envs = [tfa_bridge.wrap_env(Walk(name != "sac")) for _ in range(lanes)]
    for seed, env in enumerate(envs):
        env.seed(seed)
    envs = [tfa_bridge.adapt(env, name, flatten=False) for env in envs]
    specs = tfa_bridge.to_tf_env(envs[0])
    agent = build_with_inputs(name, specs, recurrent=recurrent, masked=name != "sac")
    agent.train_step_counter.assign(0)  # it is the global step, which agents share
    return envs, agent, TFUniformReplayBuffer(agent.collect_data_spec, lanes, 500)


def batches_of(buffer):
    """Without the prefetch that tf.data adds, under which stock itself does not repeat a run."""
    options = tf.data.Options()
    options.autotune.enabled = options.experimental_optimization.inject_prefetch = False
    return buffer.as_dataset(8, num_steps=2).with_options(options)


def python_driver(recurrent):
    (env,), agent, buffer = set_up("dqn", recurrent)
    steps, metrics = [], actor.collect_metrics(5)

    def store(step):
        step = nest_utils.batch_nested_array(step)
        buffer.add_batch(tf.nest.map_structure(tf.constant, step))

    policy = PyTFEagerPolicy(agent.collect_policy, use_tf_function=True)
    driver = PyDriver(env, policy, [steps.append, store, *metrics], max_steps=1)
    state, train, results = (env.reset(), policy.get_initial_state(1)), None, []
    for count in range(ROUNDS):
        state = driver.run(*state)
        if count == 5:
            batches, train = iter(batches_of(buffer)), common.function(agent.train)
        results += [train and train(next(batches)[0]), [metric.result() for metric in metrics]]
    return steps, results, state, agent.variables, buffer.gather_all()


def graph_driver():
    envs, agent, buffer = set_up("ppo", lanes=3)
    env = TFPyEnvironment(BatchedPyEnvironment(envs))
    driver = DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=12)
    run, train, results = common.function(driver.run), common.function(agent.train), []
    for _ in range(ROUNDS):
        results += [run(), steps := buffer.gather_all()]
        results.append(train(tf.nest.map_structure(lambda x: x[:, :4], steps)))  # one trace
        buffer.clear()
    return results, agent.variables


def actor_and_learner(folder):
    (env,), agent, buffer = set_up("sac")
    tf_env, step, results = TFPyEnvironment(env), agent.train_step_counter, []
    for _ in range(10):
        before = tf_env.current_time_step()
        chosen = agent.collect_policy.action(before)
        buffer.add_batch(from_transition(before, chosen, tf_env.step(chosen.action)))
    policy = PyTFEagerPolicy(agent.collect_policy, use_tf_function=True)
    watched = {"metrics": actor.collect_metrics(5), "summary_dir": folder, "summary_interval": 17}
    collector = Actor(env, policy, step, 1, observers=[results.append], **watched)
    learner = Learner(folder, step, agent, lambda: batches_of(buffer), summary_interval=23)
    for _ in range(ROUNDS):
        collector.run()
        results += [learner.run(), collector._last_summary]
    return results, agent.variables, buffer.gather_all()


def exactly(nest):
    def exact(leaf):
        array = np.asarray(leaf)
        return type(leaf).__name__, array.dtype, array.shape, leaf is None or array.tobytes()

    return [(path, exact(leaf)) for path, leaf in nest_utils.flatten_with_joined_paths(nest)]


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda _: python_driver(recurrent=False), id="dqn"),
        pytest.param(lambda _: python_driver(recurrent=True), id="recurrent"),
        pytest.param(lambda _: graph_driver(), id="ppo"),
        pytest.param(actor_and_learner, id="sac"),
    ],
)
def test_actions_steps_losses_and_weights_are_stocks(program, tmp_path):
    try:
        with patch(fast=False):
            stock = program(str(tmp_path / "stock"))
        with patch(suites=True):
            ours = program(str(tmp_path / "ours"))
    finally:
        tf.random.set_seed(None)
    tf.nest.assert_same_structure(ours, stock)
    assert exactly(ours) == exactly(stock)
