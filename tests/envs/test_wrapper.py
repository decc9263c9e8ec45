import copy
import inspect
import pickle
from collections import OrderedDict
from functools import partial

import gym
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfa_bridge
from tfa_bridge import GymWrapper, load, load_batch, wrap_env

from tf_agents.environments import TFPyEnvironment, gym_wrapper, suite_gym, utils, wrappers
from tf_agents.policies import random_tf_policy

from support.envs import Duck, Scripted, founding_env
from support.values import assert_same


def started(raw, **options):
    env = wrap_env(raw, **options)
    env.reset()
    return env


def play(env, steps, action=0):
    """(Step type, discount) of each step."""
    return [(int(t.step_type), float(t.discount)) for t in (env.step(action) for _ in range(steps))]


def test_the_founding_case():
    tfa_bridge.unpatch()
    with pytest.raises(ValueError, match="cannot reshape array of size 1"):
        utils.validate_py_environment(suite_gym.wrap_env(founding_env()))
    env = wrap_env(founding_env())
    assert env.action_spec().minimum.tolist() == [0, 0, 0]
    utils.validate_py_environment(env)
    tf_env = TFPyEnvironment(env)
    policy = random_tf_policy.RandomTFPolicy(tf_env.time_step_spec(), tf_env.action_spec())
    time_step = tf_env.reset()
    for _ in range(4):
        time_step = tf_env.step(policy.action(time_step).action)
    assert time_step.is_last() and time_step.reward == 1


@pytest.mark.parametrize(
    ("ours", "stock"),
    [
        (tfa_bridge.load, suite_gym.load),
        (tfa_bridge.wrap_env, suite_gym.wrap_env),
        (tfa_bridge.suite_gym.load, suite_gym.load),
        (tfa_bridge.suite_gym.wrap_env, suite_gym.wrap_env),
        (tfa_bridge.GymWrapper, gym_wrapper.GymWrapper),
        (tfa_bridge.spec_from_gym_space, gym_wrapper.spec_from_gym_space),
        (tfa_bridge.validate_py_environment, utils.validate_py_environment),
    ],
)
def test_signatures_are_those_of_stock_and_new_arguments_are_keywords(ours, stock):
    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        return [
            (p.name, None if p.name == "time_limit_wrapper" else p.default)
            for p in parameters
            if p.kind is not p.KEYWORD_ONLY
        ]

    assert positional(ours) == positional(stock)


