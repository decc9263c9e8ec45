import os
import unittest

import gin
import gym
import gymnasium
import numpy as np
import pytest

import tfa_bridge
from tfa_bridge import load, suite_gym

from tf_agents.environments import gym_wrapper_test, suite_gym_test, wrappers

from support.processes import run_code


@pytest.fixture(autouse=True)
def _clear_gin():
    yield
    gin.clear_config()


def episode_length(env, most=2000):
    env.reset()
    for step in range(1, most):
        if (time_step := env.step(np.float32([0]))).is_last():
            assert time_step.discount == 1
            return step
    return None


def test_each_load_prefers_its_own_library_and_falls_back_on_the_other():
    assert isinstance(load("CartPole-v1").gym, gymnasium.Env)
    assert isinstance(suite_gym.load("CartPole-v1").gym, gym.Env)
    gym.register("OnlyOld-v0", entry_point="gym.envs.classic_control:CartPoleEnv")
    gymnasium.register("OnlyNew-v0", entry_point="gymnasium.envs.classic_control:CartPoleEnv")
    assert isinstance(load("OnlyOld-v0").gym, gym.Env)
    assert isinstance(suite_gym.load("OnlyNew-v0").gym, gymnasium.Env)
    assert load("CartPole").spec.id == "CartPole-v1"


@pytest.mark.parametrize("suite", [tfa_bridge, suite_gym])
@pytest.mark.parametrize(("limit", "length"), [(None, 200), (7, 7), (350, 350), (0, None)])
def test_the_registered_limit_is_replaced(suite, limit, length):
    env = suite.load("Pendulum-v1", max_episode_steps=limit)
    assert episode_length(env, 400) == length == env.spec.max_episode_steps
    assert gymnasium.spec("Pendulum-v1").max_episode_steps == 200
    assert gym.spec("Pendulum-v1").max_episode_steps == 200


def test_a_registered_limit_still_counts_the_envs_own_steps_under_frame_skipping():
    class Twice(gymnasium.Wrapper):
        def step(self, action):
            self.env.step(action)
            return self.env.step(action)

    assert episode_length(load("Pendulum-v1", gym_env_wrappers=[Twice])) == 100


