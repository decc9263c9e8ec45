"""Writing a SavedModel so that no reader finds half of one, and a failure keeps the earlier one."""

from __future__ import annotations

import itertools
import os
import re
import shutil
from pathlib import Path
from uuid import uuid4

import tensorflow as tf
from tf_agents.policies.policy_saver import POLICY_SPECS_PBTXT

from .._spaces.errors import warn

gfile = tf.io.gfile

_GRAPH = "saved_model.pb"
_ENTRIES = (_GRAPH, "fingerprint.pb", "variables", "assets")


def save_model(model: tf.Module, signature: object, place: str | os.PathLike[str]) -> None:
    """Writes the model aside, and then moves it to a path or URL. Other files there stay."""
    folder = os.path.expanduser(place).removeprefix("file://")
    if re.match(r"\w\w+:/[^/]", folder):
        raise ValueError(
            f"export_policy: expected a path or a URL, found {folder!r}. Pass a URL as a string, "
            "since pathlib turns its '://' into ':/'."
        )
    # With forward slashes on Windows too, since paths and URLs are taken apart in one way.
    whole = folder.rstrip("/") if _is_url(folder) else Path(os.path.abspath(folder)).as_posix()
    try:
        _save(model, signature, whole)
    except tf.errors.OpError as error:
        raise OSError(f"export_policy: could not write {folder}: {error.message}") from error


def _save(model: tf.Module, signature: object, folder: str) -> None:
    is_new, earlier = not gfile.exists(folder), _contents(folder)
    if not is_new and (not gfile.isdir(folder) or (earlier and _GRAPH not in earlier)):
        found = f"a folder with its own {earlier[0]!r}" if earlier else "a file"
        raise ValueError(
            f"export_policy: expected a new folder or an earlier export at {folder}, found "
            f"{found}. Choose another place."
        )
    # TF Serving loads a numbered folder as soon as it exists, so a new one is filled under another
    # name where folders can be renamed.
    aside = f"{folder.rpartition('/')[0] if is_new else folder}/.export-{uuid4().hex}"
    new, old = f"{aside}/new", f"{aside}/old"
    if is_kept := holds_saved_policy(folder):  # an export is no substitute for it
        places = (f"{folder}/saved_policy_{n}" for n in itertools.count(1))
        old = next(itertools.filterfalse(gfile.exists, places))
        earlier.append(POLICY_SPECS_PBTXT)
    filled = f"{aside}/whole" if is_new and not _is_url(folder) else folder
    # The graph leaves first and arrives last, so no reader finds it beside the wrong weights.
    moves = [(f"{folder}/{name}", f"{old}/{name}") for name in earlier]
    try:
        (gfile.makedirs if _is_url(folder) else os.makedirs)(new)
        tf.saved_model.save(model, new, signatures=signature)
        moves += [(f"{new}/{name}", f"{filled}/{name}") for name in reversed(_contents(new))]
        for source, target in (moves := moves + ([] if filled == folder else [(filled, folder)])):
            _move(source, target)
    except BaseException:
        # Ctrl-C can fall between a move and any note of it, so the files say which were made.
        for source, target in reversed(moves):
            if gfile.exists(target) and not gfile.exists(source):
                _move(target, source)
        if not _contents(old):  # or it holds the only copy of the earlier export
            _remove(old, aside, *([filled] if is_new else []))
        raise
    _remove(aside)
    if is_kept:
        warn(
            f"export_policy: {folder} held a policy from PolicySaver, which is now in {old}. Give "
            "the export a folder of its own."
        )


def holds_saved_policy(folder: str) -> bool:
    """Tells whether the model in a folder is PolicySaver's. Its specs file may have outlived it."""
    names = (_GRAPH, POLICY_SPECS_PBTXT, "variables/variables.index")
    if not all(gfile.exists(f"{folder}/{name}") for name in names):
        return False
    reader = tf.compat.v1.train.NewCheckpointReader(f"{folder}/variables/variables")
    return not any(x.startswith("format_version/") for x in reader.get_variable_to_shape_map())


def _is_url(path: str) -> bool:
    return bool(re.match(r"[a-zA-Z][\w.]*://", path))


def _contents(folder: str) -> list[str]:
    """Returns what must move for the model in a folder to move, with the graph first."""
    names = [name for name in _ENTRIES if gfile.exists(f"{folder}/{name}")]
    if not _is_url(folder):
        return names
    files = []  # an object store moves only files
    for name in names:
        path = f"{folder}/{name}"
        files += [f"{name}/{file}" for file in gfile.listdir(path)] if gfile.isdir(path) else [name]
    return files


def _move(source: str, target: str) -> None:
    gfile.makedirs(target.rpartition("/")[0])
    if _is_url(source):
        gfile.rename(source, target)
    else:
        Path(source).rename(target)


def _remove(*folders: str) -> None:
    for folder in filter(gfile.exists, folders):
        # On a local disk, gfile would follow a link to a folder and empty that.
        (gfile.rmtree if _is_url(folder) else shutil.rmtree)(folder)
