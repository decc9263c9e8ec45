"""The one writer of files and folders, under kills, failures and other writers."""

import errno
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tfa_bridge import _files

from support.kills import copies_at_each_change

ENTRIES = ("saved_model.pb", "variables", "assets")
OLD = {"saved_model.pb": "old", "variables/data": "old", "assets/words": "old"}
NEW = {"saved_model.pb": "new", "variables/data": "new"}
USERS = {"notes.txt": "mine", "assets.extra/warmup": "mine"}


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "lock")
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def write_model(folder):
    with _files.write_folder(folder, "the model", ENTRIES) as draft:
        fill(draft, NEW)


def test_a_kill_leaves_the_old_file_or_the_new(tmp_path):
    fill(tmp_path / "run", {"a.json": "old"})
    with copies_at_each_change(tmp_path / "run") as copies:
        _files.write_file(tmp_path / "run/a.json", b"new", "the record")
    assert {(copy / "a.json").read_text() for copy in copies} == {"old", "new"}
    for copy in copies:
        _files.write_file(copy / "a.json", b"next", "the record")
        assert contents(copy) == {"a.json": "next"}


def test_a_kill_leaves_a_new_folder_whole_or_absent(tmp_path):
    (root := tmp_path / "models").mkdir()
    with copies_at_each_change(root) as copies:
        write_model(root / "1")
    assert {(copy / "1").exists() for copy in copies} == {False, True}
    assert all(contents(copy / "1") == NEW for copy in copies if (copy / "1").exists())
    assert os.listdir(root) == ["1"]


def test_a_kill_in_a_replacement_leaves_the_old_entries_or_the_new(tmp_path):
    fill(folder := tmp_path / "layers=[6*4?]", OLD | USERS)
    with copies_at_each_change(folder) as copies:
        write_model(folder)
    assert contents(folder) == NEW | USERS
    for copy in copies:
        if (copy / "saved_model.pb").exists():
            assert (copy / "variables/data").read_text() == (copy / "saved_model.pb").read_text()
        _files.recover(copy)
        assert contents(copy) in (OLD | USERS, NEW | USERS)


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_a_failed_rename_leaves_the_old_entries_or_the_new(tmp_path, monkeypatch, error):
    rename = Path.rename
    for failing in range(6):
        fill(folder := tmp_path / str(failing), OLD | USERS)
        calls = itertools.count()

        def fail_once(source, target, calls=calls, failing=failing):
            if next(calls) == failing:
                raise error
            return rename(source, target)

        monkeypatch.setattr(Path, "rename", fail_once)
        with pytest.raises(error):
            write_model(folder)
        assert contents(folder) == (OLD if failing < 4 else NEW) | USERS


def test_a_failed_write_names_the_place_and_keeps_the_old(tmp_path):
    fill(tmp_path, OLD)
    with (
        pytest.raises(OSError, match=f"the model .*{tmp_path.name}: No space") as caught,
        _files.write_folder(tmp_path, "the model", ENTRIES) as draft,
    ):
        fill(draft, NEW)
        raise OSError(errno.ENOSPC, "No space left on device")
    assert caught.value.errno == errno.ENOSPC
    assert contents(tmp_path) == OLD
    with pytest.raises(OSError, match=r"the report .*report\.txt"):
        _files.write_file(tmp_path / "saved_model.pb/report.txt", b"", "the report")


def test_an_entry_that_was_not_named_is_never_replaced(tmp_path):
    fill(tmp_path, USERS)
    with (
        pytest.raises(OSError, match=r"already holds 'notes\.txt'"),
        _files.write_folder(tmp_path, "the model", ENTRIES) as draft,
    ):
        fill(draft, {"notes.txt": "ours"})
    assert contents(tmp_path) == USERS


def test_a_live_writers_draft_is_left_alone(tmp_path):
    with _files.write_folder(tmp_path / "first", "the model") as draft:
        fill(draft, OLD)
        write_model(tmp_path / "second")
    assert (contents(tmp_path / "first"), contents(tmp_path / "second")) == (OLD, NEW)


def test_only_a_folder_of_our_own_entries_is_removed(tmp_path):
    root = tmp_path / "root"
    fill(root / "ours", OLD)
    fill(root / "shared", OLD | USERS)
    with copies_at_each_change(root) as copies:
        for name in ("ours", "shared", "missing"):
            _files.remove_folder(root / name, ["*.pb", "variables", "assets"])
    assert os.listdir(root) == ["shared"] and contents(root / "shared") == OLD | USERS
    assert all(contents(copy / "ours") == OLD for copy in copies if (copy / "ours").exists())


@pytest.mark.skipif(os.name != "posix", reason="needs links and permissions")
def test_links_and_permissions_stay(tmp_path):
    fill(tmp_path, {"file": "old", "folder/saved_model.pb": "old"})
    (tmp_path / "file").chmod(0o600)
    for name in ("file", "folder"):
        (tmp_path / f"to_{name}").symlink_to(tmp_path / name)
    _files.write_file(tmp_path / "to_file", b"new", "the report")
    write_model(tmp_path / "to_folder")
    _files.remove_folder(tmp_path / "to_folder", ["*"])
    assert (tmp_path / "file").read_text() == "new"
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "to_folder").is_symlink() and contents(tmp_path / "folder") == NEW


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs /dev/stdout")
def test_standard_output_is_written_through(tmp_path):
    code = "from tfa_bridge._files import *; write_file(Path('/dev/stdout'), b'said', 'the report')"
    with open(tmp_path / "out", "w+b") as file:
        subprocess.run([sys.executable, "-c", code], stdout=file, check=True)
        file.seek(0)
        assert file.read() == b"said"