def test_a_module_in_the_id_is_imported(tmp_path, monkeypatch):
    (tmp_path / "my_envs.py").write_text(
        "import gymnasium\ngymnasium.register('Mine-v0', 'support.envs:Scripted')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert load("my_envs:Mine-v0", gym_kwargs={"length": 8}).length == 8
    with pytest.raises(ValueError, match="cannot import 'no_such_module'"):
        load("no_such_module:Mine-v0")


@pytest.mark.parametrize("name", ["CartPol-v1", "cartpole-v1", "CartPole-v9"])
def test_an_unknown_id_lists_near_matches(name):
    with pytest.raises(ValueError, match=r"Near matches: .*CartPole-v1"):
        load(name)


def test_our_gin_names():
    gin.parse_config("""
        tfa_bridge.load.environment_name = 'Pendulum-v1'
        tfa_bridge.load.max_episode_steps = 3
        tfa_bridge.wrap_env.auto_reset = False
    """)
    env = load()
    assert episode_length(env) == 3 and env.step([0]).is_last()


def test_stock_gin_bindings_parse_and_apply_with_scopes():
    gin.parse_config("""
        suite_gym.load.environment_name = 'Pendulum-v1'
        suite_gym.load.max_episode_steps = 3
        eval/suite_gym.load.max_episode_steps = 5
        suite_gym.load.env_wrappers = [@RunStats]
        suite_gym.wrap_env.auto_reset = False
    """)
    env = suite_gym.load()
    assert isinstance(env, wrappers.RunStats)
    assert episode_length(env) == 3 and env.step([0]).is_last()
    assert episode_length(suite_gym.load(max_episode_steps=4)) == 4
    with gin.config_scope("eval"):
        assert episode_length(suite_gym.load()) == 5


@pytest.mark.slow
def test_gin_works_from_a_bare_import_and_after_the_config_is_finalized():
    code = """
        import gin, tfa_bridge
        gin.parse_config_files_and_bindings([], ["tfa_bridge.load.max_episode_steps = 3"])
        print(tfa_bridge.load("CartPole-v1").duration)
    """
    assert run_code(code) == "3"


@pytest.mark.parametrize(
    ("module", "name", "ours"),
    [
        (gym_wrapper_test, "gym_wrapper", tfa_bridge),
        (suite_gym_test, "suite_gym", suite_gym),
    ],
)
def test_tf_agents_own_tests_pass_with_ours_in_place(module, name, ours, monkeypatch):
    monkeypatch.setattr(module, name, ours)
    groups = unittest.defaultTestLoader.loadTestsFromModule(module)
    # testGinConfig reads a file that the wheel does not have.
    tests = [test for group in groups for test in group if "testGinConfig" not in test.id()]
    result = unittest.TestResult()
    unittest.TestSuite(tests).run(result)
    failures = {
        test.id().rpartition(".")[2]: text for test, text in result.errors + result.failures
    }
    if module is gym_wrapper_test:
        # This one demands a scalar minimum beside an array maximum, which is the founding fault.
        assert "shapes (1,), (4,) mismatch" in failures.pop(
            "test_spec_from_gym_space_multi_discrete"
        )
    assert failures == {}
    assert result.testsRun - len(result.skipped) >= 7


@pytest.mark.slow
@pytest.mark.skipif("GYM_026" not in os.environ, reason="set GYM_026 to a folder that has gym 0.26")
def test_real_gym_026():
    code = """
        import gym, numpy as np
        from tfa_bridge import check_env, suite_gym, validate_py_environment, wrap_env
        from support.envs import Scripted
        from support.values import assert_same
        assert gym.__version__.startswith("0.26")

        env = suite_gym.load("Pendulum-v1", max_episode_steps=250)
        assert isinstance(env.gym, gym.Env)
        env.seed(3)
        assert_same(env.reset().observation, gym.make("Pendulum-v1").unwrapped.reset(seed=3)[0])
        assert env.render().ndim == 3
        steps = [env.step([0]) for _ in range(250)]
        assert [bool(s.is_last()) for s in steps[-2:]] == [False, True] and steps[-1].discount == 1
        validate_py_environment(wrap_env(gym.make("Taxi-v3", disable_env_checker=True)), 2)
        assert check_env(gym.make("CartPole-v1", disable_env_checker=True), tf=False, steps=500).ok

        s = gym.spaces
        graph = s.Graph(s.Box(0, 1, (2,)), s.Discrete(2))
        for space in s.Text(5), s.Sequence(s.Discrete(3)), graph:
            value = space.sample()
            raw = Scripted(space, space, observation=lambda _: value)
            env = wrap_env(raw, max_size=100)
            env.step(env.reset().observation)
            assert space.contains(raw.actions[0]) and type(raw.actions[0]) is type(value)

        lane = lambda: gym.make("Pendulum-v1", max_episode_steps=3, disable_env_checker=True)
        batch = wrap_env(gym.vector.SyncVectorEnv([lane] * 2))
        batch.seed(1)
        print([int(batch.step(np.zeros((2, 1))).step_type[0]) for _ in range(6)])
    """
    assert run_code(code, paths=[os.environ["GYM_026"]]) == "[0, 1, 1, 2, 0, 1]"


def test_bindings_of_wrap_env_apply_under_load_unless_it_is_given_others():
    gin.parse_config("""
        tfa_bridge.wrap_env.info_keys = ['action_mask']
        tfa_bridge.wrap_env.discount = 0.5
        tfa_bridge.wrap_env.max_episode_steps = 3
    """)
    for env, discount in ((load("Taxi"), 0.5), (load("Taxi", 1.0), 1)):
        assert "action_mask" in env.reset().observation
        assert (env.step(0).discount, env.duration) == (discount, 3)
    assert "action_mask" in suite_gym.load("Taxi-v3", gym_kwargs={}).observation_spec()


@pytest.mark.slow
@pytest.mark.skipif("GYM_025" not in os.environ, reason="set GYM_025 to a folder that has gym 0.25")
def test_gym_025_draws_only_when_it_is_asked_to():
    code = """
        from tfa_bridge import suite_gym
        env = suite_gym.load("CartPole-v1")
        env.reset(), env.step(0)
        print(env.screen, env.render().shape)
    """
    assert run_code(code, paths=[os.environ["GYM_025"]]) == "None (400, 600, 3)"
