from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tfa_bridge
from tfa_bridge import adapt, load_batch, patch, to_tf_env, unpatch

import tensorflow as tf
from tf_agents import agents
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.categorical_q_network import CategoricalQNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.trajectories import TimeStep, Trajectory, trajectory
from tf_agents.utils import common

from support.agents import collect
from support.envs import Scripted

GAMMA = 0.9


def pays_one(times_out):
    def lane():
        space, length = spaces.Box(0, 1, (1,)), 99 if times_out else 4
        return Scripted(space, spaces.Discrete(2), length=length, observation=np.float32([1]))

    return to_tf_env(adapt(load_batch(lane, 2, max_episode_steps=4), "ppo"))


def build(name, env, steps=1):
    """The agent, and a function that gives its value of the env's one observation."""
    tf.keras.utils.set_random_seed(0)
    specs, seen = (env.time_step_spec(), env.action_spec()), env.observation_spec()
    adam = tf.keras.optimizers.Adam(tf.keras.optimizers.schedules.CosineDecay(0.1, steps), 0.5, 0.9)
    one, linear = tf.ones([1, 1]), {"fc_layer_params": ()}
    if name == "dqn":
        q = QNetwork(seen, specs[1], **linear)
        agent = agents.DqnAgent(*specs, q, adam, n_step_update=3, gamma=GAMMA, epsilon_greedy=1.0)
        return agent, lambda: np.max(q(one)[0])
    if name.startswith("c51"):
        q, n = CategoricalQNetwork(seen, specs[1], 21, **linear), int(name[-1])
        options = {"n_step_update": n, "gamma": GAMMA, "epsilon_greedy": 1.0}
        agent = agents.CategoricalDqnAgent(
            *specs, q, adam, min_q_value=0, max_q_value=20, **options
        )
        return agent, lambda: np.max(tf.nn.softmax(q(one)[0]).numpy() @ np.arange(21))
    actor, values = ActorDistributionNetwork(seen, specs[1], **linear), ValueNetwork(seen, **linear)
    if name == "reinforce":
        agent = agents.ReinforceAgent(*specs, actor, adam, values, gamma=GAMMA)
    else:
        options = {"normalize_rewards": False, "normalize_observations": False, "num_epochs": 1}
        options |= {"use_gae": "gae" in name, "use_td_lambda_return": "gae" in name}
        agent = agents.PPOClipAgent(*specs, adam, actor, values, discount_factor=GAMMA, **options)
    return agent, lambda: float(values(one)[0][0])


def experience_for(agent, env):
    whole = collect(env, agent.collect_policy, 40).gather_all()
    if not (length := agent.train_sequence_length):
        return whole

    def windows(frames):
        return tf.concat([frames[:, i : i + length] for i in range(15)], 0)

    return tf.nest.map_structure(windows, whole)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "ppo gae", "reinforce", "dqn", "c51 3", "c51 1"])
def test_an_env_that_pays_one_for_ever_has_the_value_ten(name):
    agent, value = build(name, env := pays_one(times_out=True), steps=600)
    agent.initialize()
    experience, train = experience_for(agent, env), common.function(agent.train)
    for _ in range(600):
        train(experience)
    assert value() == pytest.approx(10, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "ppo gae", "reinforce", "dqn", "c51 3"])
@pytest.mark.parametrize("times_out", [False, True])
def test_results_differ_from_stocks_only_with_time_outs(name, times_out):
    env, experience, losses = pays_one(times_out), None, []
    for mended in (False, True):
        with patch(truncation=mended):
            agent, _ = build(name, env, steps=9)
            agent.initialize()
            experience = experience or experience_for(agent, env)
            losses.append([float(agent.train(experience).loss) for _ in range(2)])
    assert (losses[0] != losses[1]) == times_out


def steps_of(ends):
    """Trajectories for a text in which m is a plain step, T a time-out and X a termination."""
    marks = "".join(mark if mark == "m" else mark + "b" for mark in ends)
    following = np.int32([{"m": 1, "b": 0}.get(mark, 2) for mark in marks])[None]
    count = np.arange(len(marks), dtype=np.float32)[None]
    discounts = np.float32([{"X": 0, "b": 1}.get(mark, 0.5) for mark in marks])[None]
    types, rewards = np.c_[np.int32([1]), following[:, :-1]], (count + 1) * (following != 0)
    parts = types, count, count, (), following, rewards, discounts
    return marks, tf.nest.map_structure(tf.constant, Trajectory(*parts))


