import attr
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tfa_bridge
from tfa_bridge import patch, sample_bounded_spec, sample_spec_nest, unpatch

import tensorflow as tf
from tf_agents import specs
from tf_agents.environments import wrappers
from tf_agents.networks import actor_distribution_network
from tf_agents.specs import ArraySpec, BoundedArraySpec, array_spec, tensor_spec

from support.values import assert_same

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, np.float32, np.float64]
I64, U64 = np.iinfo(np.int64), np.iinfo(np.uint64)


@st.composite
def bounded_specs(draw, dtypes=INTEGERS + FLOATS, limit=None):
    """With bounds of any two shapes that broadcast to the spec's."""
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=3, max_side=3))
    options = {"allow_nan": False, "allow_subnormal": False} if dtype.kind == "f" else {}
    if limit:
        options.update(min_value=-limit, max_value=limit)

    def bound():
        tail = shape[draw(st.integers(0, len(shape))) :]
        bound_shape = tuple(draw(st.sampled_from([size, size, 1])) for size in tail)
        return draw(hnp.arrays(dtype, bound_shape, elements=hnp.from_dtype(dtype, **options)))

    low, high = bound(), bound()
    if low.shape == high.shape:
        low, high = np.minimum(low, high), np.maximum(low, high)
    else:
        low, high = np.minimum(low, high.min()), np.maximum(high, low.min())
    return BoundedArraySpec(shape, dtype, low, high)


def from_numpy(spec, outer, seed=0):
    return sample_spec_nest(spec, np.random.RandomState(seed), outer)


def from_generator(spec, outer, seed=0):
    return sample_spec_nest(spec, np.random.default_rng(seed), outer)


def from_tensors(spec, outer, seed=0):
    tf.random.set_seed(seed)
    return specs.sample_spec_nest(tensor_spec.from_spec(spec), seed, outer).numpy()


def from_graph(spec, outer, seed=0):
    def draw():
        return tensor_spec.sample_bounded_spec(tensor_spec.from_spec(spec), seed, outer)

    graph = tf.function(draw).get_concrete_function()
    assert graph.structured_outputs.shape == outer + spec.shape
    return graph().numpy()


SAMPLERS = [from_numpy, from_generator, from_tensors, from_graph]


@pytest.mark.parametrize("sampler", SAMPLERS[:3])
@settings(max_examples=200)
@given(spec=bounded_specs(), outer=st.sampled_from([(), (4,), (2, 3), (0,)]))
def test_every_spec_gives_finite_samples_inside_its_bounds(sampler, spec, outer):
    sample = np.asarray(sampler(spec, outer))
    assert (sample.shape, sample.dtype) == (outer + spec.shape, spec.dtype)
    assert np.isfinite(sample).all()
    assert (sample >= spec.minimum).all() and (sample <= spec.maximum).all()


@settings(max_examples=200)
@given(bounded_specs([np.float32, np.float64, np.int32, np.int64], limit=2**30), st.integers(0, 99))
def test_the_same_random_state_gives_stocks_values(spec, seed):
    # Stock is right only where both bounds are scalars or both are full.
    if spec.minimum.shape or spec.maximum.shape:
        low, high = (np.broadcast_to(b, spec.shape) for b in (spec.minimum, spec.maximum))
        spec = BoundedArraySpec(spec.shape, spec.dtype, low, high)
    nest = {"b": spec, "a": (BoundedArraySpec((2,), np.int64, -(2**61), 2**61), spec)}
    ours, stock = np.random.RandomState(seed), np.random.RandomState(seed)
    assert_same(sample_spec_nest(nest, ours), array_spec.sample_spec_nest(nest, stock))
    assert ours.uniform() == stock.uniform()


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("dtype", INTEGERS)
def test_both_ends_are_reached_at_the_limits_of_the_dtype(sampler, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    low, high = np.array([most - 1, least], dtype), np.array([most, least + 1], dtype)
    sample = sampler(BoundedArraySpec((2,), dtype, low, high), (200,))
    assert [sorted(set(c)) for c in sample.T.tolist()] == [[most - 1, most], [least, least + 1]]
    sample = sampler(BoundedArraySpec((), dtype, low[0], high[0]), (200,))
    assert set(sample.tolist()) == {most - 1, most}


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        (np.int64, 0, I64.max),
        (np.int64, I64.min, I64.max),
        (np.uint64, 0, U64.max),
        (np.uint64, 0, 3 * 2**62),
        (np.int32, -(2**31), 2**30),
        (np.float64, -1e308, 1.5e308),
    ],
)
def test_very_wide_ranges_are_uniform(sampler, dtype, low, high):
    spec = BoundedArraySpec((), dtype, np.array(low, dtype), np.array(high, dtype))
    share = (sampler(spec, (6000,)) / 4 - low / 4) / (high / 4 - low / 4)
    np.testing.assert_allclose(np.histogram(share, 3, (0, 1))[0], 2000, atol=150)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_elements_are_independent_and_keep_their_own_bounds(sampler):
    spec = BoundedArraySpec((2, 2), np.int32, [[0, 10], [0, 10]], [[1, 11], [1, 11]])
    rows = {tuple(row) for row in (sampler(spec, (400,), 5) - spec.minimum).reshape(-1, 4).tolist()}
    assert rows == set(np.ndindex(2, 2, 2, 2))


