"""State is exact, or refused."""

import copy
import pickle
import threading
import weakref
from functools import partial

import cloudpickle
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from tfa_bridge import adapt, load, to_tf_env, wrap_env

from tf_agents.environments import wrappers

from support.envs import Duck, Scripted
from support.values import assert_same


class Grid(gymnasium.Env):
    """Each step adds to `grid` through `self.bump`, which `link` sets up."""

    observation_space, action_space = spaces.Box(0, 99, (2, 3)), spaces.Discrete(2)

    def __init__(self, link):
        self.grid = np.zeros((2, 3), np.float32)
        self.bump = link(self)

    def reset(self, *, seed=None, options=None):
        return self.grid, {}

    def step(self, action):
        self.bump()
        return self.grid, 0.0, False, False, {}

    def add(self, amount=1):
        self.grid += amount


def closure_over_an_attribute(env):
    grid = env.grid
    return lambda: grid.__iadd__(1)


def closure_with_variables_of_its_own(env):
    count, rng = 0, np.random.default_rng(0)

    def bump():
        nonlocal count
        count += 1
        env.add(count + rng.random())

    return bump


LINKS = {
    "closure with variables of its own": closure_with_variables_of_its_own,
    "method": lambda env: env.add,
    "partial": lambda env: partial(Grid.add, env, 2),
    "closure": lambda env: lambda: env.add(),
    "closure over an attribute": closure_over_an_attribute,
    "default": lambda env: lambda grid=env.grid: grid.__iadd__(1),
    "weak": lambda env: partial(Grid.add, weakref.proxy(env)),
    "view": lambda env: partial(np.ndarray.__iadd__, env.grid[:, ::-2], 1),
    "transposed view": lambda env: partial(np.ndarray.__iadd__, env.grid.T[1], 1),
}


def assert_restores(make, action=0, *, pickles=False):
    env, other = make(), make()
    env.seed(0), env.reset(), env.step(action)
    state, current = env.get_state(), env.current_time_step()
    future = [env.step(action) for _ in range(7)]
    for target in (env, env, other):
        target.set_state(pickle.loads(pickle.dumps(state)) if pickles else state)
        assert_same(target.current_time_step(), current)
        assert_same([target.step(action) for _ in range(7)], future)


@pytest.mark.parametrize("link", LINKS)
def test_references_into_the_env_stay_good(link):
    assert_restores(lambda: wrap_env(Grid(LINKS[link])), pickles=True)


class Own(Scripted):
    def __init__(self):
        super().__init__(length=4, observation=lambda env: np.float32([env.t, 0]))
        self.lock = threading.Lock()

    def get_state(self):
        return self.t

    def set_state(self, state):
        self.t = state


@pytest.mark.parametrize("raw", [Own, lambda: gymnasium.make("CartPole-v1")])
def test_gym_wrappers_are_part_of_the_state(raw):
    stack = [
        gymnasium.wrappers.NormalizeObservation,
        partial(gymnasium.wrappers.FrameStackObservation, stack_size=3),
        gymnasium.wrappers.FlattenObservation,
    ]
    assert_restores(
        lambda: wrap_env(raw(), max_episode_steps=6, gym_env_wrappers=stack), pickles=True
    )


@pytest.mark.parametrize("agent", [None, "dqn"])
def test_env_wrappers_are_part_of_the_state(agent):
    def make():
        stack = [partial(wrappers.HistoryWrapper, history_length=3), wrappers.RunStats]
        env = load("CartPole-v1", max_episode_steps=4, env_wrappers=stack)
        return adapt(env, agent) if agent else env

    assert_restores(make, np.int64(1), pickles=True)


def test_a_custom_time_limit_is_part_of_the_state():
    limit = {"max_episode_steps": 4, "time_limit_wrapper": lambda e, n: wrappers.TimeLimit(e, n)}
    assert_restores(lambda: wrap_env(Scripted(length=99), **limit))


