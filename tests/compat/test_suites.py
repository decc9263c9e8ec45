"""Our suites, and TF-Agents' own under `patch(suites=True)`."""

import importlib.util
import inspect
import pickle
from functools import partial

import gin
import gymnasium
import numpy as np
import pytest

import tfa_bridge
from tfa_bridge import BridgeEnvironment, patch, suite_atari, suite_gymnasium, suite_mujoco, unpatch

from tf_agents.environments import suite_gym as stock_gym
from tf_agents.environments import suite_mujoco as stock_mujoco
from tf_agents.environments.atari_wrappers import AtariTimeLimit

from support.processes import run_code


@pytest.fixture(autouse=True)
def _clear_gin():
    yield
    gin.clear_config()


@pytest.fixture
def stock_atari():
    return pytest.importorskip("tf_agents.environments.suite_atari")


@gin.configurable
def made_by(load=None):
    return load("CartPole-v1")


def defaults(function):
    return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]


def test_names_arguments_and_constants_are_stocks(stock_atari):
    for ours, stock in ((suite_atari, stock_atari), (suite_mujoco, stock_mujoco)):
        for name in ours.__all__:
            mine, theirs = getattr(ours, name), getattr(stock, name)
            assert defaults(mine) == defaults(theirs) if callable(mine) else mine == theirs
    assert suite_atari.game("Qbert", "ram", "", "v4") == stock_atari.game("Qbert", "ram", "", "v4")
    with pytest.raises(ValueError, match="mode: expected one of"):
        suite_atari.game(mode="Fast")


def test_earlier_imports_and_gin_references_follow_the_patch():
    early = stock_gym.load
    gin.parse_config("made_by.load = @eval/suite_gym.load\neval/suite_gym.load.discount = 0.5")
    with patch(suites=True):
        env = made_by()
        assert isinstance(env, BridgeEnvironment) and isinstance(early("Taxi"), BridgeEnvironment)
        assert env.reset() and env.step(0).discount == 0.5
        assert "eval/suite_gym.load.discount = 0.5" in gin.operative_config_str()
    assert not isinstance(made_by(), BridgeEnvironment)


def test_the_suites_are_opt_in_and_nest():
    def is_ours():
        return isinstance(stock_gym.load("CartPole-v1"), BridgeEnvironment)

    patch()
    assert not is_ours()
    patch(suites=True)
    with patch(), patch(suites=True):
        assert is_ours()
    assert is_ours()
    unpatch()
    assert not is_ours()


def test_a_reference_that_makes_a_value_is_called_once():
    calls = []
    gin.external_configurable(lambda: calls.append(1) or 3, "three_steps")
    gin.parse_config("suite_gym.load.max_episode_steps = @three_steps()")
    with patch(suites=True):
        assert stock_gym.load("CartPole-v1").duration == 3 and calls == [1]


def test_suite_gymnasium_appears_in_tf_agents():
    with patch(suites=True):
        gin.parse_config("""
            import tf_agents.environments.suite_gymnasium
            made_by.load = @suite_gymnasium.load
            suite_gymnasium.load.max_episode_steps = 3
            suite_gymnasium.load.render_kwargs = {'render_mode': 'rgb_array'}
        """)
        from tf_agents.environments import suite_gymnasium as added

        env = made_by()
        assert added is suite_gymnasium and isinstance(env.gym, gymnasium.Env)
        assert (env.duration, env.render_mode) == (3, "rgb_array")
    with pytest.raises(ImportError):
        from tf_agents.environments import suite_gymnasium as added


def test_suite_gymnasium_has_masters_dtypes():
    raw = gymnasium.make("CartPole-v1")
    raw.action_space = gymnasium.spaces.MultiDiscrete([2, 3])
    assert suite_gymnasium.wrap_env(raw).action_spec().dtype == np.int64


@pytest.mark.parametrize("name", [name for name in tfa_bridge.__all__ if "suite_" in name])
def test_load_can_be_sent_to_a_worker(name):
    load = getattr(tfa_bridge, name).load
    assert pickle.loads(pickle.dumps(load)) is load


