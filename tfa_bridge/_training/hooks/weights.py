"""An agent's variables and its env's statistics in files, which hold data and no graph."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import tensorflow as tf

from ..folder import NEW_FOLDER, reading
from ..run import Run


def write_weights(run: Run, folder: Path) -> None:
    """Writes the weights, the optimisers' state and the statistics."""
    with as_os_error():
        tf.train.Checkpoint(agent=run.agent, env=run.env).write(str(folder / "weights"))


def read_weights(run: Run, folder: Path) -> None:
    """Reads what `write_weights` wrote, or raises ValueError."""
    fix = f"Or it is of other networks: pass the same to resume it, or {NEW_FOLDER}."
    with readable(folder / "weights", fix) as prefix:
        status = tf.train.Checkpoint(agent=run.agent, env=run.env).read(prefix)
        status.expect_partial().assert_existing_objects_matched()


@contextmanager
def readable(prefix: Path, fix: str) -> Iterator[str]:
    """Gives the prefix of a copy of a TF checkpoint. TensorFlow takes [, * and ? for a pattern."""
    files = [Path(f"{prefix}.{suffix}") for suffix in ("index", "data-00000-of-00001")]
    with TemporaryDirectory() as copy:
        for file in files:
            with reading(file):
                shutil.copyfile(file, Path(copy, file.name))
        with reading(f"{files[0]} or {files[1].name}", fix):
            yield str(Path(copy, prefix.name))


@contextmanager
def as_os_error(place: str = "") -> Iterator[None]:
    """Turns TensorFlow's error for a failed write into Python's."""
    try:
        yield
    except tf.errors.OpError as error:
        raise OSError(f"{place}{error.message}") from None
