"""Reverb's datasets and TFClient, and the whole-batch dataset. Most run on real Reverb too."""

# ruff: noqa: F811

import collections
import gc

import numpy as np
import pytest
from replaying import api, items, serve, size, table  # noqa: F401

from tfa_bridge._replay import datasets, reverb
from tfa_bridge._replay.batched import batched_dataset
from tfa_bridge._spaces import nest

import tensorflow as tf
from tf_agents.replay_buffers import reverb_replay_buffer

SPEC = {"n": tf.TensorSpec([], tf.int64), "x": (tf.TensorSpec([2], tf.float32), ())}


def write(client, lengths):
    """An item for each length. Its steps count up from 100 times its number."""
    with client.trajectory_writer(max(lengths)) as writer:
        for number, length in enumerate(lengths):
            for step in range(100 * number, 100 * number + length):
                writer.append({"n": step, "x": (np.full(2, step, np.float32), ())})
            history = tf.nest.map_structure(lambda each: each[:], writer.history)
            writer.create_item("t", number + 1.0, history)
            writer.end_episode()


def filled_queue(api, lengths):
    client = serve(api.Table.queue("t", 50), api=api)
    write(client, lengths)
    return client


def dataset_of(kind, client, outer=(), name="t", **options):
    dtypes = {"n": tf.int64, "x": [tf.float32]}
    shapes = {"n": tf.TensorShape(outer), "x": [tf.TensorShape([*outer, 2])]}
    options = {"rate_limiter_timeout_ms": 100, "num_workers_per_iterator": 1, **options}
    return kind(client.server_address, name, dtypes, shapes, 3, **options)


def test_trajectories_of_any_length_come_in_order_until_the_time_out(api):
    client = filled_queue(api, [2, 2, 1, 3])
    dataset = dataset_of(api.TrajectoryDataset, client, [None])
    assert isinstance(dataset, api.TrajectoryDataset)
    info, data = dataset.element_spec
    assert info == tuple(tf.TensorSpec([], dtype) for dtype in api.SampleInfo.tf_dtypes())
    assert data == {"n": tf.TensorSpec([None], tf.int64), "x": (tf.TensorSpec([None, 2]),)}
    found = [(each.data["n"].tolist(), *each.info[1:]) for each in dataset.as_numpy_iterator()]
    steps = [[0, 1], [100, 101], [200], [300, 301, 302]]
    assert found == [(each, 1, 4 - n, n + 1, 1) for n, each in enumerate(steps)]


def test_each_iterator_takes_its_own_max_samples_and_no_more(api):
    client = filled_queue(api, [2, 1, 2, 2, 2])
    dataset = dataset_of(api.TimestepDataset, client, max_samples=2, rate_limiter_timeout_ms=-1)
    for expected in ([(0, 1), (1, 1), (100, 2)], [(200, 3), (201, 3), (300, 4), (301, 4)]):
        assert [(int(each.data["n"]), int(each.info.priority)) for each in dataset] == expected
    assert size(client) == 1


def test_strings_and_squeezed_columns_in_an_interleave_with_tensor_names(api):
    client = serve(api.Table.queue("t", 5), api=api)
    with client.trajectory_writer(1) as writer:
        writer.append(["é", np.arange(3)])
        writer.create_item("t", 1.0, [column[-1] for column in writer.history])
    shapes = (tf.TensorShape([]), tf.TensorShape([3]))
    dataset = tf.data.Dataset.from_tensors((client.server_address, "t")).interleave(
        lambda *names: api.TimestepDataset(*names, (tf.string, tf.int64), shapes, 1, max_samples=1)
    )
    gc.collect()
    [(_, (text, array))] = dataset.as_numpy_iterator()
    assert (text, array.tolist()) == ("é".encode(), [0, 1, 2])


