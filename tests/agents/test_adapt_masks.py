"""`adapt` hands on any mask that an env offers, or refuses it."""

import copy
import threading
from functools import partial
from multiprocessing import get_context

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import FlattenObservation

from tfa_bridge import SpaceError, adapt, load, load_batch, to_gymnasium, wrap_env
from tfa_bridge._agents import has_joint_mask, offered_mask

from tf_agents.environments import (
    BatchedPyEnvironment,
    ParallelPyEnvironment,
    PyEnvironment,
    wrappers,
)
from tf_agents.specs import BoundedArraySpec
from tf_agents.system import system_multiprocessing
from tf_agents.trajectories import time_step

from support.envs import Scripted
from support.games import Relay
from support.values import assert_same
from turning import Turning

slow = pytest.mark.slow


def masks(env, steps=4):
    action = np.zeros(env.batch_size if env.batched else (), np.int64)
    rows = [env.step(action).observation["action_mask"] for _ in range(steps)]
    return [row.reshape(-1, 3)[-1].tolist() for row in rows]


@pytest.mark.parametrize("place", ["info", "method"])
@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda make: wrap_env(gymnasium.wrappers.RecordEpisodeStatistics(make())),
        lambda make: wrappers.RunStats(wrap_env(make())),
        lambda make: load_batch(make, 2),
        lambda make: load_batch(lambda: wrap_env(make()), 2),
        lambda make: BatchedPyEnvironment([wrap_env(make()), wrap_env(make())], False),
        lambda make: wrap_env(SyncVectorEnv([make] * 2)),
        lambda make: wrap_env(SyncVectorEnv([make] * 2, autoreset_mode=AutoresetMode.DISABLED)),
    ],
)
def test_each_step_has_its_own_mask_and_so_has_a_time_out(wrap, terminates, place):
    env = adapt(wrap(lambda: Turning(place, terminates)), "dqn")
    last = [1, 1, 1] if terminates else [0, 0, 1]
    assert masks(env) == [[1, 0, 0], [0, 1, 0], last, [1, 0, 0]]
    assert "moved into the observation" in repr(env)


@pytest.mark.parametrize("keys", [(), "action_mask"])
@pytest.mark.parametrize(
    "wrap", [load_batch, lambda makers, **keys: wrap_env(SyncVectorEnv(makers), **keys)]
)
def test_a_lane_that_has_terminated_is_not_asked_beside_one_that_goes_on(wrap, keys):
    batch = wrap([lambda: Turning("method"), lambda: Turning("method", True)], info_keys=keys)
    assert masks(adapt(batch, "dqn"))[2] == [1, 1, 1]


@pytest.mark.filterwarnings("ignore::tfa_bridge.BridgeWarning")
@pytest.mark.parametrize("keys", [(), "action_mask"])
@pytest.mark.parametrize("late_start", [False, True])
@pytest.mark.parametrize("place", ["info", "method"])
def test_last_never_shows_the_next_episodes_mask(place, late_start, keys):
    vector = SyncVectorEnv([lambda: Turning(place)], autoreset_mode=AutoresetMode.SAME_STEP)
    env = adapt(wrap_env(vector, late_start=late_start, info_keys=keys), "dqn")
    last = [1, 1, 1] if late_start and place == "method" else [0, 0, 1]
    assert masks(env, 3) == [[1, 0, 0], [0, 1, 0], last]


@slow
@pytest.mark.parametrize("place", ["info", "method"])
@pytest.mark.parametrize(
    "wrap", [lambda make: load_batch(make, 2, workers=2), lambda m: wrap_env(AsyncVectorEnv([m]))]
)
def test_a_mask_comes_out_of_other_processes(wrap, place):
    with adapt(wrap(lambda: Turning(place)), "ppo") as env:
        assert masks(env) == [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]]


