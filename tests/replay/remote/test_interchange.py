"""Our client and Reverb's own, against one real server."""

import numpy as np
import pytest

import tfa_bridge
from tfa_bridge._replay import reverb

import tensorflow as tf
from tf_agents.experimental.distributed import reverb_variable_container

from support import reverb_calls as calls

pytestmark = pytest.mark.slow

WRITERS = [
    calls.write_windows,
    calls.write_ragged_items,
    calls.write_deltas,
    calls.write_large_items,
    calls.insert,
]


def ours(function, *arguments):
    return function(reverb, *arguments)


@pytest.mark.parametrize("write", WRITERS)
def test_each_client_reads_what_the_other_wrote_as_reverb_reads_its_own(real, address, write):
    real(write, address)
    expected = real(calls.drain, address)
    assert expected
    for writer, reader in (real, ours), (ours, real), (ours, ours):
        writer(write, address)
        assert reader(calls.drain, address) == expected


def test_bfloat16_from_reverbs_ops_is_read(real, address):
    real(calls.round_trip_bfloat16, address, "write")
    assert ours(calls.round_trip_bfloat16, address, "read") == [1.5, -3.0]


def test_server_info_is_reverbs(real, address):
    ours(calls.write_windows, address)
    ours(calls.push_variables, address, 1)
    next(reverb.Client(address).sample("queue"))
    expected = real(calls.describe, address)
    assert ours(calls.describe, address) == expected
    assert expected["variables"]["signature"] is True and expected["queue"]["num_episodes"] == 1


def test_wrong_calls_raise_what_they_do_in_reverb(real, address):
    assert ours(calls.misuse, address) == real(calls.misuse, address)


def test_the_variable_container_shares_variables_with_a_real_client(real, address, monkeypatch):
    monkeypatch.setattr(reverb_variable_container, "reverb", reverb)
    tfa_bridge.patch()
    variables = {"step": tf.Variable(0, dtype=tf.int64), "weights": [tf.Variable(tf.zeros((2, 3)))]}
    container = reverb_variable_container.ReverbVariableContainer(address)
    for value in 3, 4:
        real(calls.push_variables, address, value)
        container.update(variables)
        assert variables["step"] == value and (variables["weights"][0].numpy() == value).all()
    variables["step"].assign(5)
    container.push(variables)
    assert real(calls.pull_variables, address) == [5, [[4.0] * 3] * 2]


def test_priorities_change_and_items_are_deleted(address):
    client = reverb.Client(address)
    for value in range(3):
        client.insert([value], {"ranked": 1.0})

    def sampled():
        samples = client.sample("ranked", 300, emit_timesteps=False)
        return {int(sample.data[0][0]): sample.info for sample in samples}

    keys = [info.key for _, info in sorted(sampled().items())]
    client.mutate_priorities("ranked", {keys[0]: 9.0}, deletes=[keys[2]])
    update = tf.constant(keys[1:2], tf.uint64), tf.constant([4.0], tf.float64)
    reverb.TFClient(address).update_priorities("ranked", *update)
    found = {value: (info.priority, info.probability) for value, info in sampled().items()}
    assert found == {0: (9.0, pytest.approx(0.6)), 1: (4.0, pytest.approx(0.4))}
    client.reset("ranked")
    assert client.server_info()["ranked"].current_size == 0


def test_a_dataset_reads_a_queue_in_order_and_takes_no_more_than_it_may(address):
    client = reverb.Client(address)
    with client.trajectory_writer(2) as writer:
        for time in range(701):
            writer.append([np.int64(time)])
            if time:
                writer.create_item("queue", 1.0, [writer.history[0][-2:]])
    dataset = reverb.TrajectoryDataset(
        address, "queue", tf.int64, tf.TensorShape([2]), 10, max_samples=650
    )
    windows = [sample.data.numpy().tolist() for sample in dataset]
    assert windows == [[time, time + 1] for time in range(650)]
    assert client.server_info()["queue"].current_size == 50
