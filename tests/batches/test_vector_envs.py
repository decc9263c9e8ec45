from functools import partial

import gym
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from tfa_bridge import GymWrapper, load_batch, validate_py_environment, wrap_env

import tensorflow as tf
from tf_agents.environments import utils

from support import values, vectors
from support.envs import Episodic, Scripted
from support.oracle import Game
from support.values import assert_same

NEXT, SAME, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED

# An episode of one step would be used up by a hidden step, which changes Episodic's script.
scripts = st.lists(
    st.lists(st.tuples(st.integers(2, 6), st.booleans()), min_size=1, max_size=4),
    min_size=1,
    max_size=4,
)
SCRIPTS = [[(2, False), (4, True)], [(3, True)], [(6, False), (2, True)]]


def factories(lane_scripts, payload=None):
    return [partial(Episodic, script, payload, i) for i, script in enumerate(lane_scripts)]


def row(time_step, lane):
    return tf.nest.map_structure(lambda array: array[lane], time_step)


def assert_lanes_equal_singles(batch, makers, steps=25, reset_at=13, **options):
    singles = [wrap_env(make(), **options) for make in makers]
    rng, kept = np.random.default_rng(0), []
    for call in range(steps):
        actions = rng.integers(3, size=len(singles))
        if call == reset_at:
            kept.append((batch.reset(), [env.reset() for env in singles]))
        else:
            kept.append((batch.step(actions), list(map(lambda e, a: e.step(a), singles, actions))))
    for time_step, expected in kept:  # only now, so that a reused buffer would show
        for lane, one in enumerate(expected):
            assert_same(row(time_step, lane), one)


@pytest.mark.parametrize("mode", [NEXT, SAME, DISABLED])
@settings(max_examples=25)
@given(
    lane_scripts=scripts,
    payload=values.nested,
    keys=st.sampled_from([(), {"t": spaces.Discrete(9)}]),
)
def test_each_lane_of_a_gymnasium_vector_env_equals_the_single_wrapper(
    mode, lane_scripts, payload, keys
):
    makers = factories(lane_scripts, payload)
    batch = wrap_env(vectors.sync(mode)(makers), discount=0.9, info_keys=keys)
    assert (batch.batched, batch.batch_size) == (True, len(makers))
    assert_lanes_equal_singles(batch, makers, discount=0.9, info_keys=keys)


@settings(max_examples=40)
@given(scripts, values.any_space, st.integers(0, 4))
def test_each_lane_of_load_batch_equals_the_single_wrapper(lane_scripts, payload, limit):
    makers = factories([[(n - 1, t) for n, t in script] for script in lane_scripts], payload)
    options = {"discount": 0.9, "max_episode_steps": limit, "max_size": values.MAX_SIZE}
    remaining = iter(makers)
    batch = load_batch(lambda: next(remaining)(), len(makers), **options)
    assert_lanes_equal_singles(batch, makers, steps=16, **options)


@pytest.mark.parametrize("mode", [NEXT, SAME, DISABLED])
@pytest.mark.parametrize("limit", [1, 3, 4])
def test_a_time_limit_counts_in_each_lane(mode, limit):
    makers = factories(
        [[(2, False)], [(3, False)], [(9, True)]] if limit > 1 else [[(9, True)]] * 2
    )
    batch = wrap_env(vectors.sync(mode)(makers), max_episode_steps=limit)
    assert_lanes_equal_singles(batch, makers, max_episode_steps=limit)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "shared"), [(NEXT, True), (NEXT, False), (SAME, False), (DISABLED, True)]
)
def test_async_vector_envs_also_when_reset_just_after_an_end(mode, shared):
    makers = factories(SCRIPTS)
    with wrap_env(vectors.in_processes(mode, shared)(makers)) as batch:
        assert_lanes_equal_singles(batch, makers, reset_at=3)


