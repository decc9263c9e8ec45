import copy
import math
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import assume, given
from hypothesis import strategies as st

from tfa_bridge import (
    adapt,
    check_env,
    load,
    load_batch,
    sample_spec_nest,
    to_tf_env,
    validate_py_environment,
    wrap_env,
)

import tensorflow as tf
from tf_agents.policies import policy_saver

from support import values
from support.agents import assert_trains, build_agent
from support.envs import Scripted
from support.native import Countdown
from support.values import assert_same

Box, Discrete = spaces.Box, spaces.Discrete

OBSERVATIONS = {
    "discrete": Discrete(4, start=2),
    "image": Box(0, 255, (6, 6, 2), np.uint8),
    "float64": Box(-np.inf, np.inf, (3,), np.float64),
    "nest": spaces.Dict(
        a=spaces.Tuple((spaces.MultiDiscrete([2, 3]), Box(0, 1, ()))),
        b=spaces.MultiBinary((2, 2)),
        c=spaces.Text(3),
        d=Box(-5, 5, (2,), np.int16),
    ),
}
COUNTABLE = {
    "start": Discrete(3, start=-1),
    "multi": spaces.MultiDiscrete([4, 3, 2]),
    "binary": spaces.MultiBinary(3),
    "nest": spaces.Dict(z=Discrete(2), a=spaces.Tuple([Discrete(3)])),
}
CONTINUOUS = {
    "box": Box(-0.1, 0.1, (2,)),
    "float64 2-d": Box(-0.1, 0.3, (2, 1), np.float64),
    "fixed element": Box(np.float32([0, 1]), np.float32([0, 2])),
    "boxes": spaces.Dict(z=Box(0, 1, ()), a=Box(-2, -1, (2,))),
}
MIXED = {"mixed": spaces.Tuple((Box(-1, 1, (1,)), Discrete(3, start=1)))}
FOR_VALUES = {**COUNTABLE, "boxes": CONTINUOUS["boxes"], **MIXED}
FOR_POLICIES = {**COUNTABLE, **CONTINUOUS, **MIXED}
TAKES = {"dqn": FOR_VALUES, "c51": FOR_VALUES, "ppo": FOR_POLICIES, "reinforce": FOR_POLICIES}
TAKES |= {"sac": CONTINUOUS, "td3": CONTINUOUS, "ddpg": CONTINUOUS}
# Every agent meets every kind of action that it takes, and with them every kind of observation.
PAIRINGS = [
    pytest.param(agent, OBSERVATIONS[seen], action, id=f"{agent}-{seen}-{taken}")
    for agent, actions in TAKES.items()
    for seen, (taken, action) in zip([*OBSERVATIONS] * 3, actions.items(), strict=False)
]


def scripted(observation, action):
    reward = lambda env: float(env.np_random.normal())  # noqa: E731
    return Scripted(copy.deepcopy(observation), action, length=3, reward=reward)


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "observation", "action"), PAIRINGS)
def test_the_agent_trains_and_the_env_gets_only_actions_of_its_space(agent, observation, action):
    tf.random.set_seed(0)
    batch = load_batch(partial(scripted, observation, action), 2, seed=0)
    needs_bins = agent in ("dqn", "c51") and action not in COUNTABLE.values()
    env = adapt(batch, agent, bins=3 if needs_bins else None)
    validate_py_environment(env)
    tf_env = to_tf_env(env)
    assert_trains(build_agent(agent, tf_env), tf_env)
    assert all(action.contains(taken) for lane in batch.gym for taken in lane.actions)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "action"),
    [("dqn", COUNTABLE["multi"]), ("ppo", MIXED["mixed"]), ("sac", CONTINUOUS["boxes"])],
)
def test_a_saved_policy_drives_the_original_env(agent, action, tmp_path):
    original = wrap_env(scripted(OBSERVATIONS["nest"], action))
    env = adapt(original, agent)
    policy_saver.PolicySaver(build_agent(agent, to_tf_env(env)).policy).save(str(tmp_path))
    policy = tf.saved_model.load(str(tmp_path))
    time_step = original.reset()
    while not time_step.is_last():
        seen = time_step._replace(observation=env.to_agent_observation(time_step.observation))
        chosen = policy.action(tf.nest.map_structure(lambda x: tf.constant(x[None]), seen)).action
        time_step = original.step(env.to_env_action(tf.nest.map_structure(lambda x: x[0], chosen)))
    assert len(original.actions) == 3 and all(map(action.contains, original.actions))


