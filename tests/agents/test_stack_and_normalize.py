import copy
import pickle

import numpy as np
import pytest
from gymnasium import spaces

from tfa_bridge import (
    SpaceError,
    adapt,
    load,
    load_batch,
    validate_py_environment,
    wrap_env,
)
from tfa_bridge._agents import RawObservations

from tf_agents.utils.common import Checkpointer

from played import Played
from support.envs import Scripted
from support.native import Countdown
from support.values import assert_same

Box = spaces.Box


def counting(length, **options):
    """It observes 10 times its episode, plus its step. The reset by `adapt` is episode 0."""
    observe = lambda env: np.float32([10 * len(env.resets) - 10 + env.t])  # noqa: E731
    return Scripted(Box(0, 999, (1,)), length=length, observation=observe, **options)


def play(env, steps):
    action = np.zeros(env.batch_size if env.batched else (), np.int64)
    return np.array([env.step(action).observation for _ in range(steps)])


def test_each_lane_stacks_its_own_episode():
    lengths = iter([1, 3])
    env = adapt(load_batch(lambda: counting(next(lengths)), 2), "dqn", stack=3)
    seen = play(env, 5)[..., 0]
    assert seen[:, 0].tolist() == [[10] * 3, [10, 10, 11], [20] * 3, [20, 20, 21], [30] * 3]
    assert seen[:, 1].tolist() == [[10] * 3, [10, 10, 11], [10, 11, 12], [11, 12, 13], [20] * 3]
    validate_py_environment(env)


def test_a_single_env_starts_its_stack_at_every_reset_and_shares_no_memory():
    env = adapt(wrap_env(counting(2)), "dqn", stack=2)
    env.reset().observation[:] = -1
    assert play(env, 4)[..., 0].tolist() == [[10, 11], [11, 12], [20, 20], [20, 21]]
    assert env.reset().observation.tolist() == [[30], [30]]
    with pytest.raises(ValueError, match=r"stack=2.*export_policy"):
        env.to_agent_observation([1.0])


def test_a_lane_that_repeats_last_neither_moves_its_stack_nor_counts():
    types, values = [[0, 0], [2, 1], [2, 1], [0, 2]], [[1, 5], [2, 6], [2, 7], [3, 8]]
    stacked = play(adapt(Played(types, values), "dqn", stack=2), 4)
    assert stacked[:, 0, :, 0].tolist() == [[1, 1], [1, 2], [1, 2], [3, 3]]
    env = adapt(Played(types, values), "dqn", normalize=True)
    play(env, 4)
    assert env.to_agent_observation([np.mean([1, 2, 3, 5, 6, 7, 8])]) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("shape", "stacked", "axis"),
    [((8, 8), (8, 8, 2), -1), ((8, 8, 3), (8, 8, 6), -1), ((3, 8, 8), (6, 8, 8), 0)],
)
def test_an_image_is_stacked_along_its_channels(shape, stacked, axis):
    raw = Scripted(
        Box(0, 255, shape, np.uint8), observation=lambda e: np.full(shape, e.t, np.uint8)
    )
    seen = play(adapt(wrap_env(raw), "dqn", flatten=False, stack=2), 3)[-1]
    older, newer = np.split(seen, 2, axis)
    assert (seen.shape, seen.dtype) == (stacked, np.uint8)
    assert (older == 1).all() and (newer == 2).all()


@pytest.mark.parametrize("flatten", [True, False])
def test_a_mask_is_neither_stacked_nor_normalised(flatten):
    raw = counting(5, info=lambda env: {"action_mask": np.float32([1, env.t % 2, 0])})
    options = {"flatten": flatten, "stack": 4, "normalize": True}
    seen = play(adapt(wrap_env(raw, info_keys=["action_mask"]), "dqn", **options), 2)[-1]
    assert_same(seen["action_mask"], np.int32([1, 1, 0]))
    assert seen["observation"].shape == (4, 1)