@pytest.mark.slow
def test_a_hidden_step_that_ends_the_episode_leaves_no_reset_pending():
    makers = factories([[(3, False)], [(1, False)]])
    with wrap_env(vectors.in_processes(NEXT, False)(makers), max_episode_steps=2) as batch:
        clocks = [batch.step([0, 0]).observation["core"][:, 1].tolist() for _ in range(6)]
        batch.reset()
        assert batch.step([0, 0]).observation["core"][:, 1].tolist() == [1, 1]
    assert clocks == [[t % 3, t % 2] for t in range(6)]


@pytest.mark.slow
def test_a_reset_that_was_left_pending_before_the_wrap_is_cleared():
    source = vectors.in_processes(NEXT, False)(factories([[(2, False)]]))
    source.reset(), source.step([0]), source.step([0])
    with wrap_env(source) as batch:
        assert [batch.step([0]).observation["core"][0, 1] for _ in range(3)] == [0, 1, 2]


def test_the_mode_is_not_read_from_metadata_that_the_class_shares():
    makers = factories(SCRIPTS)
    first = vectors.sync(SAME)(makers)
    vectors.sync(NEXT)(makers)
    assert_lanes_equal_singles(wrap_env(gymnasium.vector.VectorWrapper(first)), makers)


@pytest.mark.parametrize("mode", [SAME, DISABLED])
def test_the_action_after_last_may_be_anything_and_masks_still_hold(mode):
    def make():
        return Scripted(length=2, info=lambda env: {"action_mask": np.int8([env.t > 0, 1, 0])})

    source = vectors.sync(mode)([make])
    batch = wrap_env(source)
    types = [int(batch.step([action]).step_type[0]) for action in (0, 1, 1, 99, 1, 1)]
    assert types == [0, 1, 2, 0, 1, 2] and set(source.envs[0].actions) == {1}


class OldStyle(gym.Env):
    def __init__(self, make):
        self.inner = make()
        self.observation_space = gym.spaces.Dict(
            core=gym.spaces.Box(0, 10_000, (3,)), payload=gym.spaces.Discrete(5)
        )
        self.action_space = gym.spaces.Discrete(3)

    def reset(self):
        return self.inner.reset()[0]

    def step(self, action):
        observation, reward, terminated, truncated, _ = self.inner.step(action)
        return observation, reward, terminated or truncated, {"TimeLimit.truncated": truncated}


def old_gym(makers, kind=gym.vector.SyncVectorEnv, **options):
    return kind([partial(OldStyle, make) for make in makers], **options)


class Baselines(vectors.WithEnvs):
    """It tells of neither the final observation nor the time-out."""

    def step_wait(self):
        return *super().step_wait()[:3], [{} for _ in self.envs]


@pytest.mark.parametrize("source", [old_gym, vectors.WithEnvs, Baselines, vectors.sync(SAME)])
@settings(max_examples=10)
@given(lane_scripts=scripts, limit=st.integers(0, 4))
def test_lanes_in_this_process_take_no_hidden_step(source, lane_scripts, limit):
    makers = factories([[*script, (1, True)] for script in lane_scripts])
    batch = wrap_env(source(makers), max_episode_steps=limit)
    assert_lanes_equal_singles(batch, makers, max_episode_steps=limit)


def in_old_workers(shared_memory):
    kind = partial(gym.vector.AsyncVectorEnv, shared_memory=shared_memory, context="fork")
    return pytest.param(partial(old_gym, kind=kind), marks=pytest.mark.slow)


@pytest.mark.parametrize("source", [vectors.WithEnvMethod, *map(in_old_workers, (True, False))])
@pytest.mark.parametrize("limit", [0, 3])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_lane_that_can_be_reset_alone_keeps_its_first_step(source, limit):
    makers = factories([[(2, False)], [(3, True)], [(6, False)]])
    with wrap_env(source(makers), max_episode_steps=limit) as batch:
        assert_lanes_equal_singles(batch, makers, max_episode_steps=limit)


