"""The changes to TF-Agents' replay classes. TensorFlow is imported only when one is called for."""

from __future__ import annotations

from collections.abc import Iterator

from .changes import Replacement


def lanes() -> Iterator[Replacement]:
    """Lets the Reverb observers take a batch of lanes."""
    from . import replay_lanes

    return replay_lanes.changes()


def py_buffer() -> Iterator[Replacement]:
    """Makes `PyUniformReplayBuffer` work with a Python driver, a dataset and the Learner."""
    from . import replay_py_buffer

    return replay_py_buffer.changes()


def embedded() -> Iterator[Replacement]:
    """Has TF-Agents sample whole batches and write whole windows, which the bridge's API can do."""
    from . import replay_embedded

    return replay_embedded.changes()
