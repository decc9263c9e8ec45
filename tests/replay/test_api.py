"""Reverb's names, arguments, values and errors. Most tests run on real Reverb too."""

# ruff: noqa: F811

import collections
import doctest
import gc
import importlib
import inspect
import pickle
import pkgutil
import socket

import numpy as np
import pytest
from replaying import api, items, serve, size, table  # noqa: F401

from tfa_bridge._replay import reverb

import tensorflow as tf

MODULES = [each.name for each in pkgutil.walk_packages(reverb.__path__, f"{reverb.__name__}.")]
Pair = collections.namedtuple("Pair", "second first")


@pytest.mark.parametrize("name", [reverb.__name__, *MODULES])
def test_the_examples_run(name):
    assert not doctest.testmod(importlib.import_module(name)).failed


def test_the_names_and_arguments_are_reverbs():
    real = pytest.importorskip("reverb")
    assert not [
        name
        for name in dir(real)
        if name[0] != "_" and name not in ("cc", "libpybind") and not hasattr(reverb, name)
    ]
    names = ["Client", "Writer", "Server", "Table", "TFClient", "TrajectoryWriter", "SampleInfo"]
    names += ["TrajectoryColumn", "TrajectoryDataset", "TimestepDataset"]
    pairs = [(getattr(reverb, name), getattr(real, name)) for name in names]
    for module in ("rate_limiters", "checkpointers"):
        classes = inspect.getmembers(getattr(real, module), inspect.isclass)
        pairs += [(getattr(getattr(reverb, module), name), each) for name, each in classes]

    def arguments(function):
        parameters = inspect.signature(function).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    for ours, theirs in pairs:
        for name in vars(theirs):
            if name[0] != "_" or (name == "__init__" and ours is not reverb.TrajectoryWriter):
                assert hasattr(ours, name)
                if inspect.isroutine(getattr(theirs, name)):
                    assert arguments(getattr(ours, name)) == arguments(getattr(theirs, name))


@pytest.mark.parametrize(
    "use, name",
    [
        (lambda: reverb.structured.create_config, "reverb.structured.create_config"),
        (lambda: reverb.pybind.Client, "reverb.pybind.Client"),
        (lambda: reverb.cc, "reverb.cc"),
        (lambda: reverb.PatternDataset(None, configs=[]), "reverb.PatternDataset"),
        (lambda: serve(table()).structured_writer([]), "Client.structured_writer"),
        (lambda: table(extensions=[Pair(1, 2)]), "extension Pair"),
        (
            lambda: serve(table(), checkpointer=reverb.checkpointers.DefaultCheckpointer("gs://b")),
            "gs://b",
        ),
    ],
)
def test_what_is_left_out_is_named(use, name):
    with pytest.raises(NotImplementedError, match=f"{name}.* does not have.*dm-reverb"):
        use()


@pytest.mark.parametrize(
    "build",
    [
        lambda api: table(api, name=""),
        lambda api: table(api, size=0),
        lambda api: table(api, signature={"a": np.float32}),
        lambda api: api.Server([]),
        lambda api: api.Server([table(api), table(api)]),
        lambda api: api.rate_limiters.MinSize(0),
        lambda api: api.rate_limiters.SampleToInsertRatio(0, 1, 5),
        lambda api: api.rate_limiters.SampleToInsertRatio(3, 1, 2.5),
        lambda api: api.rate_limiters.SampleToInsertRatio(1, 1, (2, 9)),
        lambda api: api.Client("localhost:1").insert(1, {}),
        lambda api: api.Client("localhost:1").writer(0),
        lambda api: api.Client("localhost:1").writer(2, chunk_length=3),
        lambda api: api.Client("localhost:1").writer(2, max_in_flight_items=0),
        lambda api: api.Client("localhost:1").trajectory_writer(0),
        lambda api: api.TrajectoryDataset("localhost:1", "t", [tf.int32], tf.TensorShape([]), 1),
        lambda api: api.TimestepDataset("localhost:1", "t", tf.int32, tf.TensorShape([]), 0),
        lambda api: api.TimestepDataset("localhost:1", "t", tf.int32, tf.TensorShape([]), 1, 0),
    ],
)
def test_bad_arguments_are_value_errors(api, build):
    with pytest.raises(ValueError):
        build(api)


