"""Leaves and codecs come back whole from JSON."""

import json
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
from gymnasium import spaces

from tfa_bridge._spaces import nest
from tfa_bridge._spaces.describe import SpaceOptions, describe, signature
from tfa_bridge._spaces.leaf import Leaf
from tfa_bridge._spaces.stored import (
    NotData,
    literal,
    read_codec,
    read_leaves,
    store_codec,
    store_leaves,
)

BOX = spaces.Box(np.float32([-np.inf, 0.1]), np.float32([3, np.inf]))
SPACES = [
    BOX,
    spaces.Box(0.1, 0.7, (2, 2), np.float64),
    spaces.Box(0, 2**64 - 1, (), np.uint64),
    spaces.Box(0, 1, (2,), bool),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2, 3], [4, 5]]),
    spaces.MultiBinary(3),
    spaces.Dict(OrderedDict(z=BOX, a=spaces.Tuple([spaces.Discrete(2), spaces.Text(3)]))),
    spaces.Dict({2: BOX, 1: spaces.Discrete(2)}),
    spaces.Text(5, min_length=2, charset="aé\n"),
    spaces.OneOf([spaces.Discrete(2), BOX]),
    spaces.Sequence(spaces.Discrete(3), stack=True),
    spaces.Sequence(BOX),
    spaces.Graph(BOX, spaces.Discrete(2)),
    spaces.Graph(spaces.Discrete(2), None),
]


def through_json(data):
    return json.loads(json.dumps(data, allow_nan=False))


@pytest.mark.parametrize("dtype_map", [None, {spaces.Box: np.float32}])
@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_a_stored_codec_converts_as_the_first_did(space, dtype_map):
    codec = describe(space, "x", SpaceOptions(dtype_map, max_size=200))
    again = read_codec(through_json(store_codec(codec)))
    for structure in again.structure, read_leaves(through_json(store_leaves(codec.structure))):
        assert signature(nest.leaves(structure)) == signature(nest.leaves(codec.structure))
        assert [(x.path, x.kind) for x in nest.declared_leaves(structure)] == [
            (x.path, x.kind) for x in nest.declared_leaves(codec.structure)
        ]
    space.seed(0)
    is_rounded = dtype_map and space.dtype == np.uint64
    for value in [np.uint64(7)] if is_rounded else (space.sample() for _ in range(5)):
        arrays = codec.encode(value)
        np.testing.assert_equal(again.encode(value), arrays)
        assert repr(again.decode(arrays)) == repr(codec.decode(arrays))


def test_the_containers_of_specs_come_back():
    leaf = Leaf.unbounded("x", (2,), np.float32)
    pair = read_leaves(through_json(store_leaves(namedtuple("Pair", "b a")([leaf], (leaf,)))))
    assert (type(pair).__name__, type(pair.b), type(pair.a)) == ("Pair", list, tuple)
    assert not pair.a[0].bounded


@pytest.mark.parametrize("value", [np.float32(0.5), [len], {"a": np.inf}, {1}, "x" * 10**5])
def test_what_would_come_back_changed_is_no_literal(value):
    with pytest.raises(NotData):
        literal(value)
