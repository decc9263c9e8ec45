"""Writing an export so that no reader finds half of one, and a failure keeps the earlier one."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import tensorflow as tf
from tf_agents.policies.policy_saver import POLICY_SPECS_PBTXT

from .._files import recover, write_file, write_folder

gfile = tf.io.gfile

_GRAPH = "saved_model.pb"
_ENTRIES = (_GRAPH, "fingerprint.pb", "variables", "assets")


def read_place(path: str | os.PathLike[str]) -> str:
    """Returns a local path or a URL, as the functions that save take it."""
    place = os.path.expanduser(path).removeprefix("file://")
    if re.match(r"\w\w+:/[^/]", place):
        raise ValueError(
            f"export_policy: expected a path or a URL, found {place!r}. Pass a URL as a string, "
            "since pathlib turns its '://' into ':/'."
        )
    return place


def save_file(content: bytes, place: str) -> None:
    """Writes a file aside, and then moves it to a path or URL."""
    with _naming(place):
        if gfile.isdir(place):
            raise ValueError(
                f"export_policy: expected a file or nothing at {place}, found a folder. Choose "
                "another place, or end this one with '/' to write a SavedModel into it."
            )
        if not _is_url(place):
            write_file(Path(place), content, "the export")
            return
        folder = place.rpartition("/")[0]
        aside = f"{folder}/.export-{uuid4().hex}"
        gfile.makedirs(folder)
        try:
            with gfile.GFile(aside, "wb") as file:
                file.write(content)
            gfile.rename(aside, place, overwrite=True)
        finally:
            if gfile.exists(aside):
                gfile.remove(aside)


def save_model(model: tf.Module, signature: object, folder: str) -> None:
    """Writes a SavedModel aside, and then moves it to a path or URL. Other files there stay."""
    with _naming(folder):
        if not _is_url(folder):
            recover(Path(folder))
        _require_room(folder)
        if _is_url(folder):
            _upload(model, signature, folder.rstrip("/"))
        else:
            with write_folder(Path(folder), "the export", _ENTRIES) as draft:
                tf.saved_model.save(model, str(draft), signatures=signature)


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        raise OSError(f"export_policy: could not write {place}: {error.message}") from error


def holds_saved_policy(folder: str) -> bool:
    """Tells whether the model in a folder is PolicySaver's. Its specs file may have outlived it."""
    return bool(gfile.exists(f"{folder}/{POLICY_SPECS_PBTXT}")) and not _holds_export(folder)


def _holds_export(folder: str) -> bool:
    if not gfile.exists(f"{folder}/{_GRAPH}"):
        return False
    with gfile.GFile(f"{folder}/{_GRAPH}", "rb") as graph:
        return b"format_version" in graph.read()


def _require_room(folder: str) -> None:
    """Raises unless writing there could replace only an earlier export."""
    names = [name for name in _ENTRIES if gfile.exists(f"{folder}/{name}")]
    if (gfile.exists(folder) and not gfile.isdir(folder)) or (names and not _holds_export(folder)):
        found = f"a folder with its own {names[0]!r}" if names else "a file"
        raise ValueError(
            f"export_policy: expected a new folder or an earlier export at {folder}, found "
            f"{found}. Choose another place."
        )


def _upload(model: tf.Module, signature: object, folder: str) -> None:
    """Writes to an object store, which moves only files. A failure puts the earlier ones back."""
    is_new = not gfile.exists(folder)
    aside = f"{folder.rpartition('/')[0] if is_new else folder}/.export-{uuid4().hex}"
    new, old = f"{aside}/new", f"{aside}/old"
    # The graph leaves first and arrives last, so no reader finds it beside the wrong weights.
    moves = [(f"{folder}/{name}", f"{old}/{name}") for name in _files(folder)]
    try:
        gfile.makedirs(new)
        tf.saved_model.save(model, new, signatures=signature)
        moves += [(f"{new}/{name}", f"{folder}/{name}") for name in reversed(_files(new))]
        for source, target in moves:
            _move(source, target)
    except BaseException:
        # Ctrl-C can fall between a move and any note of it, so the files say which were made.
        for source, target in reversed(moves):
            if gfile.exists(target) and not gfile.exists(source):
                _move(target, source)
        for made in filter(gfile.exists, [aside, *[folder] * is_new]):
            gfile.rmtree(made)
        raise
    gfile.rmtree(aside)


def _is_url(path: str) -> bool:
    return bool(re.match(r"[a-zA-Z][\w.]*://", path))


def _files(folder: str) -> list[str]:
    """Lists the files of the model in a folder, with the graph first."""
    files = []
    for name in _ENTRIES:
        if gfile.isdir(path := f"{folder}/{name}"):
            files += [f"{name}/{file}" for file in gfile.listdir(path)]
        elif gfile.exists(path):
            files.append(name)
    return files


def _move(source: str, target: str) -> None:
    gfile.makedirs(target.rpartition("/")[0])
    gfile.rename(source, target)