def test_float_leaves_follow_the_mean_and_variance_of_all_lanes():
    space = lambda: spaces.Dict(a=Box(990, 1010, (2,), np.float64), b=Box(0, 9, (), int))  # noqa: E731
    batch = load_batch(lambda: Scripted(space()), 3, seed=0)
    env, raw = adapt(batch, "dqn", normalize=True), []
    for _ in range(20):
        seen = play(env, 1)[0]
        raw.append(batch.current_time_step().observation)
    floats = np.concatenate([observation["a"] for observation in raw])
    expected = (raw[-1]["a"] - floats.mean(0)) / floats.std(0)
    np.testing.assert_allclose(seen, np.c_[expected, raw[-1]["b"]], atol=1e-4)
    assert_same(env.to_agent_observation(raw[-1]), seen)
    assert env.to_agent_observation({"a": [1e9, -1e9], "b": 0}).tolist() == [10, -10, 0]
    validate_py_environment(env)


def test_a_nan_is_refused_before_it_spoils_the_statistics():
    raw = Scripted(observation=lambda env: np.float32([1, np.nan if env.t else 2]))
    env = adapt(wrap_env(raw), "dqn", normalize=True)
    with pytest.raises(SpaceError, match=r"observation: expected a finite .* found nan"):
        play(env, 2)
    assert env.reset().observation.tolist() == [0, 0]


def test_an_evaluation_env_follows_the_statistics_and_never_adds_to_them():
    env = adapt(load_batch("CartPole-v1", 4, seed=0), "dqn", stack=2, normalize=True)
    twin = adapt(load_batch("CartPole-v1", 4, seed=0), "dqn", normalize=True)
    judge = env.for_evaluation(single := load("CartPole-v1"))
    assert judge.observation_spec() == env.observation_spec() and not judge.batched
    for _ in range(3):
        assert_same(play(env, 5)[:, :, -1], play(twin, 5))
        newest = play(judge, 7)[-1, -1]
        assert_same(newest, twin.to_agent_observation(single.current_time_step().observation))
    with pytest.raises(ValueError, match=r"expected observation to be float32 of shape \(4,\)"):
        env.for_evaluation(load("Acrobot-v1"))
    with pytest.raises(ValueError, match="adapted already"):
        env.for_evaluation(twin)


def test_a_run_resumed_from_a_checkpoint_continues_exactly(tmp_path):
    def make(name="CartPole-v1"):
        return adapt(load_batch(name, 3, seed=0), "dqn", stack=2, normalize=True)

    def go_on(env):
        env.seed(7)
        env.reset()
        return play(env, 30)

    first, resumed = make(), make()
    play(first, 20)
    Checkpointer(str(tmp_path), env=first).save(1)
    Checkpointer(str(tmp_path), env=resumed).initialize_or_restore().assert_consumed()
    copied = copy.deepcopy(resumed)
    expected = go_on(first)
    assert_same(go_on(resumed), expected)
    assert_same(go_on(copied), expected)
    assert (go_on(make()) != expected).any()
    with pytest.raises(ValueError, match="expected statistics of the sizes"):
        Checkpointer(str(tmp_path), env=make("Acrobot-v1"))


def test_a_state_and_a_copy_carry_the_stack_and_the_statistics():
    env = adapt(load("CartPole-v1"), "dqn", stack=3, normalize=True)
    env.seed(0)
    now = play(env, 4)[-1]
    state, twin = pickle.loads(pickle.dumps(env.get_state())), pickle.loads(pickle.dumps(env))
    expected = play(env, 25)
    assert_same(play(twin, 25), expected)
    for _ in range(2):
        env.set_state(state)
        assert_same(env.current_time_step().observation, now)
        assert_same(play(env, 25), expected)


def test_a_native_env_is_stacked():
    validate_py_environment(adapt(Countdown(), "ppo", flatten=False, stack=2, normalize=True))