def test_items_and_signatures_that_do_not_match_the_dataset_are_refused(api):
    client = filled_queue(api, [2])
    with pytest.raises(tf.errors.InvalidArgumentError, match="int64"):
        next(iter(dataset_of(api.TrajectoryDataset, client, [3])))
    with pytest.raises(ValueError, match="signature"):
        api.TrajectoryDataset.from_table_signature(client.server_address, "t", 1)
    with pytest.raises(tf.errors.NotFoundError, match="missing"):
        next(iter(dataset_of(api.TrajectoryDataset, client, name="missing")))
    signed = serve(table(api, signature=SPEC), api=api)
    with pytest.raises(tf.errors.InvalidArgumentError, match="ignature"):
        next(iter(dataset_of(api.TrajectoryDataset, signed, [2])))


def test_deleting_a_blocked_iterator_returns_and_closes_its_reader():
    client = filled_queue(reverb, [1])
    dataset = dataset_of(reverb.TimestepDataset, client, rate_limiter_timeout_ms=-1).prefetch(4)
    before = set(datasets._readers)
    iterator = iter(dataset)
    next(iterator)
    [number] = set(datasets._readers) - before
    del iterator
    write(client, [1, 1])
    assert int(next(iter(dataset)).data["n"]) == 0  # the old iterator took nothing more
    assert number not in datasets._readers


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_the_tf_client_inserts_samples_and_updates_in_order(api, wrap):
    signature = [tf.TensorSpec([2], tf.int32), tf.TensorSpec([], tf.string)]
    client = serve(table(api, signature=signature), api=api)
    ops = api.TFClient(client.server_address)
    names, ones = tf.constant(["t"]), tf.ones([1], tf.float64)

    @wrap
    def run(values):
        ops.insert([values, tf.constant("a")], names, ones)
        first = ops.sample("t", {"a": tf.int32, "b": tf.string})
        ops.update_priorities("t", first.info.key[None], 5 * ones)
        return first.data, ops.sample("t", [tf.int32, tf.string]).info

    data, info = run(tf.Variable([1, 2]))
    assert (data["a"].numpy().tolist(), data["b"].numpy()) == ([1, 2], b"a")
    assert [each.dtype for each in info] == list(api.SampleInfo.tf_dtypes())
    assert [each.numpy() for each in info[1:]] == [1, 1, 5, 2]
    for bad in (
        lambda: run(tf.constant([1.0, 2.0])),
        wrap(lambda: ops.update_priorities("t", info.key, ones[0]) and None),
        wrap(lambda: ops.sample("t", [tf.int32])),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError):
            bad()
    with pytest.raises(tf.errors.NotFoundError):
        ops.update_priorities("missing", info.key[None], ones)


def buffer_on(api, client, monkeypatch, length, spec=SPEC, **options):
    monkeypatch.setattr(reverb_replay_buffer, "reverb", api)
    return reverb_replay_buffer.ReverbReplayBuffer(
        spec, "t", length, client.server_address, **options
    )


def doubled(data):
    return {**data, "n": data["n"] * 2 + tf.shape(data["n"], tf.int64)[0]}


@pytest.mark.parametrize(
    "length, batch, steps, preprocess, ordered",
    [
        (4, 3, 4, None, True),
        (4, 3, None, None, False),
        (4, None, None, None, True),
        (4, 2, 2, doubled, True),
        (4, 2, 2, None, False),
        (None, 1, None, None, True),
        (None, 1, None, doubled, False),
        (None, 2, 2, None, True),
        (None, None, 3, doubled, False),
    ],
)
def test_whole_batches_are_what_stock_gives(
    api, monkeypatch, length, batch, steps, preprocess, ordered
):
    def elements(api, build):
        client = filled_queue(api, [4] * 6 if length else [4, 2, 5, 3, 3, 1])
        dataset = build(buffer_on(api, client, monkeypatch, length, rate_limiter_timeout_ms=100))
        found = [
            [each.tolist() for each in tf.nest.flatten((data, info[1:]))]
            for data, info in dataset.as_numpy_iterator()
        ]
        if batch and not ordered:
            found = [row for element in found for row in zip(*element, strict=True)]
        data_spec, info_spec = dataset.element_spec
        return data_spec, info_spec._asdict(), found if ordered else sorted(found)

    ours = elements(reverb, lambda each: batched_dataset(each, batch, steps, preprocess, ordered))
    stock = elements(
        api,
        lambda each: (each._single_deterministic_pass_dataset if ordered else each._as_dataset)(
            batch, steps, preprocess, None
        ),
    )
    assert ours == stock and ours[2]