@pytest.mark.parametrize("agent", ["dqn", "ppo"])
@given(space=st.recursive(values.countable, values.containers, max_leaves=3))
def test_discrete_mappings_are_one_to_one_and_cover_the_space(agent, space):
    original = wrap_env(Scripted(action_space=space))
    size = math.prod(
        math.prod(np.ravel(s.num_values).tolist()) for s in tf.nest.flatten(original.action_spec())
    )
    assume(size <= 3000)
    env = adapt(original, agent)
    specs = tf.nest.flatten(env.action_spec())
    assert all(spec.shape == () and spec.minimum == 0 for spec in specs)
    grid = np.indices([spec.maximum + 1 for spec in specs]).reshape(len(specs), -1)
    every = tf.nest.pack_sequence_as(env.action_spec(), list(grid))
    mapped = env.to_env_action(every)
    for spec, array in zip(
        tf.nest.flatten(original.action_spec()), tf.nest.flatten(mapped), strict=True
    ):
        assert (
            array.dtype == spec.dtype
            and (spec.minimum <= array).all()
            and (array <= spec.maximum).all()
        )
    rows = np.hstack([array.reshape(size, -1) for array in tf.nest.flatten(mapped)])
    assert len(np.unique(rows, axis=0)) == size
    assert_same(env.to_agent_action(mapped), every)


@given(st.recursive(values.boxes(), values.containers, max_leaves=3), st.integers(0, 99))
def test_continuous_mappings_invert_and_clip(space, seed):
    raw = Scripted(action_space=space)
    original = wrap_env(raw)
    specs = tf.nest.flatten(original.action_spec())
    assume(all(s.dtype.kind == "f" and s.maximum.max() < 100 for s in specs))
    env = adapt(original, "sac")
    spec = env.action_spec()
    assert spec.dtype == np.float32 and len(spec.shape) == 1
    action = sample_spec_nest(spec, np.random.default_rng(seed))
    np.testing.assert_allclose(env.to_agent_action(env.to_env_action(action)), action, rtol=1e-3)
    env.reset()
    env.step(action + 1000)
    assert space.contains(raw.actions[0])


def test_bins_are_evenly_spaced_and_reach_both_bounds():
    env = adapt(
        wrap_env(Scripted(action_space=Box(np.float32([-1, 0]), np.float32([1, 3])))),
        "dqn",
        bins=[3, 2],
    )
    assert env.to_env_action(np.arange(6)).tolist() == [[a, b] for a in (-1, 0, 1) for b in (0, 3)]
    assert env.to_agent_action([0.2, 2.9]) == 3


def test_observations_are_flattened_by_sorted_key():
    space = spaces.Dict(
        [
            ("z", Discrete(3, start=1)),
            ("m", spaces.MultiDiscrete([2, 2])),
            ("b", Box(0, 9, (), np.int64)),
            ("a", Box(0, 255, (1, 2), np.uint8)),
        ]
    )
    value = {"z": 2, "m": [1, 0], "b": 7, "a": [[255, 51]]}
    env = adapt(wrap_env(Scripted(space, observation=value), max_episode_steps=5), "dqn")
    assert_same(env.reset().observation, np.float32([1, 0.2, 7, 0, 1, 1, 0, 0, 1, 0]))
    assert "in the order observation/a, observation/b, observation/m, observation/z" in repr(env)