@pytest.mark.slow
def test_mujoco_is_float32_and_takes_stock_bindings():
    pytest.importorskip("mujoco")
    gin.parse_config("suite_mujoco.load.max_episode_steps = 7")
    with patch(suites=True):
        for suite in (suite_mujoco, stock_mujoco):
            env = suite.load("HalfCheetah-v5")
            assert suite.is_available() and env.duration == 7
            assert env.reset().observation.dtype == np.float32


@pytest.mark.parametrize("load", [suite_mujoco.load, tfa_bridge.load, suite_gymnasium.load])
@pytest.mark.parametrize(
    ("old", "new"),
    [("HalfCheetah-v2", "HalfCheetah-v5"), ("Ant-v3", "Ant-v5"), ("Pendulum-v0", "Pendulum-v1")],
)
def test_a_retired_id_names_the_one_that_works(load, old, new):
    with pytest.raises(ValueError, match=f"'{old}' is retired. Use '{new}'"):
        load(old)


@pytest.mark.parametrize(
    ("old", "cure"),
    [
        ("PongDeterministic-v4", "'Pong-v4' with gym_kwargs={'frameskip': 4}"),
        ("Pong-ramNoFrameskip-v0", "'PongNoFrameskip-v0' with gym_kwargs={'obs_type': 'ram'}"),
    ],
)
def test_a_retired_atari_id_names_its_settings(stock_atari, old, cure):
    with pytest.raises(ValueError, match=cure):
        suite_atari.load(old)


@pytest.mark.slow
def test_atari_ids_need_no_prefix(stock_atari):
    code = "import tfa_bridge; print(tfa_bridge.check_env('ALE/Pong-v5', tf=False, steps=9).ok)"
    assert run_code(code) == "True"


@pytest.mark.slow
def test_a_game_goes_on_after_a_lost_life_and_restarts_when_it_is_over(stock_atari):
    lives = partial(suite_atari.DEFAULT_ATARI_GYM_WRAPPERS[0], terminal_on_life_loss=True)
    env = suite_atari.load("BreakoutNoFrameskip-v4", gym_env_wrappers=[lives])
    assert isinstance(env, AtariTimeLimit)
    env.seed(0), env.reset()
    ends = []
    while not (step := env.step(1)).is_first():
        if step.is_last():
            ends.append((env.ale.lives(), step.discount, env.game_over))
    assert ends == [(n, 0, n == 0) for n in (4, 3, 2, 1, 0)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"max_episode_steps": 2},
        {"max_episode_steps": 2, "gym_env_wrappers": ()},
        {
            "gym_env_wrappers": [
                *suite_atari.DEFAULT_ATARI_GYM_WRAPPERS,
                partial(gymnasium.wrappers.TimeLimit, max_episode_steps=2),
            ]
        },
    ],
)
def test_a_game_restarts_after_a_time_out(stock_atari, options):
    env = suite_atari.load("Pong-v4", **options)
    steps = [env.step(0) for _ in range(6)]
    assert [(s.step_type, s.discount) for s in steps] == [(0, 1), (1, 1), (2, 1)] * 2


@pytest.mark.slow
def test_a_games_wrappers_hear_of_its_time_out(stock_atari):
    wrappers = (*suite_atari.DEFAULT_ATARI_GYM_WRAPPERS, gymnasium.wrappers.RecordEpisodeStatistics)
    env = suite_atari.load("PongNoFrameskip-v4", max_episode_steps=3, gym_env_wrappers=wrappers)
    for game in (1, 2):
        assert [env.step(0).step_type for _ in range(4)] == [0, 1, 1, 2]
        assert env.get_info()["episode"]["l"] == 3 and env.episode_count == game


@pytest.mark.slow
def test_pybullet_works_or_names_its_fix():
    if importlib.util.find_spec("pybullet_envs") is None:
        with pytest.raises(ImportError, match="pip install pybullet"):
            tfa_bridge.suite_pybullet.load("HopperBulletEnv-v0")
        with patch(), pytest.raises(ImportError, match="pip install pybullet"):
            from tf_agents.environments import suite_pybullet
    else:
        from tf_agents.environments import suite_pybullet

        patch(suites=True)
        for suite in (suite_pybullet, tfa_bridge.suite_pybullet):
            env = suite.load("InvertedPendulumBulletEnv-v0")
            assert isinstance(env, BridgeEnvironment) and env.reset() and env.step([0]).is_mid()
