"""A checkpoint is whole or absent, and one that cannot be read is refused by name."""

import json
import pickle
import shutil
import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from replaying import items, numbers, serve, size, table

from tfa_bridge._replay import reverb

RELEASED = Path(__file__).with_name("checkpoint_format_1")


def queue_in(folder, api=reverb, **options):
    checkpointer = api.checkpointers.DefaultCheckpointer(str(folder), **options)
    return serve(api.Table.queue("t", 9), api=api, checkpointer=checkpointer)


def saved_queue(folder, api=reverb):
    client = queue_in(folder, api)
    for number in (1, 2):
        client.insert(number, {"t": 1.0})
    return Path(client.checkpoint())


def two_tables(folder):
    tables = table(sampler=reverb.selectors.Prioritized(1.0)), reverb.Table.stack("stack", 99)
    return serve(*tables, checkpointer=reverb.checkpointers.DefaultCheckpointer(folder))


def write_two_tables(folder):
    """This wrote the released checkpoint."""
    client = two_tables(folder)
    with client.trajectory_writer(3) as writer:
        for number in range(4):
            writer.append({"name": "n" * number, "value": np.full(2, number, np.float32)})
            if number:
                history = writer.history
                writer.create_item("t", number, history["value"][-2:])
                writer.create_item("stack", 1.0, [history["name"][-2:], history["value"][-1]])
    items(client, 1, "stack")
    return client.checkpoint()


@pytest.mark.parametrize("released", [False, True])
def test_tables_come_back_whole_without_pickle(tmp_path, monkeypatch, released):
    folder = tmp_path / "checkpoints"
    shutil.copytree(RELEASED, folder) if released else write_two_tables(folder)
    for name in ("load", "loads"):
        monkeypatch.delattr(pickle, name)
    client = two_tables(folder)
    for info, [values] in items(client, 20):
        assert values.tolist() == [[info.priority - 1] * 2, [info.priority] * 2]
        assert info.probability == pytest.approx(info.priority / 6)
    info = client.server_info()["stack"]
    assert (info.num_episodes, info.rate_limiter_info.sample_stats.completed) == (1, 1)
    found = [[column.tolist() for column in each.data] for each in items(client, 2, "stack")]
    assert found == [[[b"n", b"nn"], [2, 2]], [[b"", b"n"], [1, 1]]]


def test_bfloat16_keeps_its_dtype(tmp_path):
    client = queue_in(tmp_path)
    client.insert(np.array([1.5], ml_dtypes.bfloat16), {"t": 1.0})
    client.checkpoint()
    [found] = items(queue_in(tmp_path))[0].data
    assert (found.dtype, found.tolist()) == (ml_dtypes.bfloat16, [[1.5]])


def test_shared_steps_are_saved_once_and_stay_shared(tmp_path):
    client = two_tables(tmp_path)
    with client.writer(4) as writer:
        for number in range(50):
            writer.append(np.full(10_000, number, np.uint8))
            for name in ("t", "stack"):
                writer.create_item(name, min(number + 1, 4), 1.0)
    client.checkpoint()
    [file] = Path(two_tables(tmp_path).checkpoint()).iterdir()
    assert 500_000 < file.stat().st_size < 520_000
    assert list(tmp_path.iterdir()) == [file.parent]


def test_a_kill_at_any_moment_leaves_the_old_checkpoint_or_the_new(tmp_path):
    """A copy of the folder is what a kill would have left."""
    folder = tmp_path / "live"
    saved_queue(folder)
    client = queue_in(folder)
    client.insert(3, {"t": 1.0})
    moments = {}

    def copy_if_changed(frame, event, argument):
        if event == "c_return":
            state = tuple((each, each.stat().st_size) for each in sorted(folder.rglob("*")))
            if state not in moments:
                moments[state] = shutil.copytree(folder, tmp_path / str(len(moments)))

    sys.setprofile(copy_if_changed)
    try:
        client.checkpoint()
    finally:
        sys.setprofile(None)
    sizes = [size(queue_in(copy)) for copy in moments.values()]
    assert len(sizes) > 8 and sizes == sorted(sizes) and set(sizes) == {2, 3}
    halfway = list(moments.values())[5]
    assert [Path(queue_in(halfway).checkpoint())] == list(halfway.iterdir())


def test_a_changed_byte_or_a_cut_is_refused_or_harmless(tmp_path):
    path = saved_queue(tmp_path)
    file, refused = path / "tables.zip", 0
    good = file.read_bytes()
    changed = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(0, len(good), 5)]
    for data in [b"", good[:-30], good[: len(good) // 2], *changed]:
        file.write_bytes(data)
        try:
            client = queue_in(tmp_path)
        except RuntimeError as error:
            assert f"{path} is damaged" in str(error)
            refused += 1
        else:
            assert numbers(client, 2) == [1, 2]
    assert refused > len(changed) / 2
    file.unlink()
    with pytest.raises(RuntimeError, match="is damaged"):
        queue_in(tmp_path)


def test_a_later_format_is_refused(tmp_path):
    with zipfile.ZipFile(saved_queue(tmp_path) / "tables.zip", "w") as archive:
        manifest = {"format": "tfa_bridge replay checkpoint", "version": 2}
        archive.writestr("manifest.json", json.dumps(manifest))
    with pytest.raises(RuntimeError, match=r"checkpoint 2'.*Upgrade"):
        queue_in(tmp_path)


def test_real_reverbs_checkpoint_is_refused(tmp_path):
    path = saved_queue(tmp_path / "real", pytest.importorskip("reverb"))
    with pytest.raises(RuntimeError, match="written by real Reverb"):
        queue_in(path.parent)
    with pytest.raises(RuntimeError, match="written by real Reverb"):
        queue_in(tmp_path / "empty", fallback_checkpoint_path=str(path))


def test_the_fallback_is_used_only_until_the_folder_has_a_checkpoint(tmp_path):
    fallback = str(saved_queue(tmp_path / "other"))
    client = queue_in(tmp_path / "ours", fallback_checkpoint_path=fallback)
    assert numbers(client, 1) == [1]
    client.checkpoint()
    assert numbers(queue_in(tmp_path / "ours", fallback_checkpoint_path=fallback), 1) == [2]


def test_the_checkpoints_tables_must_exist_and_its_settings_win(tmp_path, caplog):
    saved_queue(tmp_path)
    checkpointer = reverb.checkpointers.DefaultCheckpointer(tmp_path)
    with pytest.raises(ValueError, match=r"has the tables \['t'\]"):
        serve(table(name="other"), checkpointer=checkpointer)
    larger = reverb.Table.queue("t", 20)
    serve(larger, table(name="new"), checkpointer=checkpointer)
    assert (larger.info.max_size, larger.info.current_size) == (9, 2)
    assert "takes its max_size and limiter from the checkpoint" in caplog.text


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RuntimeError, match=r"Could not write a checkpoint under .*file"):
        queue_in(tmp_path / "file").checkpoint()
