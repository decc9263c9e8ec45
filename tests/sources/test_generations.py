"""Wrappers of either generation over envs of either generation."""

import copy
import os
import pickle
from functools import partial

import gym
import gymnasium
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv

from tfa_bridge import load, load_batch, patch, suite_gym, wrap_env

from tf_agents.environments import atari_wrappers

from support.processes import run_code
from support.values import assert_same

OLD, NEW = gym.wrappers, gymnasium.wrappers
PUSH = np.float32([0.5])


class OldDouble(gym.Wrapper):
    """As TF-Agents' own wrappers: its reset takes nothing."""

    def reset(self):
        return self.env.reset() * 1

    def step(self, action):
        observation, reward, done, info = self.env.step(action)
        return observation, 2 * reward, done, info


class OldKeywords(OldDouble):
    def reset(self, **keywords):
        return self.env.reset(**keywords).copy()


class NewDouble(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, 2 * reward, terminated, truncated, info


STACKS = {
    "old": [OldDouble],
    "new": [NewDouble],
    "old, new": [OldDouble, NewDouble],
    "new, old": [NewDouble, OldDouble],
    "old, new, old": [OldDouble, NewDouble, OldKeywords],
    "new, old, new": [NewDouble, OldKeywords, NewDouble],
    "functions": [lambda env: OldDouble(env), lambda env: NewDouble(env), partial(OldDouble)],
}
each_stack = pytest.mark.parametrize("stack", STACKS.values(), ids=STACKS)
each_generation = pytest.mark.parametrize("make", [load, suite_gym.load], ids=["new", "old"])


def episode(env, action, seed=3):
    env.seed(seed)
    steps = [env.reset()]
    while not steps[-1].is_last():
        steps.append(env.step(action))
    return steps


@each_stack
@each_generation
@pytest.mark.parametrize(
    ("name", "action", "limit"),
    [("Pendulum-v1", PUSH, None), ("Pendulum-v1", PUSH, 20), ("CartPole-v1", 1, None)],
)
def test_seeds_deaths_and_time_outs_come_through(make, stack, name, action, limit):
    bare, env = (make(name, max_episode_steps=limit, gym_env_wrappers=s) for s in ([], stack))
    factor = np.float32(2 ** len(stack))
    expected = [s._replace(reward=s.reward * factor) for s in episode(bare, action)]
    assert env.time_step_spec() == bare.time_step_spec()
    assert_same(episode(env, action), expected)
    assert_same(env.reset(), bare.reset())  # the seed is used once


@each_stack
@each_generation
def test_frames_attributes_state_and_copies_come_through(make, stack):
    bare, env = (make("CartPole-v1", gym_env_wrappers=s) for s in ([], stack))
    for each in (bare, env):
        each.seed(1), each.reset(), each.step(0)
    state, twins = env.get_state(), [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    assert_same(env.render(), bare.render())
    assert env.gravity == 9.8 and type(env.gym.unwrapped) is type(bare.gym)
    future = [env.step(1) for _ in range(15)]
    env.set_state(state)
    for each in (env, *twins):
        assert_same([each.step(1) for _ in range(15)], future)


@each_generation
@pytest.mark.parametrize("limit", [1, 20])
@pytest.mark.parametrize("order", [1, -1])
def test_both_generations_hear_of_the_time_out(make, limit, order):
    stack = [OLD.RecordEpisodeStatistics, partial(NEW.RecordEpisodeStatistics, stats_key="new")]
    env = make("Pendulum-v1", max_episode_steps=limit, gym_env_wrappers=stack[::order])
    assert episode(env, PUSH)[-1].discount == 1
    assert env.get_info()["episode"]["l"] == env.get_info()["new"]["l"] == limit


@each_generation
@pytest.mark.parametrize(
    ("wrapper", "shape"),
    [
        (OLD.ClipAction, (3,)),
        (partial(OLD.RescaleAction, min_action=0, max_action=1), (3,)),
        (lambda env: OLD.RescaleAction(env, 0, 1), (3,)),
        (OLD.FlattenObservation, (3,)),
        (OLD.NormalizeObservation, (3,)),
        (OLD.TimeAwareObservation, (4,)),
        (lambda env: OLD.FrameStack(env, 2), (2, 3)),
        (lambda env: OLD.TimeLimit(env, 5), (3,)),
        (NEW.ClipAction, (3,)),
        (NEW.NormalizeObservation, (3,)),
        (NEW.TimeAwareObservation, (4,)),
        (lambda env: NEW.FrameStackObservation(env, 2), (2, 3)),
        (lambda env: NEW.TimeLimit(env, 5), (3,)),
    ],
)
def test_the_libraries_own_wrappers(make, wrapper, shape):
    steps = episode(make("Pendulum-v1", max_episode_steps=5, gym_env_wrappers=[wrapper]), PUSH)
    assert steps[-1].observation.shape == shape and steps[-1].discount == 1


def test_gymnasiums_wrappers_get_frames_and_attributes_from_an_old_env():
    env = suite_gym.load("CartPole-v1", gym_env_wrappers=[NEW.AddRenderObservation])
    assert env.reset().observation.shape == (400, 600, 3)
    env.gym.set_wrapper_attr("gravity", 1.0)
    assert env.gym.get_wrapper_attr("gravity") == env.gym.unwrapped.gravity == 1.0
    assert not env.gym.has_wrapper_attr("nothing")


def test_nested_spaces_keep_their_order_and_starts():
    spaces = gymnasium.spaces

    class Nested(gymnasium.Env):
        observation_space = spaces.Tuple(
            [spaces.Discrete(3, start=4), spaces.Dict([("z", spaces.MultiBinary(2))])]
        )
        action_space = spaces.Dict([("b", spaces.Discrete(2)), ("a", spaces.MultiDiscrete([2, 3]))])

        def reset(self, *, seed=None, options=None):
            return (options or 5, {"z": np.int8([0, 1])}), {}

    identity = lambda env: OLD.TransformObservation(env, lambda value: value)  # noqa: E731
    bare = wrap_env(Nested(), reset_options=6)
    env = wrap_env(Nested(), gym_env_wrappers=[identity, NewDouble], reset_options=6)
    assert_same(env.reset(), bare.reset())
    assert list(env.action_spec().items()) == list(bare.action_spec().items())
    assert env.observation_spec() == bare.observation_spec()
    flat = wrap_env(Nested(), gym_env_wrappers=[OLD.FlattenObservation])
    assert flat.reset().observation.shape == (5,)


def test_a_mask_in_the_info_comes_through():
    stack = [OLD.RecordEpisodeStatistics, NewDouble]
    bare, env = (load("Taxi", info_keys="action_mask", gym_env_wrappers=s) for s in ([], stack))
    bare.seed(0), env.seed(0)
    assert_same(env.reset(), bare.reset())


class FiveValues(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed, options=options)

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, info


@pytest.mark.parametrize("wrapper", [NewDouble, FiveValues, gym.Wrapper])
@pytest.mark.parametrize("is_function", [False, True])
def test_a_wrapper_that_fits_gets_the_very_env_once(wrapper, is_function):
    raw, calls = CartPoleEnv(), []
    function = lambda env: calls.append(env) or wrapper(env)  # noqa: E731
    env = wrap_env(raw, gym_env_wrappers=[function if is_function else wrapper])
    assert env.gym.env is raw and calls == [raw] * is_function
    assert_same(episode(env, 1)[0], episode(load("CartPole-v1"), 1)[0])
    assert env.render().shape == (400, 600, 3)


def test_a_wrappers_own_error_is_raised_as_it_is():
    with pytest.raises(TypeError, match="no_such_argument"):
        wrap_env(PendulumEnv(), gym_env_wrappers=[lambda env: NewDouble(env, no_such_argument=1)])


@pytest.mark.parametrize("parallel", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_lanes(parallel):
    stack = [OLD.RecordEpisodeStatistics, NEW.NormalizeReward, OLD.TimeAwareObservation]
    options = {"max_episode_steps": 4, "gym_env_wrappers": stack}
    with load_batch("Pendulum-v1", 2, seed=2, parallel=parallel, **options) as batch:
        for expected in episode(load("Pendulum-v1", **options), PUSH):
            assert_same([part[1] for part in batch.step([PUSH] * 2)][3], expected.observation)
        assert batch.current_time_step().is_last().all()


@pytest.mark.slow
@pytest.mark.parametrize("top", [[], [NEW.RecordEpisodeStatistics]])
def test_tf_agents_atari_wrappers(top):
    pytest.importorskip("ale_py"), pytest.importorskip("cv2")
    from tf_agents.environments.atari_preprocessing import AtariPreprocessing

    stack = [atari_wrappers.FireOnReset, AtariPreprocessing, atari_wrappers.FrameStack4, *top]
    env = load("BreakoutNoFrameskip-v0", gym_env_wrappers=stack, terminal_on_life_loss=True)

    def life(seed):
        env.seed(seed), env.reset()
        return [env.step(2 + i % 2).observation for i in range(15)]

    assert_same(life(1), life(1))
    assert not np.array_equal(life(1), life(2))  # this version's actions stick at random
    assert env.render().shape == (210, 160, 3)
    assert episode(env, 0)[-1].discount == 0 and env.ale.lives() == 4

    raw = gymnasium.make("BreakoutNoFrameskip-v4", max_num_frames_per_episode=30)
    limit = {"time_limit_wrapper": atari_wrappers.AtariTimeLimit, "max_episode_steps": 99}
    env = wrap_env(raw, gym_env_wrappers=stack, auto_reset=False, **limit)
    assert episode(env, 0)[-1].discount == 1 and env.step(0).is_first()


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["GYM_025", "GYM_026"])
def test_later_versions_of_gym(variable):
    if variable not in os.environ:
        pytest.skip(f"set {variable} to a folder that has that gym")
    code = """
        import gym, gymnasium
        from tfa_bridge._sources.gym_wrappers import apply_gym_wrappers
        from gymnasium.envs.classic_control import PendulumEnv
        stack = [gym.wrappers.ClipAction, lambda env: gym.wrappers.TimeLimit(env, 1)]
        env = apply_gym_wrappers(PendulumEnv(), [*stack, gymnasium.wrappers.ClipAction])
        assert (env.reset(seed=1)[0] == PendulumEnv().reset(seed=1)[0]).all()
        print(env.step([9.0])[2:4])
    """
    assert run_code(code, paths=[os.environ[variable]]) == "(False, True)"


def test_a_seed_reaches_a_new_wrappers_generator_over_an_old_env():
    class Noisy(gymnasium.RewardWrapper):
        def reward(self, reward):
            return self.np_random.random()

    def reward(seed):
        env = wrap_env(gym.make("CartPole-v1"), gym_env_wrappers=[Noisy])
        env.seed(seed), env.reset()
        return env.step(0).reward

    assert reward(5) == reward(5) != reward(6)


def test_an_old_limit_that_would_hide_its_twins_time_out_is_refused():
    with pytest.raises(ValueError, match="report the time-out as a termination"):
        load("MountainCar-v0", gym_env_wrappers=[lambda env: gym.wrappers.TimeLimit(env, 200)])


@pytest.mark.slow
def test_lives_work_under_an_old_wrapper_that_changes_what_reset_returns():
    pytest.importorskip("ale_py")

    class Halving(gym.Wrapper):
        def reset(self, **keywords):
            return self.env.reset(**keywords) // 2

    env = load("BreakoutNoFrameskip-v4", gym_env_wrappers=[Halving], terminal_on_life_loss=True)
    assert 0 < env.reset().observation.max() < 128


def test_old_envs_draw_or_say_that_they_cannot():
    taxi = suite_gym.load("Taxi-v3")
    taxi.reset()
    with pytest.raises(NotImplementedError, match="not 'rgb_array'"):
        taxi.render()
    with patch():
        pendulum = suite_gym.load("Pendulum-v1")
        pendulum.reset(), pendulum.step(np.float32([1]))
        assert pendulum.render().shape == (500, 500, 3)


def test_an_old_wrapper_that_expects_five_values_is_told_its_base_class():
    class Undeclared(gym.Wrapper):
        step = FiveValues.step

    with pytest.raises(TypeError, match=r"expects five\. Derive it from gymnasium\.Wrapper"):
        episode(wrap_env(CartPoleEnv(), gym_env_wrappers=[Undeclared]), 1)