def test_every_kind_of_value_comes_back_as_it_was_written(api):
    values = [np.arange(6).reshape(2, 3).T.astype(dtype) for dtype in "?bhilBHILefdFD"]
    values += [np.zeros((0, 2)), np.ones((40, 40)), np.float32(1.5), 3, 2.5, True, tf.ones(2)]
    texts = ["é", b"a\0b", np.array([["x", ""], ["yz", "w"]]), np.array([b"q", "r"], object)]
    for written in (values, [*texts[:2], *values, *texts[2:]]):
        client = serve(api.Table.queue("t", 5), api=api)
        client.insert(written, {"t": 1.0})
        [[step]] = client.sample("t")
        for value, found in zip(written, step.data, strict=True):
            value = np.asarray(value)
            if value.dtype.kind in "OSU":
                value = tf.constant(value.tolist()).numpy()
                value = np.asarray(value, object)
            assert type(found) is np.ndarray and found.dtype == value.dtype
            np.testing.assert_array_equal(found, value, strict=True)


def test_values_that_reverb_would_garble_are_kept():
    client = serve(table())
    client.insert([b"ends\0", np.array([1, 2], ">i4")], {"t": 1.0})
    assert [each.tolist() for each in items(client)[0].data] == [[b"ends\0"], [[1, 2]]]


@pytest.mark.parametrize("width", [2, 2000])
def test_nothing_shares_memory_with_the_table(width):
    client, array = serve(table()), np.ones(width)
    with client.trajectory_writer(1) as writer:
        writer.append(array)
        array[:] = 2
        writer.history[-1].numpy()[:] = 3
        writer.create_item("t", 1.0, writer.history[-1])
    items(client)[0].data[0][:] = 4
    assert (items(client)[0].data[0] == 1).all()


def test_the_history_grows_with_new_fields_and_partial_steps(api):
    client = serve(api.Table.queue("t", 5), api=api)
    with client.trajectory_writer(3) as writer:
        with pytest.raises(RuntimeError):
            _ = writer.history
        writer.append({"z": Pair(1, 2.0)})
        writer.append({"z": Pair(3, None), "a": {"x": 4}}, partial_step=True)
        with pytest.raises(ValueError, match="already been set"):
            writer.append({"a": {"x": 5}})
        writer.append({"z": Pair(None, 6.0), "a": {"y": 7}})
        history = writer.history
        assert writer.episode_steps == len(history["a"]["y"]) == 2
        with pytest.raises(ValueError):
            history["a"]["x"][:]
        mixed = api.TrajectoryColumn([*history["z"].second[:], *history["a"]["x"][-1:]])
        assert (mixed.shape, mixed[1:].numpy().tolist(), mixed[0].shape) == ((3,), [3, 4], ())
        writer.create_item("t", 1.0, [mixed, history["z"].first[::-1], history["a"]["y"][-1]])
        with pytest.raises(ValueError):
            unlike = api.TrajectoryColumn([*history["z"].first[:], *history["z"].second[:]])
            writer.create_item("t", 1.0, unlike)
        with pytest.raises(TypeError):
            writer.create_item("t", 1.0, history)
        history.clear()
        assert writer.history["z"].first[0].numpy() == 2
    assert [each.tolist() for each in items(client)[0].data] == [[1, 3, 4], [6, 2], 7]


def test_references_expire_for_each_field_as_it_is_configured(api):
    client = serve(api.Table.queue("t", 5), api=api)
    with client.trajectory_writer(3) as writer:
        writer.configure(("short",), num_keep_alive_refs=1, max_chunk_length=None)
        for number in range(4):
            writer.append({"long": number, "short": number})
        assert writer.history["long"][-3:].numpy().tolist() == [1, 2, 3]
        with pytest.raises(ValueError, match="expired"):
            writer.create_item("t", 1.0, {name: each[-2:] for name, each in writer.history.items()})
        column = writer.history["long"][-1:]
        writer.end_episode()
        with pytest.raises(RuntimeError):
            column.numpy()


def test_a_window_is_the_same_item_by_the_fast_way():
    client = serve(reverb.Table.queue("t", 9))
    writer = client.trajectory_writer(3)
    for step in ({"b": 1, "a": 2}, {"a": 3, "b": 4}, collections.OrderedDict(b=5, a=6)):
        writer.append(step)
        writer._create_window("t", 1.0, min(writer.episode_steps, 2))
    found = [[column.tolist() for column in each.data] for each in items(client, 3)]
    assert found == [[[2], [1]], [[2, 3], [1, 4]], [[3, 6], [4, 5]]]
    writer.append({"a": 7})
    for length in (1, 5):
        with pytest.raises(ValueError, match="no such value"):
            writer._create_window("t", 1.0, length)


