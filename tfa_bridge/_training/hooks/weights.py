"""An agent's variables and its env's statistics in files, which hold data and no graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import tensorflow as tf
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

from ..._files import settled
from ..folder import RESTORE, reading
from ..run import Run

OTHER_AGENT = "Pass the network or build_agent that the run was trained with, as it was then."
_SUFFIXES = "index", "data-00000-of-00001"


def write_weights(run: Run, folder: Path) -> None:
    """Writes the weights, the optimisers' state and the statistics."""
    with as_os_error():
        tf.train.Checkpoint(agent=run.agent, env=run.env).write(str(folder / "weights"))


class Weights(NamedTuple):
    """The two files of a TF checkpoint, as they were at one moment."""

    prefix: Path
    contents: list[bytes]
    fix: str

    @classmethod
    def read(cls, folder: Path, name: str = "weights", fix: str = RESTORE) -> Weights:
        """Takes the files into memory, or raises ValueError for one that is missing."""
        contents = []
        for file in (folder / f"{name}.{suffix}" for suffix in _SUFFIXES):
            with reading(file, fix):
                contents.append(settled(file).read_bytes())
        return cls(folder / name, contents, fix)

    def arrays(self) -> dict[str, np.ndarray]:
        """Gives each value by its key, or raises ValueError if a checksum fails."""
        files = f"{self.prefix}.{_SUFFIXES[0]} or {self.prefix.name}.{_SUFFIXES[1]}"
        with self._copy() as prefix, reading(files, self.fix):
            reader = tf.train.load_checkpoint(prefix)
            return {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}

    def restore(self, run: Run, with_optimizers: bool = True) -> None:
        """Gives a run what `write_weights` wrote, or raises ValueError."""
        stored = _shapes({key: np.shape(value) for key, value in self.arrays().items()})
        agent = run.agent
        if not with_optimizers:  # they would bring their learning rates along
            children = tf.train.TrackableView.children(agent).items()
            kept = {name: x for name, x in children if not hasattr(x, "apply_gradients")}
            agent = tf.train.Checkpoint(**kept)
        root = tf.train.Checkpoint(agent=agent, env=run.env)
        with self._copy() as prefix:
            try:
                root.read(prefix).expect_partial().assert_existing_objects_matched()
                # TensorFlow is content with a network that has only some of the stored layers.
                ours = tf.train.list_variables(root.write(f"{prefix}-ours"))
                fits = not stored - _shapes(dict(ours))
            except (AssertionError, ValueError, tf.errors.InvalidArgumentError):
                fits = False
        if not fits:
            raise ValueError(
                f"folder: {self.prefix}.index is whole, but its weights are of another agent than "
                f"this call builds. {OTHER_AGENT}"
            )

    def entries(self) -> list[tuple[int, TrackableObjectGraph.TrackableObject.SerializedTensor]]:
        """Lists each variable's names, after the number of its object."""
        graph = TrackableObjectGraph.FromString(self.arrays()["_CHECKPOINTABLE_OBJECT_GRAPH"])
        return [(i, x) for i, node in enumerate(graph.nodes) for x in node.attributes]

    def objects_in(self, run: Run) -> dict[int, tf.Variable]:
        """Finds the run's own object for each number."""
        with self._copy() as prefix:
            return dict(tf.train.CheckpointView(prefix).match(tf.train.Checkpoint(agent=run.agent)))

    @contextmanager
    def _copy(self) -> Iterator[str]:
        """Gives the prefix of a copy, since TensorFlow takes [, * and ? in a path for a pattern."""
        with TemporaryDirectory() as folder:
            for suffix, content in zip(_SUFFIXES, self.contents, strict=True):
                Path(folder, f"copy.{suffix}").write_bytes(content)
            yield str(Path(folder, "copy"))


def _shapes(by_key: dict[str, tuple[int, ...]]) -> Counter[tuple[int, ...]]:
    """Counts the networks' arrays. An optimiser makes its own only at its first update."""
    return Counter(tuple(x) for key, x in by_key.items() if x and "optimizer" not in key.lower())


@contextmanager
def as_os_error(place: str = "") -> Iterator[None]:
    """Turns TensorFlow's error for a failed write into Python's."""
    try:
        yield
    except tf.errors.OpError as error:
        raise OSError(f"{place}{error.message}") from None
