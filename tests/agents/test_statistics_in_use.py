"""Normalising statistics stay true, and a policy that would get other ones is refused."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

from tfa_bridge import (
    adapt,
    evaluate,
    export_policy,
    load,
    load_batch,
    to_gymnasium,
    to_tf_env,
    wrap_env,
)

import tensorflow as tf
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.policies import PolicySaver, PyTFEagerPolicy
from tf_agents.policies.py_tf_eager_policy import SavedModelPyTFEagerPolicy
from tf_agents.policies.random_tf_policy import RandomTFPolicy

import stored
from stored import Ramp
from support.agents import build_agent
from support.games import Relay


def policy_for(env):
    env = to_tf_env(env)
    return RandomTFPolicy(env.time_step_spec(), env.action_spec())


def normalizing(steps):
    env = adapt(load("CartPole-v1"), "dqn", normalize=True)
    for _ in range(steps):
        env.step(0)
    return env


def test_an_agent_that_has_yet_to_join_adds_nothing():
    class Shifted(Relay):
        def _observe(self, acted):
            observations, infos = super()._observe(acted)
            return {agent: value + 5 for agent, value in observations.items()}, infos

    env = adapt(wrap_env(Shifted()), "dqn", normalize=True, mask=False)
    assert env.reset().observation[:2].tolist() == [[0], [0]]


@pytest.mark.parametrize(
    "nest",
    [
        lambda env: load_batch([lambda: env]),
        lambda env: wrap_env(to_gymnasium(env)),
        lambda env: wrap_env(SyncVectorEnv([lambda: to_gymnasium(env)])),
    ],
)
def test_evaluating_adds_nothing_however_the_env_is_nested(nest):
    env, probe = normalizing(9), np.ones(4, np.float32)
    before = env.to_agent_observation(probe).tolist()
    evaluate(policy_for(env), nest(env), 1)
    assert env.to_agent_observation(probe).tolist() == before


@pytest.mark.slow
def test_evaluating_adds_nothing_in_a_worker_and_training_then_goes_on():
    def make():
        return adapt(load("CartPole-v1"), "dqn", normalize=True)

    def probe():
        return np.array(batch.call("to_agent_observation", np.zeros(4, np.float32)))

    with load_batch(make, 2, workers=2) as batch:
        batch.reset(), batch.reset()
        before = probe()
        evaluate(policy_for(batch), batch, 2)
        assert (probe() == before).all()
        batch.reset()
        assert (probe() != before).any(axis=1).all()  # an element may be clipped both times


def ramp(steps):
    env = adapt(wrap_env(Ramp()), "dqn", normalize=True, mask=False)
    for _ in range(steps):
        env.step(0)
    return env


def score(policy, env):
    return evaluate(policy, env, 1).returns[0]


def test_training_goes_on_after_a_refusal():
    env, probe = normalizing(0), np.ones(4, np.float32)
    with pytest.raises(ValueError, match="have seen no observation"):
        evaluate(policy_for(env), env, 1)
    env.reset()
    assert env.to_agent_observation(probe).tolist() == [10] * 4


@pytest.mark.parametrize("use", ["evaluate", "export"])
def test_statistics_that_the_policy_was_not_trained_with_are_refused(use, tmp_path):
    env, blank, plain = normalizing(9), normalizing(0), load("CartPole-v1")
    for policy, other, message in (
        (policy_for(env), plain, "this env has no statistics"),
        (policy_for(env), blank, "other statistics"),
        (policy_for(env), to_tf_env(normalizing(5)), "other statistics"),
        (PyTFEagerPolicy(policy_for(env)), normalizing(5), "other statistics"),
        (policy_for(blank), blank.for_evaluation(plain), "seen no observation"),
        (policy_for(plain), env, "built on an env without it"),
    ):
        with pytest.raises(ValueError, match=f"{message}.*for_evaluation"):
            evaluate(policy, other) if use == "evaluate" else export_policy(policy, other, tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:Encoding a StructuredValue")
def test_a_saved_policy_has_the_statistics_of_the_time_it_was_saved(tmp_path, caplog):
    policy, folder = stored.policy_for(env := ramp(3)), str(tmp_path / "saved")
    kernel, bias = policy.variables()
    kernel.assign([[0, 1]]), bias.assign([0, -0.1])  # it is paid for each step above the mean
    saver = PolicySaver(policy, train_step=tf.Variable(0, dtype=tf.int64))
    saver.save(folder)
    for _ in range(6):
        env.step(0)
    saver.save_checkpoint(str(tmp_path / "later"))
    loaded = SavedModelPyTFEagerPolicy(folder, load_specs_from_pbtxt=True)
    export_policy(loaded, ramp(0), tmp_path / "export")
    assert score(loaded, env) == score(tmp_path / "export", env) == 6 and score(policy, env) == 3
    with pytest.raises(ValueError, match="this env has no statistics"):
        evaluate(loaded._policy, wrap_env(Ramp()))
    with pytest.raises(ValueError, match="only one of the two has any"):
        PyDriver(wrap_env(Ramp()), loaded, [], max_steps=1)
    loaded.update_from_checkpoint(str(tmp_path / "later"))
    assert score(loaded, ramp(0)) == 3 and "python values" not in caplog.text


def test_a_driver_plays_a_policy_only_on_its_own_statistics():
    policy, plain = stored.policy_for(env := normalizing(9)), load("CartPole-v1")
    judge = env.for_evaluation(load("CartPole-v1"))
    PyDriver(judge, PyTFEagerPolicy(policy), [], max_steps=2).run(judge.reset())
    DynamicEpisodeDriver(to_tf_env(load_batch([lambda: judge])), policy)
    DynamicEpisodeDriver(to_tf_env(env), policy_for(plain))  # a random one reads nothing
    for other, player in (
        (normalizing(0), policy),
        (plain, policy),
        (adapt(plain, "dqn"), policy),
        (env, stored.policy_for(plain)),
    ):
        with pytest.raises(ValueError, match=r"PyDriver: .* other statistics .*for_evaluation"):
            PyDriver(other, PyTFEagerPolicy(player), [], max_steps=2)
        with pytest.raises(ValueError, match="other statistics"):
            DynamicEpisodeDriver(to_tf_env(other), player)


def test_a_checkpoint_of_the_agent_alone_has_the_statistics(tmp_path):
    env, fresh, probe = normalizing(9), normalizing(0), np.full(4, 0.01, np.float32)
    path = tf.train.Checkpoint(agent=build_agent("dqn", to_tf_env(env))).write(f"{tmp_path}/a")
    tf.train.Checkpoint(agent=build_agent("dqn", to_tf_env(fresh))).read(path).assert_consumed()
    assert fresh.to_agent_observation(probe).tolist() == env.to_agent_observation(probe).tolist()
    plain = build_agent("dqn", to_tf_env(load("CartPole-v1")))
    with pytest.raises(ValueError, match="restored into was built without"):
        tf.train.Checkpoint(agent=plain).read(path).expect_partial()


@pytest.mark.parametrize("normalize", [True, False])
def test_a_checkpoint_is_not_restored_across_a_change_of_normalize(normalize, tmp_path):
    def checkpoint(normalize):
        return tf.train.Checkpoint(env=adapt(load("CartPole-v1"), "dqn", normalize=normalize))

    path = checkpoint(normalize).write(f"{tmp_path}/a")
    checkpoint(normalize).read(path).assert_consumed()
    with pytest.raises(ValueError, match=f"saved from an env with normalize={normalize}"):
        checkpoint(not normalize).read(path).expect_partial()


def test_the_statistics_of_a_gym_wrapper_are_not_left_behind(tmp_path):
    wrapper = gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))
    policy = policy_for(env := load_batch([lambda: wrapper]))
    with pytest.raises(ValueError, match=r"NormalizeObservation .* normalize=True"):
        evaluate(policy, env, 1)
    wrapper.update_running_mean = False
    assert len(evaluate(policy, env, 1).returns) == 1
    with pytest.raises(ValueError, match="export_policy: NormalizeObservation"):
        export_policy(policy, env, tmp_path)