@pytest.mark.parametrize("sampler", [from_numpy, from_generator, from_graph])
@pytest.mark.parametrize("dtype", FLOATS)
def test_unbounded_floats_are_moderate(sampler, dtype):
    spec = BoundedArraySpec((4,), dtype, [-np.inf, 10, 3, -np.inf], [np.inf, 11, np.inf, -3])
    sample = sampler(spec, (4000,)).astype(float)
    np.testing.assert_allclose(sample.mean(0), [0, 10.5, 4, -4], atol=0.1)
    np.testing.assert_allclose(sample.std(0), [1, 12**-0.5, 1, 1], atol=0.1)


@pytest.mark.parametrize(
    "dtype", [np.float32, np.int64, np.bool_, object, np.complex64, tf.bfloat16.as_numpy_dtype]
)
def test_specs_without_bounds(dtype):
    sample = sample_bounded_spec(ArraySpec((50,), dtype), np.random.default_rng(0))
    assert ArraySpec((50,), dtype).check_array(sample) and len(set(sample.tolist())) > 1


def test_limits_on_the_tensor_sampler_apply_to_each_element():
    spec = specs.BoundedTensorSpec((2,), tf.int32, [0, 5], [9, 6])
    with patch():
        sample = specs.sample_spec_nest(spec, 1, (300,), minimum=4, maximum=7).numpy()
    assert (sample.min(0).tolist(), sample.max(0).tolist()) == ([4, 5], [7, 6])


def test_patch_is_idempotent_reversible_and_nests():
    unpatch()

    def samplers():
        return (
            array_spec.sample_bounded_spec,
            tensor_spec.sample_bounded_spec,
            specs.sample_spec_nest,
        )

    stock = samplers()
    assert all(function.__module__.startswith("tf_agents") for function in stock)
    patch()
    patched = samplers()
    with patch():
        assert samplers() == patched
    assert samplers() == patched and not set(patched) & set(stock)
    unpatch()
    assert samplers() == stock
    with pytest.raises(KeyError), patch():
        raise KeyError
    assert samplers() == stock and wrappers.np is np


def test_patch_mends_what_numpy_2_broke():
    image = specs.BoundedTensorSpec((4, 4, 1), tf.uint8, 0, 255)
    with patch():
        network = actor_distribution_network.ActorDistributionNetwork(
            image, specs.BoundedTensorSpec((), tf.int64, 0, 2)
        )
        assert network.create_variables() is not None
        env = wrappers.ActionDiscretizeWrapper(tfa_bridge.load("Pendulum-v1"), 3)
        env.reset()
        assert env.step(np.zeros(env.action_spec().shape, np.int32)).is_mid()


def test_the_patched_samplers_take_the_nests_and_specs_that_stocks_take():
    pair = attr.make_class("Pair", ["left", "right"])
    leaf = BoundedArraySpec((2,), np.int32, 0, 5)
    nested = {"pair": pair(leaf, [pair(leaf, ())]), "empty": {}}
    tensors = {
        "pair": tensor_spec.from_spec(nested["pair"]),
        "sparse": tf.SparseTensorSpec((3, 4), tf.float32),
        "words": tf.SparseTensorSpec((3, 4), tf.string),
    }
    outer = tf.TensorShape([3])
    expected = array_spec.sample_spec_nest(nested, np.random.RandomState(0), outer)
    patch()
    found = array_spec.sample_spec_nest(nested, np.random.RandomState(0), outer)
    tf.nest.map_structure(assert_same, found, expected)
    assert array_spec.sample_spec_nest(nested["pair"], np.random).left.shape == (2,)
    found = tensor_spec.sample_spec_nest(tensors, outer_dims=outer, maximum=2)
    assert found["pair"].right[0].left.shape == (3, 2) and np.max(found["pair"].left) <= 2
    assert found["sparse"].shape == found["words"].shape == (3, 3, 4)
    wide = [BoundedArraySpec((2,), np.int64, [0, 9], [1, 9]), ArraySpec((), np.float32)]
    compiled = tf.function(
        lambda: tensor_spec.sample_spec_nest(tensor_spec.from_spec(wide)), jit_compile=True
    )
    assert compiled()[0][1] == 9


STOCK_IS_RIGHT = [
    ((3,), "float32", -1, 2),
    ((3,), "float32", -np.inf, np.inf),
    ((2,), "float64", -np.inf, np.inf),
    ((2,), "float32", [0, -np.inf], [1, 5]),
    ((2,), "float64", [0, 4], [1, 5]),
    ((), "int64", 0, 5),
    ((4,), "uint8", 1, 200),
    ((2,), "int32", [0, 3], [2, 9]),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # stock's, about infinite bounds
@pytest.mark.parametrize("bounds", STOCK_IS_RIGHT)
def test_a_spec_that_stock_samples_rightly_keeps_its_numbers(bounds):
    def samples():
        spec = array_spec.BoundedArraySpec(*bounds)
        tf.random.set_seed(0)
        tensors = [specs.sample_spec_nest(tensor_spec.from_spec(spec), s, [2]) for s in (None, 1)]
        return [array_spec.sample_spec_nest(spec, np.random.RandomState(0)), *tensors]

    repaired = samples()
    unpatch()
    for found, expected in zip(repaired, samples(), strict=True):
        np.testing.assert_array_equal(found, expected)
