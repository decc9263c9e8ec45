"""Calls that are played against the embedded store and against real Reverb."""

import collections
import dataclasses
import enum
import tempfile
import types

import numpy as np
import pytest
import tree
from hypothesis import given, settings
from hypothesis import strategies as st

from tfa_bridge._replay import reverb as embedded

import tensorflow as tf

real = pytest.importorskip("reverb")
if real is embedded:
    pytest.skip("needs real Reverb", allow_module_level=True)

ORDERED = [("Fifo",), ("Lifo",), ("MinHeap",), ("MaxHeap",)]
RANDOM = [("Uniform",), ("Prioritized", 0.0), ("Prioritized", 0.6), ("Prioritized", 2.0)]
LIMITERS = [
    ("MinSize", 1),
    ("MinSize", 2),
    ("Queue", 3),
    ("Stack", 2),
    ("SampleToInsertRatio", 1.5, 2, 3.0),
    ("SampleToInsertRatio", 0.5, 1, (-1.0, 2.0)),
]
VALUES = {
    "a": lambda n: n,
    "b": lambda n: np.full((2, 1), n / 4, np.float32),
    "c": lambda n: "é" * (n % 3),
    "d": lambda n: np.array([n % 2, 1], bool),
}

priorities = st.sampled_from([0.0, 0.5, 1.0, 1.0, 2.0, 7.25])
tables = st.sampled_from(["t"] * 9 + ["missing"])
indices = st.sampled_from(
    [-1, -2, 0, 1, [-1, -2], [0, -1, -1], slice(None), slice(-3, -1), slice(-3, None, 2)]
    + [slice(-1, None), slice(-2, None), slice(-2, None), slice(-4, None)] * 2
)
fields = st.sampled_from(["abcd"] * 4 + ["a", "ab", "bc", "d"])
calls = st.one_of(
    st.tuples(st.just("append"), fields, st.sampled_from([False] * 4 + [True])),
    st.tuples(st.just("step"), priorities, st.integers(1, 3)),
    st.tuples(st.just("append_badly"), st.sampled_from([1.5, np.zeros(2, int), object()])),
    st.tuples(
        st.just("create_item"),
        tables,
        priorities | st.just(float("nan")),
        st.lists(st.tuples(st.sampled_from("abcd"), indices), max_size=3),
    ),
    st.tuples(
        st.just("append_and_create"),
        st.just("t"),
        priorities,
        st.lists(st.tuples(st.sampled_from("abcd"), indices), min_size=1, max_size=2),
    ),
    st.tuples(st.just("end_episode"), st.booleans()),
    st.tuples(st.just("insert"), tables, priorities),
    st.tuples(st.just("write"), st.integers(1, 4), st.integers(0, 4), priorities),
    st.tuples(st.just("sample"), st.integers(1, 3), st.booleans()),
    st.tuples(st.just("sample"), st.integers(1, 3), st.just(False)),
    st.tuples(
        st.just("mutate"),
        tables,
        st.dictionaries(st.integers(0, 4), priorities, max_size=3),
        st.lists(st.integers(0, 4), max_size=2),
    ),
    st.tuples(st.sampled_from(["reset", "restart", "sample_missing"])),
)


def plain(array):
    return array.dtype, array.shape, array.tolist()