@slow
def test_looking_for_a_mask_harms_no_worker(monkeypatch):
    locked = partial(Scripted, info=lambda _: {"lock": threading.Lock()})
    monkeypatch.setattr(system_multiprocessing, "get_context", partial(get_context, "fork"))
    stock = ParallelPyEnvironment([lambda: load("CartPole-v1")])
    with pytest.raises(ValueError, match=r"cannot be asked for an action mask.*mask=False"):
        adapt(stock, "dqn")
    for batch, mask in ((load_batch(locked, 1, parallel=True), True), (stock, False)):
        with adapt(batch, "dqn", mask=mask) as env:
            env.reset()
            assert not env.step(np.zeros(1, np.int64)).is_first().any()


@pytest.mark.parametrize("make", [lambda **k: load_batch("Taxi", 3, seed=0, **k), Relay])
def test_the_result_is_that_of_info_keys(make):
    def run(**keys):
        env = adapt(wrap_env(Relay(), **keys) if make is Relay else make(**keys), "dqn", stack=2)
        steps = [env.step(np.zeros(3, np.int64)) for _ in range(12)]
        return env.observation_spec(), [x.observation["action_mask"][~x.is_last()] for x in steps]

    (spec, found), (expected_spec, expected) = run(), run(info_keys="action_mask")
    assert spec == expected_spec
    assert_same(found, expected)


@pytest.mark.parametrize("make", [load, lambda name: load_batch(name, 2)])
def test_looking_keeps_the_seed_the_global_generator_and_an_episode_under_way(make):
    plain, inner = make("CartPole-v1"), make("CartPole-v1")
    plain.seed(3), inner.seed(3)
    assert_same(adapt(inner, "dqn").reset().observation, plain.reset().observation)
    now = inner.current_time_step()
    adapt(inner, "dqn")
    assert inner.current_time_step() is now
    np.random.seed(0)
    adapt(wrap_env(Scripted(observation=lambda _: np.float32(np.random.rand(2)))), "dqn")
    assert np.random.rand() == np.random.RandomState(0).rand()


def test_a_state_a_copy_and_an_evaluation_env_have_the_mask():
    env = adapt(wrap_env(Turning("method")), "dqn")
    masks(env, 2)
    state, twin = env.get_state(), copy.deepcopy(env)
    expected = masks(env)
    env.set_state(state)
    assert env.current_time_step().observation["action_mask"].tolist() == [0, 1, 0]
    assert masks(env) == masks(twin) == expected
    assert masks(env.for_evaluation(load_batch(lambda: Turning("info"), 2)), 1) == [[1, 0, 0]]


def giving(mask, actions=None, form=None):
    env = Scripted(action_space=actions or spaces.Discrete(3))
    env.action_masks, env.metadata = lambda: mask, {"action_mask": form}
    return wrap_env(env)


def in_observation(mask, actions=None, length=5):
    seen = spaces.Dict(x=spaces.Discrete(2), action_mask=spaces.Box(-9, 9, (3,)))
    shown = lambda env: {"x": 0, "action_mask": np.float32(mask(env.t))}  # noqa: E731
    return wrap_env(Scripted(seen, actions or spaces.Discrete(3), length=length, observation=shown))


def flattened():
    return load_batch(lambda: FlattenObservation(in_observation(lambda _: [1] * 3).gym), 2)


PARTS, MIXED = spaces.MultiDiscrete([2, 3]), spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1)])