def test_a_seed_and_options_reach_envs_past_a_vec_env_that_takes_neither():
    source = vectors.WithEnvs([partial(Game, 2, False, "info")] * 2)
    batch = wrap_env(source, reset_options={"level": 5}, info_keys="action_mask")
    steps = [batch.step([action] * 2) for action in (0, 1, 2) * 2]
    assert [x.observation["observation"]["core"][1, ::2].tolist() for x in steps] == [
        [t, 5] for t in (0, 1, 2) * 2
    ]
    batch = wrap_env(vectors.WithEnvs([partial(gymnasium.make, "CartPole-v1")] * 2))
    batch.seed(3)
    assert_same(batch.reset().observation[1], gymnasium.make("CartPole-v1").reset(seed=4)[0])


def test_a_loss_is_refused_and_the_option_that_accepts_it_is_named():
    with pytest.raises(ValueError, match=r"lose its first step.*late_start=True"):
        wrap_env(vectors.HandMadeVecEnv(factories(SCRIPTS)))
    batch = wrap_env(vectors.WithEnvMethod(factories(SCRIPTS), keeps_final=False))
    with pytest.raises(ValueError, match=r"final observation: its info has no.*late_start=True"):
        validate_py_environment(batch)
    with pytest.raises(ValueError, match="seed: WithEnvMethod cannot be seeded"):
        batch.seed(0)


def test_envs_that_a_vec_env_only_keeps_are_not_taken_for_its_lanes():
    source = vectors.HandMadeVecEnv(factories(SCRIPTS))
    source.envs = [make() for make in factories(SCRIPTS)]
    with pytest.raises(ValueError, match=r"envs\[0\].step did not end"):
        validate_py_environment(wrap_env(source))


@pytest.mark.parametrize(
    ("source", "has_final"),
    [
        (old_gym, True),
        (vectors.HandMadeVecEnv, True),
        (partial(vectors.HandMadeVecEnv, keeps_final=False), False),
    ],
)
@settings(max_examples=20)
@given(lane_scripts=scripts)
def test_every_transition_is_real_after_a_late_start(source, has_final, lane_scripts):
    lane_scripts = [[*script, (1, False)] for script in lane_scripts]
    batch = wrap_env(source(factories(lane_scripts)), late_start=True)
    actions = np.random.default_rng(0).integers(3, size=(40, len(lane_scripts)))
    steps = [batch.reset(), *map(batch.step, actions)]
    for lane, script in enumerate(lane_scripts):
        for old, action, new in zip(steps, actions[:, lane], steps[1:], strict=False):
            old, new = row(old, lane), row(new, lane)
            assert new.is_first() == old.is_last()
            if new.is_first():
                assert (new.reward, new.discount) == (0, 1)
                continue
            episode, t, total = old.observation["core"]
            length, is_time_out = script[int(episode) % len(script)]
            assert (new.reward, new.is_last()) == (10 * (t + 1) + action, t + 1 == length)
            if new.is_last() and not has_final:
                assert new.discount == 0
                assert_same(new.observation, old.observation)
            else:
                assert new.observation["core"].tolist() == [episode, t + 1, total + action]
                assert new.discount == (not new.is_last() or is_time_out)


def test_a_vec_env_with_two_dimensional_observations_and_nested_actions():
    action = spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, 1, (2,)))
    source = vectors.HandMadeVecEnv([partial(Scripted, spaces.Box(0, 1, (3, 2)), action)] * 3)
    batch = wrap_env(source, late_start=True)
    validate_py_environment(batch)
    assert batch.observation_spec().shape == (3, 2)
    assert all(action.contains(taken) for taken in source.lanes[2].actions)


@pytest.mark.parametrize("source", [vectors.sync(NEXT), vectors.sync(SAME), vectors.WithEnvs])
@pytest.mark.parametrize("step", [0, 1])
def test_a_value_that_the_vector_envs_own_cast_would_change_is_an_error(source, step):
    def observe(env):
        return np.uint16([300 if env.t == step else 3])

    make = partial(Scripted, spaces.Box(0, 255, (1,), np.uint8), observation=observe)
    batch = wrap_env(source([make]))
    with pytest.raises(ValueError, match=r"observation: .*300"):
        batch.reset(), batch.step([0])


