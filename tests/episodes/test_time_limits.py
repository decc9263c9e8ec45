import gym
import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from tfa_bridge import check_env, load, load_batch, suite_gym, wrap_env

from support.envs import Scripted
from support.values import assert_same

STATISTICS = wrappers.RecordEpisodeStatistics


def episode(env):
    steps, spec = [env.reset()], env.action_spec()
    while not steps[-1].is_last().all():
        steps.append(env.step(np.zeros((env.batch_size or 1, *spec.shape), spec.dtype)))
    return steps[1:]


def skip(env):
    return wrappers.MaxAndSkipObservation(env, 4)


@pytest.mark.parametrize("keywords", [{}, {"max_episode_steps": None}, {"max_episode_steps": 40}])
def test_load_ends_an_episode_where_make_does(keywords):
    skipping = (wrappers.MaxAndSkipObservation.wrapper_spec(skip=4),)
    entry = "gymnasium.envs.classic_control:PendulumEnv"
    gymnasium.register("Skipping-v0", entry, max_episode_steps=100, additional_wrappers=skipping)
    for name in ("Skipping-v0", "Pendulum-v1"):
        made, steps = gymnasium.make(name, **keywords), 1
        made.reset()
        while not made.step([0])[3]:
            steps += 1
        assert len(episode(load(name, gym_kwargs=keywords))) == steps
        assert len(episode(load_batch(name, 2, gym_kwargs=keywords))) == steps
    check_env("Skipping-v0", tf=False, steps=200).raise_for_errors(strict=True)
    del gymnasium.registry["Skipping-v0"]


@pytest.mark.parametrize("limit", [1, 2, 40])
@pytest.mark.parametrize(
    ("order", "frames"), [([STATISTICS], 1), ([skip, STATISTICS], 1), ([STATISTICS, skip], 4)]
)
@pytest.mark.parametrize("make", [load, lambda name, **options: load_batch(name, 1, **options)])
def test_gym_wrappers_hear_of_the_time_out(make, order, frames, limit):
    env = make("Pendulum-v1", max_episode_steps=limit, gym_env_wrappers=order)
    if limit == 1 and frames > 1:
        episode(env)  # the length of a skip is learnt from an earlier step
    for _ in range(2):
        steps = episode(env)
        assert (len(steps), steps[-1].discount) == (limit, 1)
        assert env.get_info()["episode"]["l"] == limit * frames


@pytest.mark.parametrize("limit", [1, 5])
def test_frame_skipping_keeps_its_results(limit):
    pytest.importorskip("ale_py"), pytest.importorskip("cv2")
    order = [STATISTICS, lambda env: wrappers.AtariPreprocessing(env, noop_max=0)]
    cut, whole = (
        load("PongNoFrameskip-v4", max_episode_steps=n, gym_env_wrappers=order) for n in (limit, 0)
    )
    for env in (cut, whole):
        env.seed(0)
    for _ in range(limit + 1):
        assert_same(cut.step(2)[1:], whole.step(2)[1:])
    assert cut.done and cut.get_info()["episode_frame_number"] == 4 * limit


@pytest.mark.parametrize(("fatal_step", "discount"), [(3, 0), (4, 1)])
@pytest.mark.parametrize("make", [load, suite_gym.load])
def test_an_old_wrapper_can_end_the_task_on_the_limits_step(make, fatal_step, discount):
    class Deadline(gym.Wrapper):
        steps = 0

        def step(self, action):
            observation, reward, done, _ = self.env.step(action)
            self.steps += 1
            return observation, reward, done or self.steps == fatal_step, {}

    env = make("Pendulum-v1", max_episode_steps=3, gym_env_wrappers=[STATISTICS, Deadline])
    assert episode(env)[-1].discount == discount
    assert list(env.return_queue) != []


def test_a_time_out_that_an_old_wrapper_drops_from_the_info_is_put_back_or_refused():
    class Forgetful(gym.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:3], {}

    for wrappers_above in ([], [STATISTICS]):
        options = {"gym_env_wrappers": [Forgetful, *wrappers_above]}
        assert episode(load("MountainCar-v0", **options))[-1].discount == 1
        assert episode(load("CartPole-v1", **options))[-1].discount == 0
        with pytest.raises(ValueError, match=r"TimeLimit\.truncated: a wrapper has dropped it"):
            episode(suite_gym.load("MountainCar-v0", **options))


def test_wrappers_keep_the_very_env_that_they_were_given():
    raw = Scripted(length=99)
    env = wrap_env(raw, max_episode_steps=2, gym_env_wrappers=[STATISTICS])
    episode(env)
    assert env.gym.env is raw and "step" not in vars(raw)


def test_the_duration_can_be_changed_as_on_stocks_wrapper():
    env = load("Pendulum-v1", max_episode_steps=9)
    env._duration = 3
    assert len(episode(env)) == env.duration == 3