@pytest.mark.parametrize(
    "options", [{"stack": 0}, {"stack": 2.5}, {"stack": True}, {"flatten": "no"}, {"normalize": 2}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}: expected .*, found"):
        adapt(load("CartPole-v1"), "dqn", **options)


@pytest.mark.parametrize("options", [{}, {"stack": 2}])
def test_a_cell_that_runs_twice_does_not_adapt_twice(options):
    env = adapt(load("CartPole-v1"), "dqn", **options)
    for again in (env, load_batch([lambda: env])):
        with pytest.raises(ValueError, match="adapt: this env is adapted already"):
            adapt(again, "dqn", **options)


@pytest.mark.parametrize("options", [{"stack": 3}, {"stack": 2, "normalize": True}])
def test_a_state_with_other_options_is_refused_and_changes_nothing(options):
    source = adapt(wrap_env(counting(9)), "dqn", stack=3, normalize=True)
    env, twin = (adapt(wrap_env(counting(9)), "dqn", **options) for _ in range(2))
    play(source, 5), play(env, 2), play(twin, 2)
    with pytest.raises(ValueError, match=r"found one with .*flatten=True, stack=3, normalize=True"):
        env.set_state(source.get_state())
    assert_same(play(env, 3), play(twin, 3))


def test_a_native_state_that_leaves_out_the_time_step_is_made_whole():
    class Forgetful(Countdown):
        def get_state(self):
            return self.left

        def set_state(self, state):
            self.left = state

    env = adapt(Forgetful(), "dqn", stack=2)
    env.reset()
    state = env.get_state()
    assert env.step(0).is_last()
    env.set_state(state)
    assert env.step(0).is_last()


@pytest.mark.parametrize("flatten", [True, False])
@pytest.mark.parametrize("stack", [1, 3])
def test_raw_observations_are_normalised_by_the_statistics_of_later(flatten, stack):
    space = spaces.Dict(
        clock=Box(0, 2e9, (1,), np.float64), room=spaces.Discrete(2), size=Box(0, 99, (), int)
    )

    def make():
        seen = lambda env: {"clock": np.array([1.7e9 + env.t]), "room": 1, "size": 50}  # noqa: E731
        return Scripted(space, length=99, observation=seen, info={"action_mask": [1, 0, 1]})

    env = adapt(load_batch(make, 2), "dqn", flatten=flatten, stack=stack, normalize=True)
    raw, rows = RawObservations(env), []
    for _ in range(9):
        env.step(np.zeros(2, np.int64))
        rows.append(raw.read())
    assert [(x.shape[1:], x.dtype) for x in rows[0]] == [(x.shape, x.dtype) for x in raw.leaves]
    mask, clock, *others = normalized = raw.normalize(rows[4])
    expected = np.arange(1 - stack, 1) / np.arange(9).std()
    np.testing.assert_allclose(clock[0, ..., 0].ravel(), expected, atol=1e-5)
    assert mask[0].tolist() == [1, 0, 1] and clock.dtype == np.float32
    rest = clock[0, ..., 1:] if flatten else np.append(others[0][0], others[1][0])
    assert set(rest.ravel()) == {0, 1, 50}
    for found, stored in zip(raw.denormalize(normalized), rows[4], strict=True):
        np.testing.assert_allclose(found, stored, rtol=0, atol=1e-4)


def test_a_large_float64_keeps_its_small_changes():
    clock = lambda env: np.array([1.7e9 + 0.1 + env.t])  # noqa: E731
    make = lambda: Scripted(Box(0, 2e9, (1,), np.float64), length=99, observation=clock)  # noqa: E731
    seen = play(adapt(load_batch(make, 3), "dqn", normalize=True), 20)[:, 0, 0]
    expected = [t / 2 / np.sqrt(np.arange(t + 1).var() + 1e-8) for t in range(20)]
    np.testing.assert_allclose(seen, expected, atol=1e-5)