@pytest.mark.parametrize(
    ("make", "agent", "message"),
    [
        (lambda: giving([1, 1]), "dqn", r"action_masks\(\): expected shape \(3,\), found"),
        (lambda: giving([1] * 4, PARTS), "ppo", r"\(5,\) for the parts.*\(2, 3\) or \(6,\)"),
        (lambda: giving([1] * 6, PARTS), "ppo", "Only dqn and c51"),
        (lambda: giving([1] * 4, spaces.MultiDiscrete([2, 2])), "dqn", "one reading"),
        (flattened, "dqn", "Scripted gives this mask, and a wrapper hides it"),
        (lambda: wrap_env(Scripted(info={"action_masks": [1] * 3})), "dqn", "Rename it"),
        (lambda: giving([1] * 3, MIXED), "ppo", "all discrete.*mask=False"),
        (lambda: giving([1] * 3, spaces.Box(0, 1)), "sac", "all discrete.*mask=False"),
        (lambda: in_observation(lambda _: [1] * 3, MIXED), "ppo", "all discrete.*mask=False"),
        (
            lambda: load_batch(
                lambda: in_observation(lambda _: [1] * 3), 1, info_keys={"k": PARTS}
            ),
            "dqn",
            "at the top of the observation",
        ),
    ],
)
def test_a_mask_that_cannot_be_obeyed_is_refused_unless_it_is_declined(make, agent, message):
    with pytest.raises(ValueError, match=message):
        adapt(make(), agent)
    assert not isinstance(adapt(make(), agent, mask=False).observation_spec(), dict)


@pytest.mark.parametrize("keys", [(), "action_mask"])
@pytest.mark.parametrize(
    "wrap", [lambda make, **k: wrap_env(make(), **k), partial(load_batch, num_envs=2)]
)
def test_the_method_may_be_a_property(wrap, keys):
    kind = type("WithProperty", (Turning,), {"action_masks": property(Turning.mask)})
    assert masks(adapt(wrap(partial(kind, None), info_keys=keys), "dqn"), 2) == [
        [1, 0, 0],
        [0, 1, 0],
    ]


def test_a_mask_that_only_step_gives_is_refused():
    raw = Scripted(info=lambda env: {"action_mask": [1, 1]} if env.t else {})
    env = adapt(wrap_env(raw), "dqn")
    env.reset()
    with pytest.raises(ValueError, match=r"info/action_mask: .* with every reset and step"):
        env.step(0)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([0, 0, 0], "an allowed action"),
        ([0, 1, 2], "0 or 1, found 2"),
        ([0, -np.inf, 0], "0 or 1, found -inf"),
    ],
)
def test_a_mask_that_allows_nothing_or_holds_no_flags_is_refused(mask, message):
    for env in (giving(mask), in_observation(lambda _: mask)):
        with pytest.raises(SpaceError, match=f"expected {message}"):
            adapt(env, "dqn").reset()


def test_an_empty_mask_on_last_allows_everything():
    env = adapt(in_observation(lambda t: [1 - t, 0, 0], length=1), "dqn")
    assert masks(env, 2) == [[1, 0, 0], [1, 1, 1]]


def test_a_mask_for_bins_and_what_train_asks():
    env = adapt(giving([0, 1, 1], spaces.Box(0, 1)), "dqn", bins=3)
    assert masks(env, 1) == [[0, 1, 1]]
    assert offered_mask(load("Taxi")) == "info/action_mask"
    assert offered_mask(wrap_env(to_gymnasium(load("CartPole-v1")))) is None
    with pytest.raises(ValueError, match=r"action_masks\(\): expected shape \(3,\)"):
        offered_mask(giving([1, 1]))
    assert [has_joint_mask(giving([1] * n, PARTS)) for n in (5, 6)] == [False, True]


class NeverFirst(PyEnvironment):
    steps = 0

    def observation_spec(self):
        return BoundedArraySpec((1,), np.float32, 0, 1)

    def action_spec(self):
        return BoundedArraySpec((), np.int64, 0, 1)

    def _reset(self):
        return time_step.restart(np.float32([0]))

    def _step(self, action):
        self.steps += 1
        return (time_step.transition if self.steps % 2 else time_step.termination)(
            np.float32([0]), 1
        )


@pytest.mark.parametrize("make", [NeverFirst, lambda: BatchedPyEnvironment([NeverFirst()], False)])
def test_a_step_from_last_to_mid_is_named(make):
    env = adapt(make(), "dqn")
    with pytest.raises(ValueError, match="expected FIRST or LAST, found MID"):
        for _ in range(4):
            env.step(np.zeros(env.batch_size if env.batched else (), np.int64))
