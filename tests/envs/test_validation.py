import random

import numpy as np
import pytest
from gymnasium import spaces

from tfa_bridge import load, load_batch, mask_splitter, to_tf_env, validate_py_environment, wrap_env

from tf_agents.environments import TFPyEnvironment

from support.envs import Scripted
from support.native import Countdown


def strays(episode, step, size=2):
    def observe(env):
        is_due = (len(env.resets) - 1, env.t) == (episode, step)
        return {"pos": np.float32([1] * (size - 1) + [7 if is_due else 1])}

    return Scripted(spaces.Dict(pos=spaces.Box(0, 5, (size,))), observation=observe)


@pytest.mark.parametrize("size", [2, 40])
@pytest.mark.parametrize(("episode", "step"), [(0, 0), (2, 3), (4, 5)])
def test_the_error_says_where_the_fault_is_up_to_the_very_last_step(episode, step, size):
    message = (
        rf"In episode {episode}, step {step}: observation/pos: expected a value in \[0.0, 5.0\], "
        rf"found 7.0 at index \[{size - 1}\]"
    )
    with pytest.raises(ValueError, match=message):
        validate_py_environment(wrap_env(strays(episode, step, size)))


def test_a_batch_names_the_lane():
    lanes = iter([strays(9, 9), strays(1, 2)])
    with pytest.raises(ValueError, match="In episode 1, step 2 of lane 1: observation/pos"):
        validate_py_environment(load_batch(lambda: next(lanes), 2))


@pytest.mark.parametrize("to_tf", [TFPyEnvironment, to_tf_env])
def test_tf_envs(to_tf):
    validate_py_environment(to_tf(load("CartPole-v1")), 2, seed=0)
    with pytest.raises(ValueError, match=r"episode 1, step 2.*observation/pos"):
        validate_py_environment(to_tf(wrap_env(strays(1, 2))))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("dtype", "observation: expected dtype int32, found int64"),
        ("list", "observation: expected a NumPy array, found a list"),
        ("reward", r"reward: .*found nan"),
        ("discount", r"discount: expected a value in \[0.0, 1.0\], found 2.0"),
        ("no time step", "expected a TimeStep"),
    ],
)
def test_faults_of_a_native_env(fault, message):
    with pytest.raises(ValueError, match=message):
        validate_py_environment(Countdown(fault))


def test_the_step_cap():
    with pytest.raises(ValueError, match="No episode ended within 50 steps"):
        validate_py_environment(wrap_env(Scripted(terminated=False)), max_steps=50)


def test_a_seed_repeats_the_run_and_global_state_is_left_alone():
    def run(seed):
        raw = Scripted(action_space=spaces.MultiDiscrete([9, 4]), reward=lambda _: np.random.rand())
        validate_py_environment(wrap_env(raw), seed=seed)
        return np.array(raw.actions).tolist(), raw.resets

    before = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    assert run(1) == run(1) != run(2)
    assert before == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
    )


def test_a_seed_reaches_the_env_inside_a_stock_batch():
    raw = Scripted()
    validate_py_environment(TFPyEnvironment(wrap_env(raw)), 1, seed=4)
    assert raw.resets == [(4, None)]


def test_masked_actions_are_not_taken():
    raw = Scripted(
        action_space=spaces.Discrete(3, start=5), info={"action_mask": np.int8([1, 0, 1])}
    )
    validate_py_environment(wrap_env(raw, info_keys="action_mask"), 9, mask_splitter, seed=0)
    assert set(raw.actions) == {5, 7}


def test_a_gym_env_gets_a_cure():
    with pytest.raises(TypeError, match="wrap_env"):
        validate_py_environment(Scripted())