def test_a_legacy_episode_equals_stock_step_for_step():
    ours, stock = (s.load("CartPole-v1", discount=0.9) for s in (tfa_bridge.suite_gym, suite_gym))
    ours.seed(3)
    stock.seed(3)
    for i in range(80):
        assert_same(ours.step(np.array(i % 3 // 2)), stock.step(np.array(i % 3 // 2)))


@pytest.mark.parametrize(
    ("raw", "limit", "discount"),
    [
        (lambda: Scripted(length=2), None, 0),
        (lambda: Scripted(truncated=lambda env: env.t == 2), None, 0.5),
        (lambda: Scripted(length=2, truncated=lambda env: env.t == 2), None, 0),
        (lambda: Scripted(), 2, 0.5),
        (lambda: Scripted(length=2), 2, 0),
        (lambda: Duck(2), None, 0),
        (lambda: Duck(2, time_out=True), None, 0.5),
        (lambda: gym.wrappers.TimeLimit(gym.make("CartPole-v1").unwrapped, 2), None, 0.5),
    ],
)
def test_only_a_termination_zeroes_the_discount(raw, limit, discount):
    env = wrap_env(raw(), discount=0.5, max_episode_steps=limit)
    assert play(env, 6) == [(0, 1), (1, 0.5), (2, discount)] * 2
    assert isinstance(env, wrappers.TimeLimit) == bool(limit)


@pytest.mark.parametrize("wrapper", [{}, {"time_limit_wrapper": wrappers.TimeLimit}])
def test_no_auto_reset_holds_with_a_time_limit(wrapper):
    raw = Scripted(terminated=lambda env: env.t == 1)
    env = started(raw, max_episode_steps=3, auto_reset=False, **wrapper)
    assert play(env, 4) == [(2, 0), (1, 1), (2, 1), (2, 1)]
    assert len(raw.resets) == 1


def test_a_limit_above_the_inner_one_warns_with_both_numbers():
    with pytest.warns(UserWarning, match="600 is above the limit of 500"):
        wrap_env(gymnasium.make("CartPole-v1"), max_episode_steps=600)
    wrap_env(gymnasium.make("CartPole-v1"), max_episode_steps=500)


@pytest.mark.filterwarnings("error::tfa_bridge.BridgeWarning")
@pytest.mark.parametrize("make", [load, partial(load_batch, num_envs=1)])
def test_a_wrapper_shortens_the_registered_limit_with_no_warning(make):
    env = make("Pendulum-v1", gym_env_wrappers=[lambda env: gymnasium.wrappers.TimeLimit(env, 3)])
    env.reset()
    action = np.zeros((1, 1) if env.batched else 1, np.float32)
    assert [bool(env.step(action).is_last()) for _ in range(3)] == [False, False, True]


class LegacyPair(Duck):
    def __init__(self, with_info):
        super().__init__()
        self.observation_space = spaces.Tuple(
            (spaces.Discrete(3), spaces.Dict(a=spaces.Discrete(3)))
        )
        self.with_info = with_info

    def reset(self):
        return ((1, {"a": 2}), {"a": 0}) if self.with_info else (1, {"a": 2})


@pytest.mark.parametrize("with_info", [False, True])
def test_a_tuple_observation_is_told_from_observation_and_info(with_info):
    env = wrap_env(LegacyPair(with_info))
    assert env.reset().observation == (1, {"a": 2})
    assert env.get_info() == ({"a": 0} if with_info else None)


def test_observations_are_copied_matched_by_key_and_cast():
    buffer = np.zeros(2, np.float32)
    space = spaces.Dict([("z", spaces.Box(0, 9, (2,))), ("a", spaces.Box(0, 9, (2,)))])
    env = wrap_env(Scripted(space, observation={"a": [0.1, 2], "z": buffer}))
    observation = env.reset().observation
    buffer[:] = 7
    assert_same(observation, OrderedDict(z=np.float32([0, 0]), a=np.float32([0.1, 2])))


def test_without_dtype_matching_observations_are_still_copied():
    buffer = np.zeros(2)
    observation = GymWrapper(Scripted(observation=buffer), match_obs_space_dtype=False).reset()[3]
    assert observation.dtype == np.float64 and not np.shares_memory(observation, buffer)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ({"a": np.zeros((1, 2))}, r"observation/a: expected shape \(2,\), found shape \(1, 2\)"),
        ({"a": 0.0}, r"observation/a: expected shape \(2,\), found shape \(\)"),
        ({"a": None}, "observation/a: expected numbers, found None"),
        ({"a": [1, None]}, "observation/a: expected numbers, found None"),
        ({"a": ["1", "2"]}, "observation/a: expected numbers"),
        ({"a": [[1], [1, 2]]}, "observation/a: expected a rectangular array"),
        ({"b": [0, 0]}, "observation/a: expected the key 'a'"),
        ({"a": [0, 0], "b": 0}, "observation/b: .*extra key"),
        ([[0, 0]], "observation: expected a dict"),
    ],
)
def test_a_wrong_observation_names_its_leaf(observation, message):
    env = wrap_env(Scripted(spaces.Dict(a=spaces.Box(0, 9, (2,))), observation=observation))
    with pytest.raises(ValueError, match=message):
        env.reset()


@pytest.mark.parametrize("reward", [2, 2.0, np.float32(2), np.uint8(2), [2], np.array([[2.0]])])
def test_rewards_of_size_one_become_scalars(reward):
    assert_same(started(Scripted(reward=reward)).step(0).reward, np.array(2, np.float32))


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (np.nan, "NaN"),
        (np.float32("nan"), "NaN"),
        ([np.nan], "NaN"),
        (None, "None"),
        ([1, 2], "reward_space"),
    ],
)
def test_a_bad_reward_is_an_error(reward, message):
    with pytest.raises(ValueError, match=f"reward: .*{message}"):
        started(Scripted(reward=reward)).step(0)


@pytest.mark.parametrize("flag", [{"agent": False}, "False", np.array([True, False]), 0.5])
def test_a_flag_that_is_no_boolean_is_an_error(flag):
    with pytest.raises(ValueError, match="terminated: expected a boolean"):
        started(Scripted(terminated=flag)).step(0)


