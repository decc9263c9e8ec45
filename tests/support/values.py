"""Random spaces, and exact comparison of their values."""

from collections.abc import Mapping

import numpy as np
from gymnasium import spaces
from hypothesis import strategies as st

MAX_SIZE = (60, 100)

_shapes = st.lists(st.integers(1, 3), max_size=2).map(tuple)


@st.composite
def boxes(draw):
    dtypes = [np.float32, np.float64, np.float16, np.uint8, np.int16, np.int64, np.uint64, np.bool_]
    dtype, shape = draw(st.sampled_from(dtypes)), draw(_shapes)
    if dtype is np.bool_:
        return spaces.Box(0, 1, shape, dtype)
    if np.dtype(dtype).kind == "f" and draw(st.booleans()):
        return spaces.Box(-np.inf, np.inf, shape, dtype)
    low = np.asarray(draw(st.integers(0, 5)) + np.arange(int(np.prod(shape))).reshape(shape), dtype)
    return spaces.Box(low, np.asarray(low + draw(st.integers(1, 9)), dtype), shape, dtype)


@st.composite
def multi_discretes(draw):
    nvec = np.array(draw(st.sampled_from([[3], [4, 3, 2], [[2, 3], [1, 2]]])))
    return spaces.MultiDiscrete(nvec, start=np.full_like(nvec, draw(st.integers(-2, 2))))


discretes = st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3))
binaries = st.sampled_from([3, (2, 2)]).map(spaces.MultiBinary)
countable = discretes | multi_discretes() | binaries
arrays = countable | boxes()


def containers(children):
    keys = st.lists(st.sampled_from("zayb"), min_size=1, max_size=3, unique=True)
    parts = st.lists(children, min_size=3, max_size=3)
    dicts = st.builds(lambda k, p: spaces.Dict(list(zip(k, p, strict=False))), keys, parts)
    return dicts | st.lists(children, min_size=1, max_size=3).map(spaces.Tuple)


nested = st.recursive(arrays, containers, max_leaves=4)
texts = st.builds(
    spaces.Text, st.integers(2, 6), min_length=st.integers(0, 2), charset=st.just("aé z")
)
_features = discretes.map(lambda d: spaces.Discrete(d.n)) | st.just(spaces.Box(1, 2, (2,)))
any_space = st.recursive(
    arrays
    | texts
    | st.builds(spaces.Graph, _features, st.none() | _features)
    | st.builds(spaces.Sequence, nested, stack=st.booleans()),
    lambda children: (
        containers(children)
        | st.lists(children, min_size=1, max_size=2).map(spaces.OneOf)
        | texts.map(spaces.Sequence)
    ),
    max_leaves=4,
)


def assert_same(found, expected):
    """Equal in structure, shape and value; arrays also in dtype."""
    if isinstance(expected, Mapping):
        assert set(found) == set(expected)
        for key in expected:
            assert_same(found[key], expected[key])
    elif isinstance(expected, (tuple, list)):
        assert len(found) == len(expected)
        for part, expected_part in zip(found, expected, strict=True):
            assert_same(part, expected_part)
    elif expected is None or isinstance(expected, str):
        assert found == expected
    else:
        np.testing.assert_array_equal(np.asarray(found), np.asarray(expected), strict=True)
