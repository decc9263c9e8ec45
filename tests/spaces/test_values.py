"""No value changes in silence on its way in or out."""

import numpy as np
import pytest
from gymnasium import spaces

from tfa_bridge import SpaceError, adapt, check_env, load_batch, to_gymnasium, to_tf_env, wrap_env

from tf_agents.environments.random_py_environment import RandomPyEnvironment
from tf_agents.specs import BoundedArraySpec

from support.envs import Scripted
from support.games import Relay

BIG = 2**63 + 1
WIDE = spaces.Box(0, 2**64 - 1, (2,), np.uint64)


def box(dtype, size=1):
    return spaces.Box(0, 1, (size,), dtype)


# A space, a value that it cannot take, and what the error must show.
MISFITS = [
    (box(np.uint8), np.array([300]), "300.*44"),
    (box(np.uint8, 5000), np.full(5000, -1), "-1.*255"),
    (box(np.int32), [1.5], "1.5"),
    (box(np.int32), [np.nan], "nan"),
    (box(np.int32), [2**31], "2147483648"),
    (box(np.int64), [2.0**63], str(2**63)),
    (box(np.float32), [1e39], "1e.39.*inf"),
    (box(np.float16), np.float32([7e4]), "70000"),
    (box(np.float16), np.int16([2049]), "2049"),
    (box(np.float32), np.int32([2**24 + 1]), "16777217"),
    (box(np.float32, 100), np.full(100, 2**31 - 1, np.int32), "2147483647"),
    (box(np.float64, 2), [2**60 + 1, 0.5], str(2**60 + 1)),
    (box(np.float32, 2), [2**24 + 1, 0.5], "16777217"),
    (box(bool), np.int32([2]), "2"),
    (spaces.Discrete(3), 3, "3"),
    (spaces.Discrete(3), 1.5, "1.5"),
    (spaces.Discrete(3, start=5), np.int64(0), "0"),
    (spaces.MultiDiscrete([5, 2]), np.int32([2, 2]), r"2 at index \[1\]"),
    (spaces.MultiDiscrete([2] * 100, start=[1] * 100), np.zeros(100, np.int32), "0"),
    (spaces.MultiBinary(2), np.int8([0, -1]), "-1"),
    (spaces.MultiBinary(2), [2.0, 0.0], "2"),
]


@pytest.mark.parametrize(("space", "value", "shown"), MISFITS)
@pytest.mark.parametrize("make", [lambda f: wrap_env(f()), lambda f: load_batch(f, 1), to_tf_env])
def test_an_observation_that_would_change_or_is_no_index_is_refused(make, space, value, shown):
    env = make(lambda: Scripted(spaces.Dict(part=space), observation={"part": value}))
    with pytest.raises(SpaceError, match=f"observation/part: .*found {shown}"):
        env.reset()


@pytest.mark.parametrize(("space", "value", "shown"), MISFITS)
def test_such_an_action_reaches_no_env(space, value, shown):
    raw = Scripted(action_space=spaces.Dict(part=space))
    single, batch = wrap_env(raw), load_batch(lambda: raw, 1)
    for env, action in ((single, value), (batch, [value])):
        env.reset()
        with pytest.raises(SpaceError, match=f"action/part: .*found {shown.partition(' at')[0]}"):
            env.step({"part": action})
    assert raw.actions == []


@pytest.mark.parametrize(
    ("space", "value", "place"),
    [
        (spaces.OneOf([spaces.Discrete(2)]), (1, 0), "index"),
        (spaces.OneOf([spaces.Discrete(2)]), (0, 2), "options/tuple_0"),
        (spaces.Sequence(spaces.Discrete(2)), (0, 2), "values"),
        (spaces.Sequence(spaces.Discrete(2), stack=True), np.array([0, 2]), "values"),
        (spaces.Graph(spaces.Discrete(2), None), (np.array([2]), None, None), "nodes"),
    ],
)
def test_an_index_inside_a_padded_space_is_checked(space, value, place):
    with pytest.raises(SpaceError, match=f"observation/{place}: expected a value in"):
        wrap_env(Scripted(space, observation=value), max_size=3).reset()


