"""A checkpoint is whole or absent, and one that cannot be read is refused by name."""

import io
import json
import pickle
import shutil
import threading
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from replaying import items, numbers, serve, size, table

from tfa_bridge._replay import reverb
from tfa_bridge._replay.store import archive

from support.kills import copies_at_each_change

RELEASED = Path(__file__).with_name("checkpoint_format_1")


def queue_in(folder, api=reverb, **options):
    checkpointer = api.checkpointers.DefaultCheckpointer(str(folder), **options)
    return serve(api.Table.queue("t", 9), api=api, checkpointer=checkpointer)


def saved_queue(folder, api=reverb):
    client = queue_in(folder, api)
    for number in (1, 2):
        client.insert(number, {"t": 1.0})
    path = Path(client.checkpoint())
    client.server.stop()
    return path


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
    client.server.stop()
    [file] = Path(two_tables(tmp_path).checkpoint()).iterdir()
    assert 500_000 < file.stat().st_size < 520_000
    assert list(tmp_path.iterdir()) == [file.parent]


def test_a_kill_at_any_moment_leaves_the_old_checkpoint_or_the_new(tmp_path):
    folder = tmp_path / "layers=[6*4?]"
    saved_queue(folder)
    client = queue_in(folder)
    client.insert(3, {"t": 1.0})
    with copies_at_each_change(folder) as copies:
        client.checkpoint()
    sizes = [size(queue_in(copy)) for copy in copies]
    assert len(sizes) > 8 and sizes == sorted(sizes) and set(sizes) == {2, 3}
    for copy in copies:
        queue_in(copy).checkpoint()
        assert not [path for path in copy.rglob("tables.zip") if path.parent.parent != copy]


def test_a_save_removes_only_the_checkpoint_that_it_follows(tmp_path):
    first = saved_queue(tmp_path)
    copies = [shutil.copytree(first, tmp_path / name) for name in ("checkpoint-900", "backup")]
    models = [tmp_path / name / "weights" for name in ("checkpoint-500", "checkpoint-00000950")]
    for model in models:
        model.parent.mkdir()
        model.touch()
    client = queue_in(tmp_path)
    client.insert(3, {"t": 1.0})
    second = Path(client.checkpoint())
    (second / "notes").touch()
    third, fourth = Path(client.checkpoint()), Path(client.checkpoint())
    assert not first.exists() and not third.exists()
    assert all((path / "tables.zip").exists() for path in (*copies, second, fourth))
    assert all(model.exists() for model in models)
    shutil.copytree(copies[0], tmp_path / "checkpoint-9000")
    assert size(queue_in(tmp_path)) == 3


def test_servers_that_share_a_folder_keep_and_load_their_own_checkpoints(tmp_path):
    checkpointer = reverb.checkpointers.DefaultCheckpointer(tmp_path)
    clients = {name: serve(table(name=name), checkpointer=checkpointer) for name in "ab"}
    for name, client in [*clients.items()] * 2:
        client.insert(ord(name), {name: 1.0})
        client.checkpoint()
    assert len(list(tmp_path.iterdir())) == 2
    kept = list(tmp_path.iterdir())
    for name in "ab":  # the first two are still running
        client = serve(table(name=name), checkpointer=checkpointer)
        assert numbers(client, 1, name) == [ord(name)] and size(client, name) == 2
        client.checkpoint()
    assert all(path.exists() for path in kept)


def test_two_servers_can_save_at_once(tmp_path, monkeypatch):
    first, second, write = queue_in(tmp_path), queue_in(tmp_path), archive.write

    def write_while_the_other_saves(file, tables):
        monkeypatch.undo()
        thread = threading.Thread(target=second.checkpoint)
        thread.start()
        thread.join()
        write(file, tables)

    monkeypatch.setattr(archive, "write", write_while_the_other_saves)
    first.checkpoint()
    assert len(list(tmp_path.glob("*/tables.zip"))) == len(list(tmp_path.iterdir())) == 2


def rewrite(file, member, change):
    with zipfile.ZipFile(file) as opened:
        members = {name: opened.read(name) for name in opened.namelist()}
    members[member] = change(members[member])
    with zipfile.ZipFile(file, "w") as opened:
        for name, data in members.items():
            opened.writestr(name, data)


@pytest.mark.parametrize(
    "old, new",
    [
        ('"max_size": 9', '"max_size": 1'),
        ('"max_size": 9', '"max_size": 9.5'),
        ('"max_size": 9, ', ""),
        ('"max_times_sampled": 1', '"max_times_sampled": null'),
        ('"inserts": 2', '"inserts": 1'),
        ('"samples": 0', '"samples": -1'),
        ('"max_diff": 9.0', '"max_diff": NaN'),
        ('"kind": "fifo"', '"kind": "os.system"'),
        ('"<i8"', '"<i4"'),
        ('"tables": [', '"tables": [], "rest": ['),
    ],
)
def test_an_impossible_manifest_is_refused_on_opening(tmp_path, old, new):
    file = saved_queue(tmp_path) / "tables.zip"
    rewrite(file, "manifest.json", lambda data: data.replace(old.encode(), new.encode()))
    with pytest.raises(RuntimeError, match=r"is damaged.*tables\.zip"):
        queue_in(tmp_path)


@pytest.mark.parametrize(
    "member, values",
    [
        ("steps", [-1, 0, 0, 0, 0, 0]),
        ("priorities", [1.0]),
        ("priorities", [1.0, np.nan, 1.0]),
        ("times_sampled", [0, -1, 0]),
        ("keys", np.array([print] * 3, object)),  # only a pickle holds these
    ],
)
def test_impossible_arrays_are_refused_on_opening(tmp_path, member, values):
    data = io.BytesIO()
    np.save(data, values)
    file = Path(write_two_tables(tmp_path), "tables.zip")
    rewrite(file, f"0/{member}.npy", lambda _: data.getvalue())
    with pytest.raises(RuntimeError, match=r"is damaged.*tables\.zip"):
        two_tables(tmp_path)


def test_a_path_that_holds_no_checkpoint_where_one_was_meant_is_refused(tmp_path):
    saved = saved_queue(tmp_path / "saved")
    for fallback in (tmp_path / "typo", saved.parent, saved / "tables.zip"):
        with pytest.raises(RuntimeError, match=f"{fallback.name}, which holds no checkpoint"):
            queue_in(tmp_path / "new", fallback_checkpoint_path=str(fallback))
    for root in (saved, saved / "tables.zip"):
        with pytest.raises(RuntimeError, match="the folder that holds the checkpoints"):
            queue_in(root)
    assert size(queue_in(saved.parent, fallback_checkpoint_path=str(tmp_path / "gone"))) == 2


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


def test_a_failed_write_names_the_checkpoint_and_keeps_the_earlier_one(tmp_path):
    resource = pytest.importorskip("resource")
    earlier, limits = saved_queue(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    client = queue_in(tmp_path)
    client.insert(np.zeros(10_000), {"t": 1.0})
    with pytest.raises(OSError, match=r"the checkpoint .*checkpoint-00000002") as caught:
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
            client.checkpoint()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert isinstance(caught.value, RuntimeError)  # as Reverb's
    assert list(tmp_path.iterdir()) == [earlier] and size(queue_in(tmp_path)) == 2