class Player:
    """One side's server, client and writer. Keys differ between the sides, so it numbers them."""

    def __init__(self, api, folder, sampler, remover, limiter, max_size, max_times_sampled):
        self.make_table = lambda: api.Table(
            "t",
            getattr(api.selectors, sampler[0])(*sampler[1:]),
            getattr(api.selectors, remover[0])(*remover[1:]),
            max_size,
            getattr(api.rate_limiters, limiter[0])(*limiter[1:]),
            max_times_sampled,
        )
        self.api, self.folder, self.keys, self.count = api, folder, [], 0
        self.start()

    def start(self):
        checkpointer = self.api.checkpointers.DefaultCheckpointer(self.folder)
        self.server = self.api.Server([self.make_table()], checkpointer=checkpointer)
        self.client = self.server.localhost_client()
        self.writer = self.client.trajectory_writer(3)
        self.row_is_open = False

    def stop(self):
        self.writer.close()
        self.server.stop()

    def play(self, name, *arguments):
        try:
            result = getattr(self, name)(*arguments)
        except Exception as error:
            result = type(error)
        return result, self.writer.episode_steps, self.state()

    def state(self):
        info = dataclasses.asdict(self.client.server_info()["t"])
        limiter = self.client.server_info()["t"].rate_limiter_info
        return {
            **{name: value for name, value in info.items() if isinstance(value, int)},
            "inserts": limiter.insert_stats.completed,
            "samples": limiter.sample_stats.completed,
        }

    def allows(self, inserts=0, samples=0):
        """By the documented rule, so that neither side is asked for what would block."""
        limiter, now = self.client.server_info()["t"].rate_limiter_info, self.state()
        diff = (now["inserts"] + inserts) * limiter.samples_per_insert - now["samples"] - samples
        if samples:
            return now["current_size"] >= limiter.min_size_to_sample and diff >= limiter.min_diff
        return now["current_size"] < limiter.min_size_to_sample or diff <= limiter.max_diff

    def next_values(self, names):
        self.count += 1
        return {name: VALUES[name](self.count) for name in names}

    def append(self, names, partial):
        self.writer.append(self.next_values(names), partial_step=partial)
        self.row_is_open = partial
        return {name: len(column) for name, column in self.writer.history.items()}

    def append_badly(self, value):
        self.append("a", False)
        self.writer.append({"a": value})

    def step(self, priority, length):
        self.append("abcd", False)
        return self.create_item("t", priority, [(name, slice(-length, None)) for name in "abcd"])

    def append_and_create(self, *arguments):
        for _ in range(2):
            self.append("abcd", False)
        return self.create_item(*arguments)

    def create_item(self, table, priority, choices):
        history = self.writer.history
        if any(index in (0, 1, [0, -1, -1]) and len(history[name]) < 2 for name, index in choices):
            return None  # Reverb gives another step for an index past the end
        columns = [history[name][index] for name, index in choices]
        if not self.allows(inserts=1) or not all(map(len, columns)):  # an empty one crashes Reverb
            return None
        self.writer.create_item(table, priority, columns)
        self.writer.flush()
        return [(column.shape, column.dtype, column.is_squeezed) for column in columns]

    def end_episode(self, clear_buffers):
        if not self.row_is_open:  # Reverb's writer breaks
            self.writer.end_episode(clear_buffers)

    def insert(self, table, priority):
        if self.allows(inserts=1):
            self.client.insert(self.next_values("abcd"), {table: priority})

    def write(self, appends, length, priority):
        if self.allows(inserts=1):
            with self.client.writer(3) as writer:
                for _ in range(appends):
                    writer.append(self.next_values("abc"))
                writer.create_item("t", length, priority)

    def draw(self, emit_timesteps=False):
        [item] = self.client.sample("t", emit_timesteps=emit_timesteps)
        samples = item if emit_timesteps else [item]
        return samples[0].info, [[plain(array) for array in each.data] for each in samples]

    def sample(self, count, emit_timesteps):
        found = []
        while len(found) < count and self.allows(samples=1):
            info, data = self.draw(emit_timesteps)
            if info.key not in self.keys:
                self.keys.append(info.key)
            found.append((self.keys.index(info.key), info[1:], list(map(type, info)), data))
        return found

    def sample_missing(self):
        next(self.client.sample("missing"))

    def mutate(self, table, updates, deletes):
        keys = [*self.keys[::-1], 1, 2, 3, 4, 5]
        self.client.mutate_priorities(
            table, {keys[n]: value for n, value in updates.items()}, [keys[n] for n in deletes]
        )

    def reset(self):
        self.client.reset("t")

    def restart(self):
        self.client.checkpoint()
        self.stop()
        self.start()


@pytest.fixture(scope="module")
def players(tmp_path_factory):
    root, running = tmp_path_factory.mktemp("oracle"), []

    def start(*table):
        while running:
            running.pop().stop()
        running.extend(Player(api, tempfile.mkdtemp(dir=root), *table) for api in (embedded, real))
        return running

    yield start
    for player in running:
        player.stop()


@settings(max_examples=30)
@given(
    sampler=st.sampled_from(ORDERED),
    remover=st.sampled_from(ORDERED),
    limiter=st.sampled_from(LIMITERS),
    max_size=st.integers(1, 5),
    max_times_sampled=st.sampled_from([0, 0, 1, 2, -1]),
    script=st.lists(calls, min_size=25, max_size=40),
)
def test_ordered_tables_give_the_same_items_counts_and_errors(
    players, sampler, remover, limiter, max_size, max_times_sampled, script
):
    ours, theirs = players(sampler, remover, limiter, max_size, max_times_sampled)
    for call in [("append", "abcd", False)] * 3 + script:
        assert ours.play(*call) == theirs.play(*call), call


