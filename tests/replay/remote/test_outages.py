"""A real server that is down, stops or restarts."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tfa_bridge._replay import reverb
from tfa_bridge._replay.remote import channel, connect
from tfa_bridge._replay.status import StatusError

import tensorflow as tf

from support.processes import run_code
from support.real_reverb import free_port, real_reverb
from support.reverb_calls import start_server

pytestmark = pytest.mark.slow


def write(writer, table, values):
    for value in values:
        writer.append([np.int64(value)])
        writer.create_item(table, 1.0, [writer.history[0][-min(writer.episode_steps, 2) :]])


def read(client, table, count):
    return [sample.data[0].tolist() for sample in client.sample(table, count, emit_timesteps=False)]


def test_a_server_that_is_down_gives_reverbs_errors_with_the_fix():
    client = reverb.Client(f"localhost:{free_port()}")
    with pytest.raises(reverb.errors.DeadlineExceededError, match="localhost"):
        client.server_info(timeout=1)
    with pytest.raises(RuntimeError, match="No Reverb server answers at 'localhost"):
        client.checkpoint()
    writer = client.trajectory_writer(2, validate_items=False)
    write(writer, "queue", [0])
    with pytest.raises(reverb.errors.DeadlineExceededError):
        writer.flush(timeout_ms=200)
    writer.close()
    with pytest.raises(StatusError):  # it does not go on to feed a later server
        writer._stream.flush(0, 60)


def test_every_call_waits_for_a_server_that_starts_late_and_says_so_once(
    server, monkeypatch, caplog
):
    monkeypatch.setattr(channel, "_QUIET_SECONDS", 0.0)
    client = reverb.Client(server.address)
    with ThreadPoolExecutor(4) as pool:
        sampled = pool.submit(read, client, "queue", 1)
        others = [
            pool.submit(client.insert, [np.int64(7)], {"queue": 1.0}),
            pool.submit(client.mutate_priorities, "ranked", {1: 1.0}),
            pool.submit(client.reset, "heaps"),
        ]
        while "Still waiting. No Reverb server" not in caplog.text:
            time.sleep(0.01)
        assert not any(future.done() for future in [sampled, *others])
        server.start()
        assert sampled.result(60) == [[7]] and [f.result(60) for f in others] == [None] * 3


def test_what_a_killed_server_had_not_confirmed_reaches_the_next_in_order(server):
    client = reverb.Client(server.address)
    with real_reverb() as doomed:
        doomed(start_server, server.port)
        writer = client.trajectory_writer(2)
        write(writer, "narrow", range(4))
        writer.flush(block_until_num_items=3)  # the table has room for one
    write(writer, "narrow", [4])
    with pytest.raises(reverb.errors.DeadlineExceededError):
        writer.flush(timeout_ms=300)
    server.start()
    assert read(client, "narrow", 4) == [[0, 1], [1, 2], [2, 3], [3, 4]]
    writer.flush()
    assert client.server_info()["narrow"].current_size == 0
    writer.close()


def test_a_writer_that_is_closed_without_a_flush_loses_nothing(address):
    client = reverb.Client(address)
    for table, count in ("queue", 300), ("narrow", 3):  # the second holds two back
        writer = client.trajectory_writer(2)
        write(writer, table, range(count))
        writer.close()
        assert client.server_info()[table].current_size == (count if table == "queue" else 1)
    assert read(client, "narrow", 3) == [[0], [0, 1], [1, 2]]


def test_a_dataset_goes_on_after_a_restart_from_a_checkpoint(server, tmp_path):
    server.start(tmp_path)
    client = reverb.Client(server.address)
    client.insert([np.int64(1)], {"ranked": 1.0})
    assert client.checkpoint().startswith(str(tmp_path))
    dataset = reverb.TrajectoryDataset(server.address, "ranked", tf.int64, tf.TensorShape([1]), 2)
    samples = iter(dataset)
    key = next(samples).info.key
    server.stop()
    server.start(tmp_path)
    assert [next(samples).info.key for _ in range(20)] == [key] * 20


def test_a_time_out_counts_only_while_the_reader_waits(address):
    client = reverb.Client(address)
    stream = connect(address).sample_stream("queue", max_samples=None, in_flight=4, timeout=0.3)
    for value in range(2):
        client.insert([np.int64(value)], {"queue": 1.0})
        assert stream.take(1, 60)[0].columns[0].tolist() == [[value]]
        time.sleep(0.5)  # its request for more times out meanwhile
    stream.close()


@pytest.mark.parametrize("call", ["server_info", "sample", "flush"])
def test_ctrl_c_breaks_a_wait_for_a_server_that_is_down(call):
    client = reverb.Client(f"localhost:{free_port()}")
    writer = client.trajectory_writer(2, validate_items=False)
    write(writer, "queue", [0])
    waits = {"server_info": client.server_info, "flush": writer.flush}
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        waits.get(call, lambda: read(client, "queue", 1))()
    writer.close()


def test_open_streams_do_not_hold_up_the_exit(address):
    code = f"""
        import numpy as np
        from tfa_bridge._replay.remote import connect
        from tfa_bridge._replay.steps import Item, Spec, Step, layout_of, window_of

        layout = layout_of((Spec(np.dtype(np.int8), ()),))
        item = Item("narrow", 1.0, [Step(layout, b"a", 1, 0)], window_of(layout, 1))
        for backend in connect("{address}"), connect("localhost:{free_port()}"):
            inserts = backend.insert_stream()
            inserts.insert(item), inserts.insert(item)
            samples = backend.sample_stream("queue", max_samples=None, in_flight=1, timeout=None)
            print(samples.take(1, 0.1), inserts.flush(0, 0.1))
    """
    assert run_code(code).splitlines() == ["[] False"] * 2


def test_waiting_on_an_embedded_server_says_how_to_start_a_real_one():
    server = reverb.Server([reverb.Table.queue("queue", 1)])
    with pytest.raises(RuntimeError, match="dm-reverb"):
        server.wait()
    server.stop()
