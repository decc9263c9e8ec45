import copy

import gymnasium
import numpy as np
import pytest

from tfa_bridge import check_env, load

from tf_agents.environments import utils

pytestmark = pytest.mark.slow


def needs(module, *ids):
    return [pytest.param(module, env_id, id=env_id) for env_id in ids]


REAL_ENVS = [
    *needs("gymnasium", "CartPole", "Acrobot", "MountainCar", "MountainCarContinuous", "Pendulum"),
    *needs("gymnasium", "Blackjack", "FrozenLake", "Taxi", "CliffWalking"),
    *needs("Box2D", "LunarLander", "BipedalWalker", "CarRacing"),
    *needs("mujoco", "HalfCheetah-v5", "Ant-v5", "Humanoid-v5", "InvertedPendulum-v5"),
    *needs("ale_py", "ALE/Pong-v5", "ALE/Breakout-v5"),
    *needs("minigrid", "MiniGrid-DoorKey-5x5-v0", "BabyAI-GoToLocal-v0", "BabyAI-BossLevel-v0"),
]
# It reuses its physics world, so an episode does depend on the earlier ones now and then.
TRUE_FAULTS = {"BipedalWalker": {"state-leak", "not-deterministic"}}


@pytest.mark.parametrize(("module", "env_id"), REAL_ENVS)
def test_tf_agents_own_validator_passes(module, env_id):
    pytest.importorskip(module)
    with load(env_id, max_episode_steps=40) as env:
        env.seed(0)
        utils.validate_py_environment(env, episodes=2)
        assert env.current_time_step().is_last()


@pytest.mark.parametrize(("module", "env_id"), REAL_ENVS)
def test_the_checker_raises_no_false_alarm(module, env_id):
    pytest.importorskip(module)
    report = check_env(
        env_id, tf=False, steps=40 if env_id == "CarRacing" else 600, ignore="never-ends"
    )
    assert {f.code for f in report.findings if f.severity != "note"} <= TRUE_FAULTS.get(
        env_id, set()
    )


def test_a_mission_can_be_read_back():
    pytest.importorskip("minigrid")
    env = load("BabyAI-GoToLocal-v0")
    codes = env.reset().observation["mission"]
    assert bytes(codes).rstrip(b"\0").decode() == env.mission


def test_a_copy_of_a_simulator_is_refused():
    pytest.importorskip("mujoco")
    env = load("HalfCheetah-v5")
    env.reset()
    with pytest.raises(TypeError, match="keeps its state in a simulator"):
        copy.deepcopy(env)
    with pytest.raises(NotImplementedError, match="keeps its state in a simulator"):
        env.get_state()


def test_load_gives_the_same_episode_as_make():
    pytest.importorskip("Box2D")
    ours, theirs = load("LunarLander-v3"), gymnasium.make("LunarLander-v3")
    ours.seed(1)
    np.testing.assert_array_equal(ours.reset().observation, theirs.reset(seed=1)[0])
    for action in [2, 1, 3] * 10:
        np.testing.assert_array_equal(ours.step(action).observation, theirs.step(action)[0])