def test_a_refused_step_leaves_no_trace():
    writer = serve(table()).trajectory_writer(3)
    writer.append({"a": 1, "b": np.zeros(2)})
    with pytest.raises(ValueError, match=r"\('b',\) is float64 of shape \(3,\).*shape \(2,\)"):
        writer.append({"a": 2, "b": np.zeros(3)})
    writer.append({"a": 3, "b": np.zeros(2)})
    assert writer.history["a"][:].numpy().tolist() == [1, 3]


def test_signatures_are_checked_and_give_samples_their_structure(api):
    signature = {"b": Pair(tf.TensorSpec([None], tf.int64), tf.TensorSpec([2, 1], tf.float64))}
    client = serve(table(api, signature=signature), api=api)
    assert tf.nest.flatten(client.server_info()["t"].signature) == tf.nest.flatten(signature)
    with client.trajectory_writer(3) as writer:
        for number in range(3):
            writer.append([number, np.ones(1)])
        counts, ones = writer.history
        for bad in ([counts[-2:]], [counts[:], ones[:]], [ones[-2:], ones[-2:]]):
            with pytest.raises(ValueError, match="signature"):
                writer.create_item("t", 1.0, bad)
        writer.create_item("t", 1.0, [counts[:], ones[-2:]])
    [sample] = client.sample("t", emit_timesteps=False, unpack_as_table_signature=True)
    assert sample.data["b"].second.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="signature"):
        client.insert([1, np.ones(2)], {"t": 1.0})
    with client.writer(2) as writer:  # either a step or the whole item may match
        writer.append_sequence([np.arange(2), np.ones((2, 1))])
        writer.create_item("t", 2, 1.0)
    assert size(client) == 2


def test_an_unchecked_writer_hears_of_a_missing_table_when_it_flushes(api):
    client = serve(table(api), api=api)
    writer = client.trajectory_writer(1, validate_items=False)
    writer.append(1)
    writer.create_item("missing", 1.0, writer.history[-1])
    with pytest.raises(RuntimeError, match="missing"):
        writer.flush()


def test_a_closed_writer_refuses(api):
    client = serve(table(api), api=api)
    for writer in (client.writer(1), client.trajectory_writer(1)):
        writer.close()
        with pytest.raises(RuntimeError):
            writer.append(1)


def test_a_table_tells_its_settings_and_can_be_replaced(api):
    limiter = api.rate_limiters.SampleToInsertRatio(2.0, 3, 4.0)
    first = api.Table("t", api.selectors.Prioritized(0.5), api.selectors.MinHeap(), 9, limiter, 2)
    info = first.replace(name="u", max_times_sampled=0).info
    assert (info.name, info.max_size, info.max_times_sampled, info.signature) == ("u", 9, 0, None)
    sampler, remover, limits = info.sampler_options, info.remover_options, info.rate_limiter_info
    assert (sampler.prioritized.priority_exponent, sampler.is_deterministic) == (0.5, False)
    assert (remover.heap.min_heap, remover.is_deterministic, remover.fifo) == (True, True, False)
    assert remover.WhichOneof("distribution") == "heap" and not remover.HasField("uniform")
    assert (limits.min_diff, limits.max_diff, limits.min_size_to_sample) == (2, 10, 3)


def test_a_table_outlives_its_server_when_a_notebook_cell_is_run_again():
    kept = table()
    client = serve(kept)
    client.insert(1, {"t": 1.0})
    client = serve(kept)
    gc.collect()
    client.insert(2, {"t": 1.0})
    assert size(client) == 2


def test_clients_find_the_server_by_any_local_name_though_it_opens_no_port(caplog):
    server = reverb.Server([table()])
    port = server.port
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", port))
    clients = [reverb.Client(f"{host}:{port}") for host in ("localhost", "127.0.0.1", "[::1]")]
    for client in [*clients, pickle.loads(pickle.dumps(clients[0]))]:
        client.insert(1, {"t": 1.0})
    assert size(clients[0]) == 4
    with pytest.raises(ValueError, match=f"has port {port}"):
        reverb.Server([table()], port)
    del server
    with pytest.raises(RuntimeError, match="nothing refers to it"):
        size(clients[0])
    assert not caplog.text
    again = reverb.Server([table()], port)
    assert size(clients[0]) == 0 and again.port == port
    assert "only its own process" in caplog.text