@pytest.mark.parametrize(
    ("space", "dtype", "value"),
    [(spaces.Discrete(3), np.float32, 0.5), (spaces.Discrete(3), np.uint8, 257)],
)
def test_a_dtype_map_hides_no_fault(space, dtype, value):
    env = wrap_env(Scripted(space, observation=value), spec_dtype_map={type(space): dtype})
    with pytest.raises(SpaceError, match=f"observation: .*found {value}"):
        env.reset()


def test_a_float_that_would_skip_indices_is_refused_as_their_dtype():
    with pytest.raises(SpaceError, match="wider dtype"):
        wrap_env(Scripted(spaces.Discrete(5000)), spec_dtype_map={spaces.Discrete: np.float16})


@pytest.mark.parametrize("reward", [1e39, -np.inf, np.float32("inf"), 2**24 + 1, [2**24 + 1]])
def test_a_reward_that_no_finite_float32_holds_is_refused(reward):
    class Pays(Relay):
        def step(self, actions):
            seen, rewards, *rest = super().step(actions)
            return seen, dict.fromkeys(rewards, reward), *rest

    for env, action in ((Scripted(reward=reward), 0), (Pays([(0, 3)]), [0])):
        env = wrap_env(env)
        env.reset()
        with pytest.raises(SpaceError, match="reward: expected a"):
            env.step(action)


def test_rounding_a_float_and_leaving_a_boxs_bounds_are_no_faults():
    space = spaces.Tuple([box(np.float32), box(np.uint8)])
    raw = Scripted(space, space, observation=([7.1], [200]), reward=2.0**24 + 1)
    env = wrap_env(raw)
    env.reset()
    step = env.step(([7.1], [200]))
    for rounded, whole in (step.observation, raw.actions[0]):
        assert (rounded, whole) == (np.float32(7.1), 200)
    assert step.reward == 2**24


def test_a_py_environment_gets_no_index_outside_its_spec():
    def make():
        spec = BoundedArraySpec((), np.int32, 0, 2)
        return RandomPyEnvironment(spec, spec)

    for env, action in ((to_gymnasium(make()), 3), (load_batch(make, 1), [3])):
        env.reset()
        with pytest.raises(SpaceError, match=r"action: expected a value in \[0, 2\], found 3"):
            env.step(action)


@pytest.mark.parametrize(
    "value", [[BIG, 1], (BIG, 1.0), [np.uint64(BIG), np.int64(1)], np.array([BIG, 1], object)]
)
def test_large_integers_stay_exact_in_both_directions(value):
    raw = Scripted(WIDE, WIDE, observation=value)
    env = wrap_env(raw)
    assert env.reset().observation.tolist() == [BIG, 1]
    env.step(value)
    assert raw.actions[0].tolist() == [BIG, 1]


@pytest.mark.parametrize("size", [1, 100])
def test_a_large_integer_that_a_float_space_rounds_is_refused(size):
    space = spaces.Box(0, np.inf, (size,), np.float64)
    assert wrap_env(Scripted(space, observation=[2**60] * size)).reset()[3][0] == 2**60
    with pytest.raises(SpaceError, match=f"found {2**60 + 1}"):
        wrap_env(Scripted(space, observation=[2**60 + 1] * size)).reset()


@pytest.mark.parametrize("values", [[BIG, 1], [2**60 + 1, 0.5], [2**70, -1]])
def test_large_integers_stay_exact_in_a_batchs_info(values):
    remaining = iter(values)
    batch = load_batch(lambda: Scripted(info={"id": next(remaining)}), 2)
    batch.reset()
    assert batch.get_info()["id"].tolist() == values


