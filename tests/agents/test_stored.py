"""What the first release stored opens, with the encoding that it was trained on."""

from pathlib import Path

import pytest

from tfa_bridge import adapt, evaluate, export_policy, wrap_env

import tensorflow as tf
from tf_agents.policies.greedy_policy import GreedyPolicy

from stored import Ramp, policy_for

FOLDER = Path(__file__).parent / "format_1"
SCORE = 3  # the steps from 105, 106 and 107


def adapted(**options):
    return adapt(wrap_env(Ramp()), "dqn", **{"mask": False, **options})


def restore(name, **parts):
    return tf.train.Checkpoint(**parts).read(str(FOLDER / name))


def score(policy, env):
    return evaluate(policy, env, 1).returns[0]


def test_an_export_acts_on_the_plain_env_however_that_is_adapted():
    for env in (wrap_env(Ramp()), adapted(mask=True, normalize=True)):
        assert score(FOLDER / "export", env) == SCORE


def test_a_checkpoint_restores_whole():
    policy = policy_for(env := adapted(normalize=True))
    restore("normalized", env=env, policy=policy).assert_consumed()
    assert score(policy, env) == SCORE
    restore("plain", env=(plain := adapted()), policy=policy_for(plain)).assert_consumed()
    with pytest.raises(ValueError, match="normalize=True"):
        restore("normalized", env=adapted()).expect_partial()
    restore("normalized", env=(masked := adapted(mask=True, normalize=True))).expect_partial()
    seen = masked.to_agent_observation({"observation": [104], "action_mask": [1, 1]})
    assert seen["observation"] == 0


def test_a_policy_that_is_restored_without_its_statistics_is_refused():
    policy = policy_for(env := adapted(normalize=True))
    restore("normalized", policy=policy).expect_partial()
    env.reset()
    for each in (policy, GreedyPolicy(policy)):
        with pytest.raises(ValueError, match="a checkpoint with no statistics"):
            evaluate(each, env)
    restore("normalized", env=env).expect_partial()
    assert score(policy, env) == SCORE


def test_a_saved_policy_needs_the_statistics_from_the_checkpoint(tmp_path):
    saved, env = FOLDER / "saved", adapted(normalize=True)
    for other, message in (
        (env, "seen no observation"),
        (wrap_env(Ramp()), "as normalize=True gives it"),
        (adapted(mask=True, normalize=True), "adapt with mask=False"),
    ):
        with pytest.raises(ValueError, match=message):
            evaluate(saved, other)
    restore("normalized", env=env).expect_partial()
    export_policy(tf.saved_model.load(str(saved)), env, tmp_path)
    assert score(saved, env) == score(tmp_path, wrap_env(Ramp())) == SCORE