def test_a_reward_space_reaches_every_layer():
    raw = Scripted(action_space=spaces.Box(-1, 1, (1,)), reward=np.array([1.0, 2.0]))
    raw.reward_space = spaces.Box(1, 2, (2,), np.float64)
    env = wrap_env(
        raw,
        max_episode_steps=3,
        gym_env_wrappers=[gymnasium.Wrapper],
        env_wrappers=[wrappers.ActionClipWrapper, wrappers.RunStats],
    )
    assert env.reward_spec().shape == env.time_step_spec().reward.shape == (2,)
    utils.validate_py_environment(env)
    tf_env = tfa_bridge.to_tf_env(env)
    assert tf_env.reset().reward.numpy().tolist() == [[0, 0]]
    assert tf_env.step([[0.0]]).reward.numpy().tolist() == [[1, 2]]


def test_the_env_gets_its_own_copy_of_the_action_in_its_own_form():
    parts = spaces.Tuple((spaces.Discrete(3), spaces.MultiBinary(2), spaces.Box(0, 1, (2,))))
    raw = Scripted(action_space=spaces.Dict(a=parts))
    ours = np.float32([0.5, 1])
    started(raw).step({"a": [np.array(2, np.int32), np.int32([1, 0]), ours]})
    index, flags, box = raw.actions[0]["a"]
    assert {index: "hashable"} == {2: "hashable"}
    assert_same((flags, box), (np.int8([1, 0]), ours))
    assert not np.shares_memory(box, ours)


@pytest.mark.parametrize("action", [[1], np.array([1]), 1.0, True, np.uint8(1)])
def test_forms_of_a_discrete_action_that_are_accepted(action):
    raw = Scripted()
    started(raw).step(action)
    assert raw.actions == [1] and type(raw.actions[0]) is int


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ([0, 0], r"action: expected shape \(\), found shape \(2,\)\. It looks like a batch"),
        (1.7, "action: expected a whole number .* found 1.7"),
        (np.nan, "whole number"),
        (None, "found None"),
    ],
)
def test_forms_of_a_discrete_action_that_are_refused(action, message):
    with pytest.raises(ValueError, match=message):
        started(Scripted()).step(action)


def test_a_seed_is_for_the_next_reset_only():
    raw = Scripted()
    env = wrap_env(raw, max_episode_steps=9, reset_options={"level": 1})
    env.seed(np.int64(5))
    env.reset()
    env.set_reset_options(None)
    env.reset()
    assert raw.resets == [(5, {"level": 1}), (None, None)]


@pytest.mark.parametrize("library", [gym, gymnasium])
def test_seeding_equals_reset_with_a_seed(library):
    env = wrap_env(library.make("CartPole-v1"))
    env.seed(7)
    expected = library.make("CartPole-v1").reset(seed=7)
    assert_same(env.reset().observation, expected if library is gym else expected[0])


def test_an_old_seed_method_waits_for_the_episode_to_end():
    raw = Duck()
    env = started(raw)
    env.seed(4)
    assert raw.seeds == []
    assert env.reset().observation == np.float32(np.random.RandomState(4).uniform())
    assert raw.seeds == [4]