@pytest.mark.parametrize("dtype", [">f4", ">i4"])
def test_the_other_byte_order_reaches_tensorflow_with_its_values(dtype):
    value = np.array([1, 2], dtype)
    raw = Scripted(spaces.Box(0, 9, (2,), dtype), observation=value, info={"extra": value})
    observation = to_tf_env(wrap_env(raw, info_keys="extra")).reset().observation
    assert [part.numpy().tolist() for part in observation.values()] == [[[1, 2]]] * 2


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("observation", np.ma.array([1.0, 2.0], mask=[0, 1])),
        ("observation", [1.0, np.ma.masked]),
        ("reward", np.ma.masked),
    ],
)
def test_a_masked_element_has_no_value(name, value):
    env = wrap_env(Scripted(**{name: value}))
    with pytest.raises(ValueError, match=f"{name}: .*a masked element"):
        env.reset(), env.step(0)


def test_an_integer_past_every_dtype_names_its_place():
    env = wrap_env(Scripted(reward=10**400))
    with pytest.raises(ValueError, match=r"reward: .*too large for any dtype"):
        env.reset(), env.step(0)


def test_a_masked_array_with_nothing_masked_is_its_data():
    observation = wrap_env(Scripted(observation=np.ma.array([1.0, 2.0]))).reset().observation
    assert type(observation) is np.ndarray and observation.tolist() == [1, 2]


def test_a_conversion_that_raises_names_the_leaf_and_the_cause():
    class OnDevice:
        def __array__(self, *arguments, **keywords):
            raise RuntimeError("call detach first")

    with pytest.raises(ValueError, match=r"observation: .*OnDevice.*call detach first"):
        wrap_env(Scripted(observation=OnDevice())).reset()


@pytest.mark.parametrize(("agent", "bins"), [("dqn", 3), ("sac", None)])
def test_nan_is_no_demonstration(agent, bins):
    env = adapt(wrap_env(Scripted(action_space=spaces.Box(0, 1, (2,)))), agent, bins=bins)
    with pytest.raises(ValueError, match=r"action: expected a number, found NaN at index \[1\]"):
        env.to_agent_action([0.5, np.nan])


@pytest.mark.parametrize(
    ("space", "size"),
    [
        (spaces.Sequence(spaces.Discrete(2)), 10**12),
        (spaces.Sequence(spaces.Box(0, 1, (1000, 1000))), 10**4),
        (spaces.Sequence(spaces.Sequence(spaces.Discrete(2))), 10**5),
        (spaces.Graph(spaces.Discrete(2), spaces.Discrete(2)), (5, 10**12)),
    ],
)
def test_a_max_size_past_the_limit_is_refused(space, size):
    with pytest.raises(ValueError, match="expected a max_size of at most"):
        wrap_env(Scripted(space), max_size=size)


@pytest.mark.parametrize(
    ("space", "agent", "bins"),
    [
        (spaces.MultiBinary(10**6), "dqn", None),
        (spaces.MultiBinary(10**6), "ppo", None),
        (spaces.Box(0, 1, (10**6,)), "dqn", 2),
    ],
)
def test_an_action_of_a_million_elements_is_refused(space, agent, bins):
    with pytest.raises(ValueError, match="1,000,000 elements, past the limit"):
        adapt(wrap_env(Scripted(action_space=space)), agent, bins=bins)


@pytest.mark.parametrize(
    ("results", "code"),
    [
        ({"observation_space": box(np.uint8), "observation": np.array([300])}, "obs-lossy-cast"),
        ({"observation_space": spaces.Discrete(3), "observation": 7}, "obs-bounds"),
        ({"reward": 2**24 + 1}, "reward-invalid"),
    ],
)
def test_the_checker_reports_what_the_wrapper_refuses(results, code):
    report = check_env(lambda: Scripted(**results), steps=20, tf=False)
    assert [x.code for x in report.findings if x.severity == "error"] == [code]