@pytest.mark.parametrize("raw", [Scripted, Duck])
def test_a_pending_seed_is_part_of_the_state(raw):
    env = wrap_env(raw())
    env.reset(), env.seed(3)
    state, first = env.get_state(), env.reset()
    env.seed(4)
    env.set_state(state)
    assert_same(env.reset(), first)


def test_a_variable_of_the_caller_stays_connected_and_is_never_rewound():
    level = 1
    env = wrap_env(Scripted(reward=lambda env: level))
    env.reset()
    state = env.get_state()
    env.set_state(state)
    level = 2
    with pytest.raises(NotImplementedError, match=r"variables of .*lambda.* have changed"):
        env.set_state(state)
    assert env.step(0).reward == 2


def two_functions_with_one_variable(env):
    count = 0

    def bump():
        nonlocal count
        count += 1

    env.read = lambda: count
    return bump


def pickled(env):
    return pickle.loads(cloudpickle.dumps(env))


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_goes_on_as_the_original_and_apart_from_it(link, duplicate):
    env = wrap_env(Grid(LINKS[link]), max_episode_steps=9)
    env.reset(), env.step(0)
    twin = duplicate(env)
    assert_same([twin.step(0) for _ in range(3)], [env.step(0) for _ in range(3)])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
def test_tf_agents_wrappers_are_copied_with_the_env(duplicate):
    env = load("CartPole-v1", env_wrappers=[partial(wrappers.HistoryWrapper, history_length=2)])
    env.reset(), env.step(np.int64(0))
    twin = duplicate(env)
    assert_same(*([each.step(np.int64(1)) for _ in range(3)] for each in (twin, env)))


@pytest.mark.parametrize(
    ("make", "duplicate", "cause"),
    [
        (lambda: wrap_env(Grid(LINKS["view"])), pickled, "from their views"),
        (lambda: wrap_env(Grid(two_functions_with_one_variable)), copy.copy, "share a variable"),
        (lambda: wrap_env(holding(gymnasium.utils.EzPickle())), pickled, "in a simulator"),
        (lambda: wrap_env(holding(threading.Lock())), copy.deepcopy, "lock"),
        (lambda: to_tf_env(Scripted()), copy.copy, "a TF env"),
    ],
)
def test_a_copy_that_would_differ_is_refused(make, duplicate, cause):
    with pytest.raises(TypeError, match=f"copy: .*{cause}"):
        duplicate(make())


def test_a_tf_env_that_has_not_started_keeps_the_state_that_it_is_given():
    env, other = (to_tf_env(load("CartPole-v1")) for _ in range(2))
    env.reset()
    step = env.step([1])
    other.set_state(env.get_state())
    assert_same(other.current_time_step().observation.numpy(), step.observation.numpy())


def test_an_own_state_that_the_env_goes_on_writing_into():
    class Shares(Grid):
        def get_state(self):
            return self.grid

        def set_state(self, state):
            self.grid = state

    assert_restores(lambda: wrap_env(Shares(LINKS["method"])))


class Slotted(Scripted):
    __slots__ = ("t",)


def holding(value):
    raw = Scripted()
    raw.part = value
    return raw


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: holding(threading.Lock()), "Scripted"),
        (lambda: gymnasium.Wrapper(holding(x for x in ())), "Scripted"),
        (lambda: holding([gymnasium.utils.EzPickle()]), "Scripted"),
        (Slotted, "Slotted"),
    ],
)
def test_what_cannot_be_copied_is_refused_by_name(make, name):
    with pytest.raises(NotImplementedError, match=f"cannot copy {name} .*get_state"):
        wrap_env(make()).get_state()


def test_a_state_from_another_stack_is_refused():
    state = wrap_env(gymnasium.Wrapper(Scripted())).get_state()
    with pytest.raises(ValueError, match="other wrappers"):
        wrap_env(Scripted()).set_state(state)