@settings(max_examples=12)
@given(
    sampler=st.sampled_from(RANDOM),
    remover=st.sampled_from(ORDERED),
    rounds=st.lists(
        st.tuples(st.lists(priorities, min_size=1, max_size=3), priorities), min_size=2, max_size=4
    ),
)
def test_random_tables_give_the_same_probabilities(players, sampler, remover, rounds):
    sides = players(sampler, remover, ("MinSize", 1), 4, 0)
    for inserts, update in rounds:
        seen = []
        for side in sides:
            for priority in inserts:
                side.insert("t", priority)
            seen.append({})
            # Sampling goes on until what was seen has all of the probability.
            while sum(info.probability for info in seen[-1].values()) < 1 - 1e-9:
                for item in side.client.sample("t", 50, emit_timesteps=False):
                    seen[-1][int(item.data[0][0])] = item.info
        ours, theirs = seen
        assert ours.keys() == theirs.keys()
        for number, info in ours.items():
            assert info[1:4] == pytest.approx(theirs[number][1:4])
        for side, infos in zip(sides, seen, strict=True):
            side.client.mutate_priorities("t", {infos[min(infos)].key: update})


# Single calls, whose results must have the same types and values, or whose errors the same type.

Pair = collections.namedtuple("Pair", "second first")
Name = enum.Enum("Name", {"T": "t"}, type=str)
Steps, Fields = type("Steps", (tuple,), {}), type("Fields", (dict,), {})
NAMES = ["t", b"t", np.str_("t"), np.bytes_(b"t"), Name.T, "missing", "", 1, None, tf.constant("t")]
NESTS = [
    Pair(1, 2),
    Pair([1], {"x": 2}),
    {"b": 1, "a": 2},
    {2: 1, 1: 2},
    {"a": 1, 0: 2},
    collections.OrderedDict(b=1, a=2),
    collections.defaultdict(int, b=1, a=2),
    Fields(b=1, a=2),
    Steps((1, 2)),
    [1, [2]],
    (1, (), 2, {}),
]
ONE, ONES = tf.TensorShape([1]), tf.ones([1], tf.float64)


def described(value):
    if isinstance(value, tf.Tensor | np.ndarray):
        return isinstance(value, tf.Tensor), plain(np.asarray(value))
    if isinstance(value, dict):
        return type(value).__name__, [(key, described(each)) for key, each in value.items()]
    if isinstance(value, tuple | list):
        return type(value).__name__, [described(each) for each in value]
    return value.path() if hasattr(value, "path") else (type(value), value)


def written(side, *steps, table="t", **options):
    with side.client.trajectory_writer(2, **options) as writer:
        for step in steps:
            writer.append(step)
        writer.create_item(table, 1.0, tree.map_structure(lambda x: x[-1], writer.history))
        return writer.history


def first(side, table="t", dtypes=(tf.int64,) * 2, shapes=None, kind="Trajectory", **options):
    shapes = shapes or tree.map_structure(lambda _: ONE, dtypes)
    make = getattr(side.api, f"{kind}Dataset")
    return next(iter(make(side.address, table, dtypes, shapes, 1, max_samples=1.0, **options))).data


def like(nest, leaf):
    return tree.map_structure(lambda _: leaf, nest)


def in_graph(call):
    return lambda *arguments: tf.function(lambda: call(*arguments), autograph=False)()


def update(side, table="t", keys=(1,), priorities=ONES):
    side.ops.update_priorities(table, keys, priorities)


def signature_of(side, nest):
    return side.api.Table.queue("t", 1, signature=like(nest, tf.TensorSpec([]))).info.signature