@pytest.mark.parametrize(
    ("source", "space", "value"),
    [
        (vectors.sync(NEXT), spaces.Discrete(3), 1.5),
        (vectors.WithEnvs, spaces.Discrete(3), 1.5),
        (vectors.sync(NEXT), spaces.Box(-np.inf, np.inf, (1,)), np.float64([1e39])),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_fraction_or_an_overflow_in_a_lane_is_named(source, space, value):
    def observe(env):
        return value if env.t else space.sample()

    batch = wrap_env(source([partial(Scripted, space, observation=observe)]))
    batch.reset()
    with pytest.raises(ValueError, match=r"observation: .*(1\.5|1e\+39)"):
        batch.step([0])


@pytest.mark.parametrize("kind", [old_gym, in_old_workers(True)])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_old_gyms_lanes_get_a_seed_that_only_their_reset_takes(kind, monkeypatch):
    def reset(self, *, seed=None):
        return {"core": np.float32([seed, 0, 0]), "payload": 0}

    monkeypatch.setattr(OldStyle, "reset", reset)
    with wrap_env(kind(factories(SCRIPTS))) as batch:
        batch.seed(4)
        assert batch.reset().observation["core"][:, 0].tolist() == [4, 5, 6]


def test_a_native_vector_env():
    ours = wrap_env(gymnasium.make_vec("CartPole-v1", 4))
    theirs = gymnasium.make_vec("CartPole-v1", 4)
    ours.seed(3)
    assert_same(ours.reset().observation, theirs.reset(seed=3)[0])
    ended = np.zeros(4, bool)
    for _ in range(40):
        time_step, (observation, reward, terminated, _, _) = (
            e.step(np.ones(4, int)) for e in (ours, theirs)
        )
        assert_same(time_step[1:], (reward, np.float32(~terminated), observation))
        assert_same((time_step.is_first(), time_step.is_last()), (ended, terminated))
        ended = terminated
    assert ours.render().shape == (4, 400, 600, 3)
    utils.validate_py_environment(ours)


@pytest.mark.parametrize(
    ("make", "options", "reason"),
    [
        (
            lambda: gymnasium.make_vec("CartPole-v1", 2),
            {"max_episode_steps": 5},
            "cannot reset one lane",
        ),
        (
            lambda: vectors.HandMadeVecEnv(factories(SCRIPTS)),
            {"max_episode_steps": 5},
            "cannot reset one lane",
        ),
        (lambda: SyncVectorEnv(factories(SCRIPTS)), {"auto_reset": False}, "single envs only"),
        (lambda: SyncVectorEnv(factories(SCRIPTS)), {"terminal_on_life_loss": True}, "load_batch"),
    ],
)
def test_what_cannot_be_made_right_is_refused(make, options, reason):
    with pytest.raises(ValueError, match=reason):
        wrap_env(make(), **options)


def test_the_single_wrapper_refuses_a_vector_env():
    with pytest.raises(TypeError, match="wrap_env"):
        GymWrapper(SyncVectorEnv(factories(SCRIPTS)))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (partial(vectors.Clocks, SAME, NEXT, gives_final=True), "has a final observation"),
        (partial(vectors.Clocks, DISABLED, NEXT), "ended on the call that should reset it"),
        (partial(vectors.Clocks, DISABLED, obeys_mask=False), "leave the other lanes alone"),
    ],
)
def test_a_source_that_belies_its_mode_is_an_error(source, message):
    with pytest.raises(ValueError, match=message):
        validate_py_environment(wrap_env(source()))


def test_a_mode_that_is_not_declared_is_never_guessed():
    source = vectors.Clocks(NEXT)
    source.metadata = {}
    with pytest.raises(ValueError, match=r"declares no autoreset mode.*Set metadata"):
        wrap_env(source)
    source = vectors.HandMadeVecEnv(factories(SCRIPTS))
    source.single_observation_space = source.observation_space
    source.single_action_space = source.action_space
    with pytest.raises(ValueError, match="lose its first step"):
        wrap_env(source)