def test_what_an_env_cannot_take_is_said():
    with pytest.raises(TypeError, match=r"reset_options: Duck\.reset"):
        wrap_env(Duck(), reset_options={})
    raw = Duck()
    raw.seed = None
    with pytest.raises(NotImplementedError, match="Duck cannot be seeded"):
        wrap_env(raw).seed(1)
    with pytest.raises(NotImplementedError, match="Duck cannot be seeded"):
        wrap_env(raw, gym_env_wrappers=[gymnasium.wrappers.RecordEpisodeStatistics]).seed(1)
    with pytest.raises(NotImplementedError, match="Duck has its own generator"):
        tfa_bridge.validate_py_environment(wrap_env(raw), seed=1)
    with pytest.raises(NotImplementedError, match="Duck cannot be seeded"):
        tfa_bridge.to_gymnasium(wrap_env(raw)).reset(seed=1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: load("CartPole-v1"),
        lambda: tfa_bridge.suite_gym.load("CartPole-v1"),
        lambda: wrap_env(gymnasium.make("CartPole-v1")),
        lambda: wrap_env(gymnasium.make("CartPole-v1", render_mode="rgb_array")),
    ],
)
def test_render_gives_frames_without_a_display(make, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    with make() as env:
        env.reset()
        frame = env.render()
    assert (frame.shape, frame.dtype) == ((400, 600, 3), np.uint8) and frame.std() > 0


class Painter(Scripted):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode
        self.canvas = np.ones((2, 2, 3), np.uint8) if render_mode else None

    def render(self):
        return self.canvas


def test_load_prepares_rendering_but_leaves_it_off_while_stepping():
    gymnasium.register("Painter-v0", Painter)
    env = load("Painter-v0")
    env.reset()
    assert env.render().shape == (2, 2, 3) and env.render_mode is None
    with pytest.raises(RuntimeError, match="made without render_mode='rgb_array'"):
        started(Painter()).render()
    with pytest.raises(NotImplementedError, match="not 'ansi'"):
        env.render("ansi")


def test_an_env_that_contains_another_still_renders():
    class Outer(Painter):
        def __init__(self, render_mode=None):
            super().__init__(render_mode)
            self.env = gymnasium.make("CartPole-v1", render_mode=render_mode)
            self.env.reset()

        def render(self):
            return self.env.render()

    gymnasium.register("Outer-v0", Outer)
    assert load("Outer-v0").render().shape == (400, 600, 3)


def test_attributes_info_and_close_go_through_every_wrapper():
    raw = Scripted(info={"k": 1})
    env = started(gymnasium.Wrapper(raw), max_episode_steps=4)
    assert (env.length, env.get_info(), env.gym.env, env.done) == (5, {"k": 1}, raw, False)
    assert not hasattr(env, "no_such_thing")
    env.close()
    assert raw.closed


@pytest.mark.parametrize("suite", [tfa_bridge, tfa_bridge.suite_gym])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_exactly_as_the_original(suite, duplicate):
    env = suite.load("CartPole-v1", max_episode_steps=5)
    play(env, 3)
    twin = duplicate(env)
    for _ in range(12):
        assert_same(twin.step(1), env.step(1))


@pytest.mark.parametrize("suite", [tfa_bridge, tfa_bridge.suite_gym])
def test_state_restores_the_env_and_the_time_limit(suite):
    env = suite.load("CartPole-v1", max_episode_steps=5)
    play(env, 3)
    env.render()
    state, current = env.get_state(), env.current_time_step()
    future = [env.step(1) for _ in range(9)]
    for saved in (state, state, pickle.loads(pickle.dumps(state))):
        env.set_state(saved)
        assert_same(env.current_time_step(), current)
        assert_same([env.step(1) for _ in range(9)], future)


class Stateful(Scripted):
    def get_state(self):
        return {"t": self.t}

    def set_state(self, state):
        assert type(state) is dict
        self.t = state["t"]


def test_an_envs_own_state_is_forwarded():
    env = started(Stateful(length=3), max_episode_steps=9)
    state = env.get_state()
    assert state == {"t": 0} and state["t"] == 0
    assert play(env, 3)[-1] == (2, 0)
    env.set_state({"t": 2})
    assert play(env, 1) == [(2, 0)]
    env.set_state(state)
    assert env.current_time_step().is_first() and env.t == 0


class Zoo:
    possible_agents = ["left", "right"]

    def observation_space(self, agent): ...


@pytest.mark.parametrize(
    ("thing", "cure"),
    [
        (lambda: Scripted, r"class Scripted\. Pass an instance"),
        (lambda: load("CartPole-v1"), "already a TF-Agents PyEnvironment"),
        (lambda: "CartPole-v1", r"tfa_bridge\.load\('CartPole-v1'\)"),
        (lambda: founding_env, "Call it"),
        (Zoo, "PettingZoo.*derive it from pettingzoo.AECEnv"),
        (object, "no observation_space"),
    ],
)
def test_what_is_no_gym_env_gets_a_cure(thing, cure):
    with pytest.raises(TypeError, match=cure):
        wrap_env(thing())


@pytest.mark.parametrize(
    "options", [{"discount": 1.5}, {"discount": "x"}, {"max_episode_steps": 2.5}]
)
def test_bad_arguments_are_named(options):
    with pytest.raises((ValueError, TypeError), match=f"{next(iter(options))}: expected"):
        wrap_env(Scripted(), **options)