N, X = SPEC["n"], SPEC["x"][0]


@pytest.mark.parametrize(
    "spec",
    [
        (N, (X,)),
        {"x": X, "n": N},
        collections.namedtuple("Step", "second first")({"n": N}, (X, ())),
    ],
)
@pytest.mark.parametrize("batch, steps", [(2, 2), (2, 1)])
def test_whole_batches_come_in_stocks_containers(api, monkeypatch, spec, batch, steps):
    def first(api, build):
        client = filled_queue(api, [2, 2])
        dataset = build(buffer_on(api, client, monkeypatch, 2, spec, rate_limiter_timeout_ms=100))
        found = dataset.element_spec[0], next(iter(dataset))[0]
        return repr(nest.map_leaves(repr, found))  # without TensorFlow's tracking proxies

    stock = first(api, lambda each: each._single_deterministic_pass_dataset(batch, steps))
    assert first(reverb, lambda each: batched_dataset(each, batch, steps, None, True)) == stock


def test_one_iterator_serves_eager_code_and_graphs(monkeypatch):
    client = filled_queue(reverb, [2] * 8)
    buffer = buffer_on(reverb, client, monkeypatch, 2, rate_limiter_timeout_ms=0)
    iterator = iter(batched_dataset(buffer, 2, 2, None).prefetch(3))

    def starts(iterator):
        return next(iterator)[0]["n"][:, 0]

    assert starts(iterator).numpy().tolist() == [0, 100]
    assert size(client) == 6  # nothing is drawn before it is wanted
    assert iterator.get_next()[1].priority.numpy().tolist() == [[3, 3], [4, 4]]
    assert tf.function(starts)(iterator).numpy().tolist() == [400, 500]
    assert tf.function(lambda: starts(iterator))().numpy().tolist() == [600, 700]
    assert list(iterator) == []


def test_a_batch_larger_than_the_queue_is_filled_as_items_are_let_in(monkeypatch):
    client = serve(reverb.Table.queue("t", 2))
    writer = client.trajectory_writer(1)
    for number in range(5):
        writer.append({"n": number, "x": np.zeros(2, np.float32)})
        writer._create_window("t", 1.0, 1)
    data, _ = next(iter(batched_dataset(buffer_on(reverb, client, monkeypatch, 1), 5, None, None)))
    assert data["n"].numpy().ravel().tolist() == [0, 1, 2, 3, 4]


def test_episodes_of_different_lengths_are_not_batched(monkeypatch):
    buffer = buffer_on(reverb, (client := filled_queue(reverb, [2, 3] * 2)), monkeypatch, None)
    dataset = batched_dataset(buffer, 2, None, None)
    for each in (dataset, dataset.take(1)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="different shapes"):
            next(iter(each))
    assert size(client) == 0


@pytest.mark.parametrize(
    ("batch", "steps", "preprocess"),
    [(1, None, None), (None, None, None), (1, None, lambda data: data), (1, 1, None)],
)
def test_a_take_ends_and_reads_nothing_ahead(monkeypatch, batch, steps, preprocess):
    """TensorFlow makes a `map` parallel, and one that reads ahead of a queue would never end."""
    client = filled_queue(reverb, [2, 2])
    buffer = buffer_on(reverb, client, monkeypatch, 2)
    dataset = batched_dataset(buffer, batch, steps, preprocess, deterministic=True)
    for left in (1, 0):
        taken = dataset.take(2 if steps else 1)
        assert len(list(taken.batch(5))) == 1 and size(client) == left