@pytest.mark.slow
def test_ataris_native_vector_env_with_a_time_limit():
    pytest.importorskip("ale_py")
    batch = wrap_env(gymnasium.make_vec("ALE/Pong-v5", 2, noop_max=0), max_episode_steps=3)
    frames = []
    for step_type in [0, 1, 1, 2] * 2:
        assert batch.step([0, 0]).step_type.tolist() == [step_type] * 2
        frames.append(batch.get_info()["episode_frame_number"].tolist())
    assert frames[:4] == frames[4:]


def test_info_belongs_to_the_observation_that_each_lane_shows():
    batch = wrap_env(vectors.sync(SAME)(factories(SCRIPTS)))
    for _ in range(4):
        time_step = batch.step([0, 0, 0])
    assert time_step.step_type.tolist() == [0, 2, 1]
    assert batch.get_info()["t"][[0, 2]].tolist() == [0, 3]
    assert batch.get_info()["final_info"]["t"][1] == 3


@pytest.mark.slow
class TestEnvPool:
    @pytest.fixture
    def make(self):
        return partial(pytest.importorskip("envpool").make, env_type="gymnasium", seed=1)

    def test_lanes_match_the_bare_pool(self, make):
        ours, theirs = wrap_env(make("CartPole-v1", num_envs=3)), make("CartPole-v1", num_envs=3)
        assert_same(ours.reset().observation, theirs.reset()[0])
        firsts = 0
        for _ in range(40):
            time_step = ours.step([1, 1, 0])
            observation, _, terminated, _, info = theirs.step(np.array([1, 1, 0]))
            assert_same(time_step.observation, observation)
            assert_same(time_step.is_first(), info["elapsed_step"] == 0)
            assert_same(time_step.discount == 0, terminated)
            firsts += time_step.is_first().sum()
        assert firsts > 6

    @pytest.mark.parametrize(("ours", "its"), [(4, 200), (None, 4)])
    def test_either_time_limit_truncates(self, make, ours, its):
        batch = wrap_env(
            make("Pendulum-v1", num_envs=2, max_episode_steps=its), max_episode_steps=ours
        )
        for step_type in [0, 1, 1, 1, 2] * 3:
            time_step = batch.step(np.zeros((2, 1)))
            assert time_step.step_type.tolist() == [step_type] * 2
            assert time_step.discount.tolist() == [1, 1]

    def test_a_limit_resets_just_the_lanes_that_reach_it(self, make):
        batch = wrap_env(make("CartPole-v1", num_envs=3), max_episode_steps=14)
        steps = np.zeros(3)
        for call in range(80):
            time_step = batch.step([1, call % 2, 0])
            steps = np.where(time_step.is_first(), 0, steps + 1)
            assert batch.get_info()["elapsed_step"].tolist() == steps.tolist()
            assert (np.abs(time_step.observation[time_step.is_first()]) <= 0.05).all()

    def test_an_asynchronous_pool_is_refused(self, make):
        with pytest.raises(ValueError, match="asynchronous"):
            wrap_env(make("CartPole-v1", num_envs=4, batch_size=2))

    def test_a_seed_gives_the_episodes_of_a_pool_that_was_made_with_it(self, make):
        expected = make("CartPole-v1", num_envs=2, seed=7).reset()[0]
        with wrap_env(make("CartPole-v1", num_envs=2)) as batch:
            for seed, rows in ((7, [0, 1]), ([8, 7], [1, 0]), (7, [0, 1])):
                batch.seed(seed)
                assert_same(batch.reset().observation, expected[rows])


@pytest.mark.slow
def test_envpools_dm_env_form_is_told_the_form_that_works():
    pool = pytest.importorskip("envpool").make_dm("CartPole-v1", num_envs=2)
    with pytest.raises(ValueError, match=r"dm_env form.*make_gymnasium"):
        wrap_env(pool)