def looked_ahead(marks, steps, values, start, most):
    """The return from `start` over at most so many steps, and then the value."""
    total, weight = 0.0, 1.0
    for i in range(start, min(start + most, len(marks) - 1)):
        total += weight * float(steps.reward[0, i])
        weight *= GAMMA * float(steps.discount[0, i])
        if marks[i] != "m":
            break
    return total + weight * values[i + 1]


@given(st.text("mTX", min_size=2, max_size=5))
def test_an_n_step_window_stops_at_its_first_end(ends):
    marks, steps = steps_of(ends)
    _, _, final = trajectory.to_n_step_transition(steps, GAMMA)
    found = final.reward + GAMMA * final.discount * 100 * final.observation
    expected = looked_ahead(marks, steps, 100 * np.arange(len(marks)), 0, 99)
    assert float(found[0]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["ppo", "ppo gae"])
def test_ppo_bootstraps_from_the_value_of_the_final_observation(name):
    agent, _ = build(name, pays_one(times_out=True))
    marks, steps = steps_of("mmTmXTmT")
    values = np.float32(100 + np.arange(len(marks)) ** 2)
    later = TimeStep(*(x[:, :-1] for x in (steps[4], steps.reward, steps.discount, steps[1])))
    returns, advantages = agent.compute_return_and_advantage(later, tf.constant(values[None]))
    decay = 0.95 if "gae" in name else 1
    shares = [(1 - decay) * decay**n for n in range(3)] + [decay**3]  # of the 1- to 4-step returns
    for i in (i for i, mark in enumerate(marks) if mark != "b"):
        expected = np.dot(shares, [looked_ahead(marks, steps, values, i, n + 1) for n in range(4)])
        assert float(returns[0, i]) == pytest.approx(expected, rel=1e-4)
        assert float(advantages[0, i]) == pytest.approx(expected - values[i], rel=1e-4)


def test_the_repair_is_on_by_default_and_can_be_taken_out():
    def is_repaired():
        functions = trajectory.to_n_step_transition, agents.PPOAgent.compute_return_and_advantage
        (answer,) = {hasattr(function, "__wrapped__") for function in functions}
        return answer

    found = [is_repaired()]
    for call in (partial(patch, truncation=False), patch, unpatch, patch):
        call()
        found.append(is_repaired())
    assert found == [True, False, False, False, True]


@pytest.mark.parametrize("take_out", [unpatch, partial(patch, truncation=False)])
def test_train_refuses_stocks_learners(take_out):
    take_out()
    with pytest.raises(RuntimeError, match=r"train: .*Call tfa_bridge.patch\(truncation=True\)"):
        tfa_bridge.train("CartPole-v1", steps=1)


def test_autograph_still_converts_a_users_network_inside_a_repaired_loss():
    class Branching(ValueNetwork):
        def call(self, observation, step_type=None, network_state=(), training=False):
            values, state = super().call(observation, step_type, network_state, training)
            if tf.reduce_sum(values) > 1e9:
                values = values * 0
            return values, state

    env = pays_one(times_out=True)
    seen, taken = env.observation_spec(), env.action_spec()
    actor, optimizer = ActorDistributionNetwork(seen, taken, None), tf.keras.optimizers.SGD(0.0)
    agent = agents.ReinforceAgent(env.time_step_spec(), taken, actor, optimizer, Branching(seen))
    experience = experience_for(agent, env)
    eager = agent.train(experience).loss
    assert float(tf.function(agent.train)(experience).loss) == pytest.approx(float(eager), rel=1e-5)


def test_gae_bootstraps_a_rollout_from_the_observation_after_its_last_step():
    agent, _ = build("ppo gae", pays_one(times_out=True))
    later = TimeStep(*map(tf.constant, ([[1, 1]], [[1.0, 2.0]], [[1.0, 1.0]], [[0.0, 0.0]])))
    returns, advantages = agent.compute_return_and_advantage(later, tf.constant([[10.0, 20, 40]]))
    last = 2 + GAMMA * 40 - 20
    first = 1 + GAMMA * 20 - 10 + GAMMA * 0.95 * last
    np.testing.assert_allclose(
        [advantages[0], returns[0]], [[first, last], [first + 10, last + 20]], rtol=1e-6
    )
