import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given

from tfa_bridge import adapt, load, load_batch, to_gymnasium, validate_py_environment, wrap_env

from tf_agents.environments import RandomPyEnvironment
from tf_agents.specs import ArraySpec, BoundedArraySpec

from support import values
from support.envs import Scripted
from support.native import Countdown
from support.values import assert_same


def test_an_unseedable_native_env_passes_gymnasiums_checker_and_spares_the_global_generator():
    np.random.seed(0)
    expected = np.random.RandomState(0).rand()
    env = to_gymnasium(Countdown())
    env.reset(seed=1)
    env.step(1)
    assert np.random.rand() == expected
    check_env(env, skip_render_check=True)


def test_episodes_of_one_step_pass_gymnasiums_checker():
    check_env(to_gymnasium(wrap_env(Scripted(length=1))), skip_render_check=True)


def test_rendering_passes_gymnasiums_checker():
    env = to_gymnasium(load("CartPole-v1"), render_mode="rgb_array")
    check_env(env)
    assert env.render().shape == (400, 600, 3)


def test_terminations_and_truncations_survive_the_round_trip():
    env = to_gymnasium(Countdown())
    env.reset()
    assert env.step(0)[1:4] == (1.0, True, False)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    env.reset()
    assert [env.step(1)[2:4] for _ in range(4)] == [(False, False)] * 3 + [(False, True)]
    back, native = wrap_env(env), Countdown()
    for action in [1, 1, 0, 1, 1, 1, 1, 1, 1]:
        assert_same(back.step(action)[:3], native.step(action)[:3])


def test_every_kind_of_spec_survives_the_round_trip():
    observation = {
        "free": ArraySpec((2,), np.float64),
        "flag": ArraySpec((), np.bool_),
        "half": BoundedArraySpec((2,), np.float32, 0, [1, np.inf]),
        "pair": (BoundedArraySpec((), np.int8, -3, 3), BoundedArraySpec((2, 2), np.uint8, 0, 255)),
    }
    action = {
        "move": BoundedArraySpec((), np.int32, 1, 4),
        "keys": BoundedArraySpec((2,), np.int64, 0, [1, 2]),
    }
    env = to_gymnasium(RandomPyEnvironment(observation, action))
    assert env.action_space["move"] == gymnasium.spaces.Discrete(4, start=1)
    back = wrap_env(env)
    assert (back.observation_spec(), back.action_spec()) == (observation, action)


@given(values.nested, values.nested)
def test_any_nest_passes_gymnasiums_checker_and_comes_back(observation, action):
    original = wrap_env(Scripted(observation, action))
    env = to_gymnasium(original)
    check_env(env, skip_render_check=True)
    back = wrap_env(env)
    assert (back.time_step_spec(), back.action_spec()) == (
        original.time_step_spec(),
        original.action_spec(),
    )
    validate_py_environment(back, 1)


def test_a_batch_is_refused():
    with pytest.raises(TypeError, match="unbatched PyEnvironment, found a batched one"):
        to_gymnasium(load_batch(Scripted, 2))


def test_reset_options_are_for_that_reset_alone():
    raw = Scripted()
    env = to_gymnasium(adapt(wrap_env(raw, reset_options={"level": 1}), "dqn", mask=False))
    env.reset(options={"level": 3}), env.reset()
    assert [options["level"] for _, options in raw.resets] == [3, 1]
    with pytest.raises(TypeError, match="Countdown takes no reset options"):
        to_gymnasium(Countdown()).reset(options={"level": 3})
