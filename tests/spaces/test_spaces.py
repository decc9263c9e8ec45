import copy
import pickle

import gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from tfa_bridge import register_space, sample_spec_nest, spec_from_gym_space, wrap_env

import tensorflow as tf
from tf_agents.environments import gym_wrapper
from tf_agents.specs import array_spec

from support import values
from support.envs import Scripted


def echo(space, value, **options):
    """What the env gets as its action, when it is sent back the observation `value`."""
    raw = Scripted(space, space, observation=lambda env: value)
    env = wrap_env(raw, **options)
    observation = env.reset().observation
    array_spec.assert_arrays_spec_nest(observation, env.observation_spec())
    env.step(observation)
    return raw.actions[0]


@given(values.any_space, st.integers(0, 99))
def test_every_value_round_trips_exactly(space, seed):
    space.seed(seed)
    value = space.sample()
    returned = echo(space, value, max_size=values.MAX_SIZE)
    values.assert_same(returned, value)
    assert space.contains(returned)


@given(values.any_space, st.integers(0, 99))
def test_every_action_inside_the_spec_is_inside_the_space(space, seed):
    raw = Scripted(action_space=space)
    env = wrap_env(raw, max_size=3)
    env.reset()
    env.step(sample_spec_nest(env.action_spec(), np.random.default_rng(seed)))
    assert space.contains(raw.actions[0])


@given(values.any_space, st.booleans())
def test_bounds_are_both_scalars_or_both_full(space, simplify):
    for spec in tf.nest.flatten(spec_from_gym_space(space, None, simplify, max_size=3)):
        assert spec.minimum.shape == spec.maximum.shape
        assert spec.minimum.shape in ((spec.shape, ()) if simplify else (spec.shape,))


def test_dtypes_and_names_are_those_of_stock_for_both_libraries():
    def build(s):
        parts = (s.Discrete(3), s.MultiDiscrete([2, 2]), s.MultiBinary(3))
        return s.Dict({"a": s.Tuple(parts), "b": s.Box(0, 9, (2,), np.uint8), "c": s.Box(0, 1, ())})

    stock = gym_wrapper.spec_from_gym_space(build(gym.spaces), name="observation")
    for library in (gym.spaces, spaces):
        ours = spec_from_gym_space(build(library), name="observation")
        assert repr(ours) == repr(stock)


def test_start_and_wide_values():
    spec = spec_from_gym_space(spaces.MultiDiscrete([[2, 3]], start=[[-1, 5]]))
    assert (spec.minimum.tolist(), spec.maximum.tolist()) == ([[-1, 5]], [[0, 7]])
    spec = spec_from_gym_space(spaces.MultiDiscrete([2**40, 2]))
    assert (spec.dtype, spec.maximum.tolist()) == (np.int64, [2**40 - 1, 1])
    spec = spec_from_gym_space(gym.spaces.Discrete(3, start=-1))
    assert (spec.minimum, spec.maximum) == (-1, 1)


def test_old_gym_integer_box_with_infinite_array_bounds():
    with np.errstate(invalid="ignore"):
        space = gym.spaces.Box(np.zeros(2), np.array([5, np.inf]), dtype=np.int32)
    space.high[1] = np.iinfo(np.int32).min  # what gym made of it until 0.22
    assert spec_from_gym_space(space).maximum.tolist() == [5, 2**31 - 1]


@pytest.mark.parametrize("key", [gym.spaces.Discrete, spaces.Discrete])
@pytest.mark.parametrize("base", [gym.spaces.Discrete, spaces.Discrete])
def test_dtype_map_takes_either_library_and_follows_subclasses(key, base):
    assert spec_from_gym_space(type("Mine", (base,), {})(3), {key: np.int32}).dtype == np.int32


def test_a_mapped_dtype_that_is_too_narrow_is_refused():
    with pytest.raises(
        ValueError, match=r"action/a: .* holds 0 to 999, found uint8.*spec_dtype_map"
    ):
        spec_from_gym_space(
            spaces.Dict(a=spaces.Discrete(1000)), {spaces.Discrete: np.uint8}, name="action"
        )


def test_an_action_on_a_rounded_bound_stays_inside_the_space():
    raw = Scripted(action_space=spaces.Box(-0.1, 0.1, (1,), np.float64))
    env = wrap_env(raw, spec_dtype_map={spaces.Box: np.float32})
    env.reset()
    env.step(np.float32([0.1]))
    values.assert_same(raw.actions[0], np.float64([0.1]))


@pytest.mark.parametrize(
    "space", [spaces.Sequence(spaces.Discrete(2)), spaces.Graph(spaces.Discrete(2), None)]
)
def test_a_missing_maximum_size_names_the_path_and_the_argument(space):
    with pytest.raises(ValueError, match=r"observation/items: .*max_size=\{'observation/items'"):
        wrap_env(Scripted(spaces.Dict(items=space)))


def test_a_value_past_the_maximum_size_is_never_cut():
    space = spaces.Sequence(spaces.Discrete(2))
    with pytest.raises(ValueError, match="observation: expected at most 2 items, found 3"):
        echo(space, (1, 1, 1), max_size={"observation": 2, "action": 5})
    assert echo(space, (), max_size=2) == ()


@pytest.mark.parametrize("edges", [None, np.zeros(0, np.int64)])
def test_a_graph_without_edges_keeps_its_form(edges):
    links = None if edges is None else np.zeros((0, 2), np.int32)
    graph = spaces.GraphInstance(np.int64([1, 0]), edges, links)
    space = spaces.Graph(spaces.Discrete(2), spaces.Discrete(2))
    values.assert_same(echo(space, graph, max_size=(3, 4)), graph)


@pytest.mark.parametrize(("text", "problem"), [("abcd", "at most 3 characters"), ("a!", "'!'")])
def test_text_outside_its_space_is_an_error(text, problem):
    with pytest.raises(ValueError, match=problem):
        echo(spaces.Text(3), text)


def test_text_codes_follow_the_sorted_charset():
    env = wrap_env(Scripted(spaces.Text(4, charset="cab"), observation="ca"))
    assert env.reset().observation.tolist() == [3, 1, 0, 0]


class Phrases(spaces.Space):
    def sample(self):
        return "go to the café"


class Heading(spaces.Space):
    def sample(self):
        return 1j


def test_a_custom_space_of_strings_needs_no_registration():
    assert echo(Phrases(), "go to the café") == "go to the café"
    with pytest.raises(ValueError, match=r"at most 4 bytes.*max_size"):
        echo(Phrases(), "go to the café", max_size={"observation": 4})


def test_an_unknown_space_names_its_path_and_the_cure():
    with pytest.raises(ValueError, match=r"observation/tuple_0: .*register_space\(Heading"):
        wrap_env(Scripted(spaces.Tuple([Heading()])))


def test_a_lenient_encoder_is_not_given_the_observation_and_info_together():
    class Word(spaces.Space):
        pass

    register_space(Word, lambda space: spaces.Discrete(9), encode=lambda space, value: len(value))
    assert wrap_env(Scripted(Word(), observation="hello")).reset().observation == 5


class Compass(Heading):
    pass


class ShipsCompass(Compass):
    pass


def test_register_space_follows_subclasses_and_survives_pickling():
    register_space(
        Compass,
        lambda space: spaces.Box(-1, 1, (2,)),
        encode=lambda space, value: [value.real, value.imag],
        decode=lambda space, value: complex(*value),
    )
    assert echo(ShipsCompass(), 0.5 - 1j) == 0.5 - 1j
    env = wrap_env(Scripted(ShipsCompass()))
    for twin in (copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        assert twin.reset().observation.tolist() == [0, 1]