def test_an_image_is_scaled_and_stays_an_image():
    env = adapt(
        wrap_env(Scripted(OBSERVATIONS["image"], observation=np.full((6, 6, 2), 255))), "dqn"
    )
    assert_same(env.reset().observation, np.ones((6, 6, 2), np.float32))
    assert env.observation_spec().maximum == 1 and "divided by 255" in repr(env)


def test_only_what_is_needed_is_applied():
    original = load("CartPole-v1")
    env = adapt(original, "dqn")
    assert (env.time_step_spec(), env.action_spec()) == (
        original.time_step_spec(),
        original.action_spec(),
    )
    assert "nothing to change" in repr(env)
    assert "action: clipped" in repr(adapt(load("Pendulum-v1"), "ppo"))
    validate_py_environment(copy.deepcopy(adapt(Countdown(), "ppo")))


@pytest.mark.parametrize(
    ("action", "agent", "message"),
    [
        (Discrete(3), "sac", "it is discrete.*Agents that fit: dqn, c51, ppo, reinforce"),
        (Box(-1, 1, (1,)), "dqn", "Pass bins=.*Agents that fit: dqn .with bins=.*sac, td3, ddpg"),
        (Box(0, np.inf, (1,)), "ppo", "unbounded.*finite bounds.*no agent fits"),
        (
            spaces.MultiBinary(70),
            "c51",
            "past the limit of 65,536.*Agents that fit: ppo, reinforce",
        ),
        (Discrete(3), "a2c", "expected one of the agents dqn"),
    ],
)
def test_a_pairing_that_cannot_work_names_the_cure_and_the_agents_that_fit(action, agent, message):
    with pytest.raises(ValueError, match=message):
        adapt(wrap_env(Scripted(action_space=action)), agent)


@pytest.mark.parametrize(
    ("action", "agent", "bad"),
    [(COUNTABLE["multi"], "dqn", -1), (Discrete(2), "ppo", 2), (Box(0, 1, (1,)), "sac", [np.nan])],
)
def test_a_bad_action_never_reaches_the_env_unless_it_is_ignored(action, agent, bad):
    raw = Scripted(action_space=action, length=1)
    env = adapt(wrap_env(raw), agent)
    env.reset()
    with pytest.raises(ValueError, match="action: expected"):
        env.step(bad)
    assert raw.actions == []
    assert env.step(np.zeros_like(bad)).is_last() and env.step(bad).is_first()


def test_an_observation_outside_a_discrete_space_is_not_wrapped_round():
    env = adapt(wrap_env(Scripted(Discrete(3), observation=-1)), "dqn")
    with pytest.raises(ValueError, match=r"observation: expected a value in \[0, 2\], found -1"):
        env.reset()


@pytest.mark.parametrize(
    "action", [Discrete(2), *COUNTABLE.values(), *CONTINUOUS.values(), *MIXED.values()]
)
def test_the_checker_says_what_adapt_does(action):
    make = partial(Scripted, action_space=action)
    for agent, (verdict, detail) in check_env(make, tf=False, steps=10).agents.items():
        try:
            text = repr(adapt(wrap_env(make()), agent, bins=2 if detail == "with bins=" else None))
        except ValueError:
            assert verdict == "no"
        else:
            assert verdict == ("as is" if "nothing to change" in text else "after adapt")


@pytest.mark.parametrize("info", [{}, {"action_mask": [1, 1, 1]}])
@pytest.mark.parametrize("wrap", [lambda make: wrap_env(make()), lambda make: load_batch(make, 2)])
def test_an_attribute_that_is_set_reaches_the_env(wrap, info):
    env = adapt(wrap(lambda: Scripted(info=info)), "dqn", normalize=True)
    env.reset()
    env.length = 1
    assert env.step(np.zeros(env.batch_size or (), np.int64)).is_last().all()