WITH_A_NAME = {
    "Table": lambda side, name: side.api.Table.queue(name, 1).name,
    "sample": lambda side, name: next(side.client.sample(name))[0].data,
    "insert": lambda side, name: side.client.insert([1, 2], {name: 1.0}),
    "mutate": lambda side, name: side.client.mutate_priorities(name, {1: 1.0}),
    "reset": lambda side, name: side.client.reset(name),
    "item": lambda side, name: written(side, [1, 2], table=name),
    "unchecked item": lambda side, name: written(side, [1, 2], table=name, validate_items=False),
    "dataset": first,
    "op": lambda side, name: side.ops.sample(name, [tf.int64] * 2).data,
}
WITH_A_NEST = {
    "insert": lambda side, nest: side.client.insert(nest, {"t": 1.0}),
    "history": lambda side, nest: written(side, nest, nest),
    "dataset": lambda side, nest: first(side, dtypes=like(nest, tf.int64)),
    "op": lambda side, nest: side.ops.sample("t", like(nest, tf.int64)).data,
    "signature": signature_of,
}
OTHERS = {
    "missing table of steps": lambda side: first(side, "missing", kind="Timestep"),
    "missing table, time-out": lambda side: first(side, "missing", rate_limiter_timeout_ms=500),
    "missing table, graph": in_graph(lambda side: first(side, "missing")),
    "missing table, op": in_graph(lambda side: side.ops.sample("missing", tf.int64).data + 1),
    "missing table, update": in_graph(lambda side: update(side, "missing")),
    "missing long name": lambda side: first(side, "é" * 300),
    "wrong dtype": lambda side: first(side, dtypes=(tf.int32,) * 2),
    "shapes of other keys": lambda side: first(side, "t", {"a": tf.int64}, {"b": ONE}),
    "shapes in a list": lambda side: first(side, "t", {"a": tf.int64}, [ONE]),
    "float32 priorities": lambda side: update(side, priorities=tf.ones(1)),
    "float32 priorities, graph": in_graph(lambda side: update(side, priorities=tf.ones(1))),
    "int32 keys": lambda side: update(side, keys=tf.constant([1])),
    "more keys": lambda side: update(side, keys=[1, 2]),
    "no arrays": lambda side: side.client.insert({}, {"t": 1.0}),
    "an OrderedDict grows": lambda side: written(side, NESTS[5], {"a": 1, "b": 2, "c": 3}),
    "a subclass grows": lambda side: written(side, Fields(b=1), Fields(a=1, b=2)),
    "a list grows": lambda side: written(side, [1], [1, 2]),
    "a value becomes a nest": lambda side: written(side, {"a": 1}, {"a": {"b": 1}}),
    "address as bytes": lambda side: list(side.api.Client(side.address.encode()).server_info()),
    "address as a number": lambda side: side.api.TFClient(8000),
    "priority as text": lambda side: side.client.mutate_priorities("t", {1: "2"}),
    "updates as pairs": lambda side: side.client.mutate_priorities("t", [(1, 2.0)]),
    "size as text": lambda side: side.api.rate_limiters.Queue("1"),
    "fraction of a chunk": lambda side: side.client.writer(2, chunk_length=1.5),
    "fraction of a sample": lambda side: side.api.Table.queue("t", 1).can_sample(1.5),
}


@pytest.fixture(scope="module")
def outcomes():
    """Gives what a call does on each side, where the table `t` has one item of two numbers."""
    sides = []
    for api in (embedded, real):
        fifo, limiter = api.selectors.Fifo, api.rate_limiters.MinSize(1)
        server = api.Server([api.Table("t", fifo(), fifo(), 9, limiter)])
        client = server.localhost_client()
        parts = {"address": client.server_address, "ops": api.TFClient(client.server_address)}
        sides.append(types.SimpleNamespace(api=api, server=server, client=client, **parts))

    def outcome(side, call, arguments):
        side.client.reset("t")
        side.client.insert([3, 4], {"t": 1.0})
        try:
            result = described(call(side, *arguments))
        except Exception as error:
            result = type(error)
        return result, side.client.server_info()["t"].current_size

    yield lambda call, *arguments: [outcome(side, call, arguments) for side in sides]
    for side in sides:
        side.server.stop()


@pytest.mark.parametrize("call", WITH_A_NAME)
def test_names_of_every_kind_are_taken_or_refused_alike(outcomes, call):
    for name in NAMES:
        ours, theirs = outcomes(WITH_A_NAME[call], name)
        assert ours == theirs, name


@pytest.mark.parametrize("call", WITH_A_NEST)
def test_nests_of_every_kind_come_back_in_the_same_containers(outcomes, call):
    for nest in NESTS:
        ours, theirs = outcomes(WITH_A_NEST[call], nest)
        assert ours == theirs, nest


@pytest.mark.parametrize("call", OTHERS)
def test_odd_calls_give_the_same_result_or_type_of_error(outcomes, call):
    ours, theirs = outcomes(OTHERS[call])
    assert ours == theirs
